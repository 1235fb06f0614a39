"""The mixture head, the kernel model and their blend."""

import numpy as np
import pytest
import torch
from scipy import integrate, stats
from sklearn.kernel_ridge import KernelRidge

from histomark.heads import kernel, mixture
from histomark.heads.blend import Blend
from histomark.heads.kernel import KernelModel
from histomark.heads.mixture import MixtureHead
from histomark.task.loading import load_task


def test_evidence_is_the_likelihood_averaged_over_the_shares():
    head = MixtureHead.of(np.array([[True, False], [True, True]]), np.array([0.5, 0.5]))
    tiles = np.array([[0.9, 0.1], [0.8, 0.2], [0.3, 0.7]], np.float32)
    density = stats.beta(mixture.OWN_CONCENTRATION, mixture.OTHER_CONCENTRATION).pdf
    mixed, _ = integrate.quad(lambda own: density(own) * np.prod(tiles @ [1 - own, own]), 0, 1)
    mixed = (1 - mixture.ABSENT) * mixed + mixture.ABSENT * np.prod(tiles[:, 1])
    assert head.log_evidence(torch.tensor(tiles)).exp().tolist() == pytest.approx([0.216, mixed], rel=0.01)


@pytest.mark.parametrize("copies", [1, 200])
def test_a_few_sure_tiles_name_the_class_and_their_absence_the_one_below(copies):
    head = MixtureHead.of(load_task("egfr").candidates, np.full(5, 0.2))
    bags = [[0] * 64, [0] * 40 + [1] * 24, [0] * 30 + [1] * 30 + [3] * 4]
    probabilities, attention = head.predict([np.tile(8 * np.eye(5)[bag], (copies, 1)) for bag in bags])
    assert probabilities.argmax(axis=1).tolist() == [0, 1, 3]
    assert attention[2].reshape(copies, 64)[:, -4:].sum() > 0.98


def test_a_focal_grade_needs_none_of_the_grades_below():
    head = MixtureHead.of(load_task("her2").candidates, np.array([0.6, 0.25, 0.1, 0.05]))
    bag = np.log(0.98 * np.eye(4)[[0] * 1800 + [3] * 200] + 0.005)
    assert head.predict([bag]).probabilities[0, 3] > 0.99


def test_the_kernel_model_is_ridge_regression_with_or_without_landmarks(monkeypatch):
    rng = np.random.default_rng(0)
    inputs, new = rng.normal(size=(90, 2)), rng.normal(size=(5, 2))
    labels = np.c_[inputs[:, 0] > 0, inputs[:, 0] <= 0]
    train, test = ((rows - inputs.mean(0)) / inputs.std(0) for rows in (inputs, new))
    ridge = KernelRidge(alpha=kernel.RIDGE, kernel="precomputed")
    expected = ridge.fit(kernel.kernel(train, train), labels / labels.mean(0) - 1).predict(
        kernel.kernel(test, train)
    )
    expected += np.log((labels.sum(0) + 0.5) / 91)
    assert KernelModel.fit(inputs, labels).scores(new) == pytest.approx(expected, abs=1e-4)
    monkeypatch.setattr(kernel, "MOST_LANDMARKS", 45)
    thinned = KernelModel.fit(inputs, labels)
    assert len(thinned.landmarks) == 45
    assert thinned.scores(new) == pytest.approx(expected, abs=0.01)


def test_a_head_enters_the_blend_only_if_it_knows_something():
    rng = np.random.default_rng(0)
    labels = np.eye(3, dtype=bool)[rng.integers(3, size=600)]
    knows, noise = 1.5 * labels + rng.normal(size=(600, 3)), rng.normal(size=(600, 3))
    blend = Blend.fit(np.stack([knows / 100, noise]), labels)
    # For unit Gaussians 1.5 apart, the true logits are 1.5 times the scores.
    assert blend.weights[0] == pytest.approx(150, rel=0.15)
    assert blend.weights[1] < 0.15
    assert Blend.fit(np.stack([50 * noise, knows]), labels) == Blend((0, 1), (0, 0, 0))
