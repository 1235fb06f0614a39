import numpy as np
import pytest
import torch

from histomark.errors import HistomarkError
from histomark.heads.classifier import BagClassifier
from histomark.heads.images import gradient_histograms
from histomark.heads.inputs import CLIP, Standardiser


def test_streamed_moments_equal_those_of_the_whole():
    values = torch.from_numpy(
        np.random.default_rng(0).normal([0, 1e4, 0], [1, 1, 1e-6], size=(50, 3))
    ).float()
    standardiser = Standardiser(3)
    standardiser.fit(iter(values.split([1, 30, 19])))
    expected = (values.double() - values.double().mean(dim=0)) / values.double().std(dim=0, correction=0)
    assert standardiser(values).numpy() == pytest.approx(expected.numpy(), abs=1e-3)


def test_a_feature_that_was_constant_is_ignored_and_outliers_are_clipped():
    standardiser = Standardiser(2)
    standardiser.fit([torch.tensor([[0.1, -1.0], [0.1, 1.0]])] * 3)
    assert standardiser(torch.tensor([[5.0, 1e9]])).tolist() == [[0, CLIP]]


def test_an_edge_falls_in_its_direction_whatever_the_pixel_scale():
    image = torch.zeros(28, 28)
    image[:, 14:] = 1
    described = gradient_histograms(image.view(1, -1))
    assert described.view(13, 7, 7)[:12, 3, 3].argmax() == 0
    assert gradient_histograms(image.T.reshape(1, -1)).view(13, 7, 7)[:12, 3, 3].argmax() == 3
    assert gradient_histograms(255 * image.view(1, -1) - 40).numpy() == pytest.approx(
        described.numpy(), abs=1e-3
    )
    assert not gradient_histograms(torch.zeros(1, 784)).any()


def bar_bags(count, seed):
    """Two images of noise a bag, one of which also has a bar: upright in class 0, level in class 1."""
    rng = np.random.default_rng(seed)
    bags, labels = rng.random((count, 2, 28, 28)) * 0.2, np.arange(count) % 2
    for bag, label, place in zip(bags, labels, rng.integers(11, 14, count), strict=True):
        (bag[0] if label else bag[0].T)[place : place + 3] = 1
    return bags, labels


@pytest.mark.parametrize("stem", [None, "cnn"])
def test_bags_of_images_are_learnt(stem):
    classifier = BagClassifier(regime="images", stem=stem, epochs=8, batch_bags=8).fit(*bar_bags(24, 0))
    assert classifier.score(*bar_bags(20, 1)) >= 0.9


def test_vectors_are_not_taken_for_images():
    with pytest.raises(HistomarkError, match="28 x 28 images, but an instance has 5"):
        BagClassifier(regime="images").fit([np.ones((2, 5))] * 2, [0, 1])
