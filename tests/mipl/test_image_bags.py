import numpy as np
import pytest

from histomark.errors import HistomarkError
from histomark.mipl.image_bags import GENERATORS, block_features, kmeans_bag, row_bag, sbn_bag, sift_bag

SHAPES = {"row": ([8], 9), "sbn": ([9], 15), "kmeansseg": ([3, 4, 5, 6], 6), "sift": ([25], 128)}


def grey(levels):
    return np.repeat(np.uint8(levels)[..., None], 3, axis=2)


@pytest.mark.parametrize("name", GENERATORS)
@pytest.mark.parametrize("size", [(224, 224), (150, 97), (1, 1)])
def test_bags_have_the_published_shapes_and_never_vary(name, size):
    image = np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8)
    bag = GENERATORS[name](image)
    assert len(bag) in SHAPES[name][0]
    assert bag.shape[1] == SHAPES[name][1]
    assert np.isfinite(bag).all()
    assert np.array_equal(bag, GENERATORS[name](image))


def test_a_row_is_compared_with_those_above_and_below():
    image = np.zeros((16, 16, 3), np.uint8)
    image[2:4, :, 0], image[4:6, :8, 2] = 255, 255
    np.testing.assert_allclose(row_bag(image)[1], [1, 0, 0, 1, 0, 0, 1, 0, -0.5])


def test_a_blob_is_compared_with_its_four_neighbours():
    image = grey(np.kron(np.arange(25).reshape(5, 5), np.ones((2, 2))))
    np.testing.assert_allclose(255 * sbn_bag(image)[4], np.repeat([12, -5, 1, 5, -1], 3), atol=1e-4)


def test_block_texture_tells_the_direction_of_stripes():
    stripes = grey(np.tile([255, 0], (128, 64)))
    np.testing.assert_allclose(block_features(stripes)[0], [0.5, 0.5, 0.5, 1, 0, 0], atol=1e-5)
    np.testing.assert_allclose(block_features(stripes.transpose(1, 0, 2))[0, 3:], [0, 1, 0], atol=1e-5)


def test_segments_are_the_regions_of_the_image():
    bands = grey(np.tile(np.repeat([0, 102, 255], [40, 44, 44]), (128, 1)))
    np.testing.assert_allclose(np.sort(kmeans_bag(bands)[:, 0]), [0, 0.4, 1], atol=1e-4)


def test_a_sift_descriptor_sees_its_own_cell():
    levels = np.zeros((160, 160))
    levels[12:20, 44:52] = 255
    assert np.flatnonzero(sift_bag(grey(levels)).any(axis=1)).tolist() == [1]


@pytest.mark.parametrize(
    "image", [np.zeros((9, 9), np.uint8), np.zeros((9, 9, 3)), np.zeros((0, 9, 3), np.uint8)]
)
def test_what_is_not_an_rgb_image_is_refused(image):
    with pytest.raises(HistomarkError, match="uint8 RGB"):
        row_bag(image)
