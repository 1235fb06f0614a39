"""The mixture head, the kernel model and their blend."""

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.kernel_ridge import KernelRidge

from histomark.heads import kernel
from histomark.heads.blend import Blend
from histomark.heads.kernel import KernelModel
from histomark.heads.mixture import MixtureHead
from histomark.task.loading import load_task


def bag_of(*counts):
    """Logits of sure tiles, so many of each tissue."""
    return 8 * np.eye(len(counts))[np.repeat(np.arange(len(counts)), counts)]


def fitted(task, *slides):
    """Each slide is its class and its tissue counts."""
    candidates = load_task(task).candidates
    labels = np.eye(len(candidates), dtype=bool)[[label for label, _ in slides]]
    prior = np.full(len(candidates), 1 / len(candidates))
    return MixtureHead.fit([bag_of(*counts) for _, counts in slides], labels, candidates, prior)


def test_evidence_is_the_likelihood_averaged_over_the_shares():
    head = MixtureHead.fit(
        [bag_of(4, 0), bag_of(3, 1)], np.eye(2, dtype=bool), np.tri(2, dtype=bool), np.ones(2)
    )
    tiles = np.array([[0.9, 0.1], [0.8, 0.2], [0.3, 0.7]], np.float32)

    def averaged(own, other):
        return stats.beta(own, other).expect(lambda share: np.prod(tiles @ [1 - share, share]))

    usual, broad = averaged(5.1, 15.1), 0.75 * averaged(2, 3) + 0.25 * np.prod(tiles[:, 1])
    assert head.log_evidence(torch.tensor(tiles))[1].exp() == pytest.approx(
        0.95 * usual + 0.05 * broad, rel=0.03
    )


@pytest.mark.parametrize("copies", [1, 200])
def test_a_class_needs_its_own_tissue_and_forgives_a_stray_tile(copies):
    head = fitted("egfr", (0, [9, 0, 0, 0, 0]), (1, [5, 4, 0, 0, 0]), (3, [4, 4, 0, 1, 0]))
    bags = [
        bag_of(62, 1, 0, 1, 0),
        bag_of(40, 24, 0, 0, 0),
        bag_of(29, 29, 0, 6, 0),
        bag_of(20, 20, 0, 0, 24),
    ]
    probabilities, attention = head.predict([np.tile(bag, (copies, 1)) for bag in bags])
    assert probabilities.argmax(axis=1).tolist() == [0, 1, 3, 4]
    assert attention[2].reshape(copies, 64)[:, -6:].sum() > 0.98


def test_a_focal_grade_is_found_where_training_had_one_and_a_large_focus_always():
    diffuse = [(0, [10, 0, 0, 0]), (1, [5, 5, 0, 0]), (2, [3, 3, 4, 0]), (3, [2, 2, 2, 4])]
    assert fitted("her2", *diffuse).predict([bag_of(1200, 0, 0, 800)]).probabilities[0, 3] > 0.9
    with_focal = fitted("her2", *diffuse, (3, [17, 0, 0, 3]))
    assert with_focal.predict([bag_of(1800, 0, 0, 200)]).probabilities[0, 3] > 0.9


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


def test_a_model_enters_the_blend_only_if_it_knows_something():
    rng = np.random.default_rng(0)
    labels = np.eye(3, dtype=bool)[rng.integers(3, size=600)]
    knows, noise = 1.5 * labels + rng.normal(size=(600, 3)), rng.normal(size=(600, 3))
    knows_more = 1.5 * labels + rng.normal(size=(600, 3))
    # For unit Gaussians 1.5 apart, the true logits are 1.5 times the scores.
    assert Blend.fit(np.stack([knows / 100, knows_more]), labels).weights == pytest.approx(
        (150, 1.5), rel=0.15
    )
    assert Blend.fit(np.stack([knows, noise]), labels) == Blend((1, 0), (0, 0, 0))
    assert Blend.fit(np.stack([50 * noise, knows]), labels) == Blend((0, 1), (0, 0, 0))
    assert not Blend.fit(np.stack([knows, knows]), labels).uses_head
    assert Blend.fit(np.stack([9.0 * labels, 9.0 * labels]), labels) == Blend((1, 0), (0, 0, 0))
