import numpy as np
import pytest
import torch
from heads.toy_bags import DIM, toy_bags

from histomark.heads import neighbours
from histomark.heads.feed import Feed
from histomark.heads.layout import Layout
from histomark.heads.neighbours import NeighbourLoss, apportion, class_shares, nearest_bags
from histomark.mipl.builders import draw_candidates


def votes(bags, candidates):
    loss = NeighbourLoss(torch.from_numpy(candidates))
    loss.prepare(Feed(bags, range(len(bags)), DIM, torch.nn.Identity(), 99), np.random.default_rng(0))
    return loss.hints.exp().numpy() - neighbours.DOUBT


def test_the_nearest_bags_are_never_the_instances_own():
    instances = torch.tensor([[0.0], [10.0], [0.5], [9.0], [7.0]])
    found = nearest_bags(instances, Layout([2, 1, 1, 1]), torch.arange(4), 1)
    assert found[:, 0].tolist() == [1, 2, 0, 0, 2]


def test_sets_of_four_classes_in_five_are_resolved():
    bags, candidates, labels = toy_bags(200, false_labels=3, classes=5)
    found = votes(bags, candidates)
    assert np.mean(found.argmax(axis=1) == labels) > 0.9
    assert found[~candidates] == pytest.approx(0, abs=1e-6)


def test_a_large_cohort_is_resolved_by_a_sample_of_voters(monkeypatch):
    monkeypatch.setattr(neighbours, "VOTERS", 60)
    bags, candidates, labels = toy_bags(200, false_labels=1)
    assert np.mean(votes(bags, candidates).argmax(axis=1) == labels) > 0.95


def test_too_few_bags_leave_the_choice_to_the_head():
    assert np.ptp(votes(*toy_bags(4, false_labels=1)[:2])) == 0


@pytest.mark.parametrize("shares", [[0.7, 0.2, 0.1], [1 / 3] * 3])
def test_class_shares_are_read_from_the_candidates(shares):
    rng = np.random.default_rng(0)
    candidates = draw_candidates(rng.choice(3, 5000, p=shares), 3, 1, rng)
    assert class_shares(torch.from_numpy(candidates)).tolist() == pytest.approx(shares, abs=0.03)


def test_no_class_takes_more_than_its_share():
    scores, shares = torch.tensor([[3.0, 0.0], [5.0, 0.0]]), torch.tensor([0.25, 0.75])
    weights = apportion(scores, torch.ones(2, 2, dtype=torch.bool), shares)
    assert weights.mean(dim=0).tolist() == pytest.approx([0.25, 0.75], abs=0.01)
    assert weights[1, 0] > weights[0, 0]


def test_labels_that_say_nothing_give_finite_votes():
    assert np.isfinite(votes([np.ones((2, DIM))] * 20, np.ones((20, 2), dtype=bool))).all()
