from dataclasses import replace

import numpy as np
import pytest
import torch
from slides.slide_files import difference

from histomark.slides.augment import Augmentation, augment
from histomark.slides.augment_gpu import augment_gpu
from histomark.slides.stains import STAINS

NOTHING = Augmentation(0, 0, 0, 0, turn_and_flip=False, zoom=0, blur_probability=0)
CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))


@pytest.fixture(scope="module")
def tiles(section):
    return np.stack([section[y : y + 60, x : x + 60] for y in range(0, 700, 100) for x in range(0, 900, 100)])


def views(tiles, seed=0, **amounts):
    return augment(tiles, np.random.default_rng(seed), replace(NOTHING, **amounts))


def test_with_every_amount_off_tiles_are_unchanged(tiles):
    assert np.array_equal(views(tiles), tiles)
    assert views(tiles[:0]).shape == (0, 60, 60, 3)


def test_views_follow_the_seed_and_leave_the_tiles_alone(tiles):
    original = tiles.copy()
    first, again, other = (augment(tiles, np.random.default_rng(seed)) for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert difference(first, other) > 10
    assert np.array_equal(tiles, original)


def test_turns_and_flips_are_exactly_the_eight_symmetries(tiles):
    symmetries = {
        np.rot90(side, turns).tobytes() for side in (tiles[0], tiles[0, ::-1]) for turns in range(4)
    }
    assert {view.tobytes() for view in views(tiles[[0] * 64], turn_and_flip=True)} == symmetries


def test_a_stains_gain_changes_that_stain_alone():
    tiles = np.tile(np.uint8(np.rint(256 * np.exp(-STAINS[0]) - 1)), (200, 2, 2, 1))
    amounts = -np.log((views(tiles, stain_gain=0.3)[:, 0, 0] + 1.0) / 256) @ np.linalg.inv(STAINS)
    assert (amounts[:, 0].min(), amounts[:, 0].max()) == pytest.approx((0.7, 1.3), abs=0.03)
    assert np.abs(amounts[:, 1:]).max() < 0.02


def test_zoom_scales_about_the_centre_by_at_most_its_amount():
    tiles = np.full((50, 100, 100, 3), 255, np.uint8)
    tiles[:, 25:75, 25:75] = 0
    dark = 1 - views(tiles, zoom=0.2, zoom_probability=1)[:, 50, :, 0] / 255
    assert (dark.sum(axis=1).min(), dark.sum(axis=1).max()) == pytest.approx((50 / 1.2, 50 / 0.8), abs=1.6)
    assert np.allclose(dark, dark[:, ::-1], atol=0.01)


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize(
    ("strength", "tolerance"),
    [
        (NOTHING, 0),
        (replace(NOTHING, turn_and_flip=True), 0),
        (replace(NOTHING, stain_offset=0.1, brightness=0.2, contrast=0.3), 0.01),
        (replace(NOTHING, blur_probability=1), 0.3),
        (replace(NOTHING, jpeg_probability=1), 1.0),
        (Augmentation(), 0.3),
    ],
)
def test_the_torch_twin_makes_the_same_views(tiles, device, strength, tolerance):
    expected = augment(tiles, np.random.default_rng(3), strength)
    found = augment_gpu(torch.tensor(tiles, device=device), np.random.default_rng(3), strength)
    assert found.dtype == torch.uint8
    assert difference(found.cpu().numpy(), expected) <= tolerance
    assert (difference(expected, tiles) > 3 * tolerance) == (strength != NOTHING)
