import numpy as np
import torch
from heads.toy_bags import DIM, toy_bags

from histomark.heads import neighbours
from histomark.heads.feed import Feed
from histomark.heads.layout import Layout
from histomark.heads.neighbours import NeighbourLoss, nearest_bags


def votes(bags, candidates):
    loss = NeighbourLoss(torch.from_numpy(candidates))
    loss.prepare(Feed(bags, range(len(bags)), DIM, torch.nn.Identity(), 99), np.random.default_rng(0))
    return loss.log_prior.exp().numpy()


def test_the_nearest_bags_are_never_the_instances_own():
    instances = torch.tensor([[0.0], [10.0], [0.5], [9.0], [7.0]])
    found = nearest_bags(instances, Layout([2, 1, 1, 1]), torch.arange(4), 1)
    assert found[:, 0].tolist() == [1, 2, 0, 0, 2]


def test_sets_of_four_classes_in_five_are_resolved():
    bags, candidates, labels = toy_bags(200, false_labels=3, classes=5)
    found = votes(bags, candidates)
    assert np.mean(found.argmax(axis=1) == labels) > 0.95
    assert not found[~candidates].any()


def test_a_large_cohort_is_resolved_by_a_sample_of_voters(monkeypatch):
    monkeypatch.setattr(neighbours, "VOTERS", 60)
    bags, candidates, labels = toy_bags(200, false_labels=1)
    assert np.mean(votes(bags, candidates).argmax(axis=1) == labels) > 0.95


def test_too_few_bags_leave_the_choice_to_the_head():
    assert np.ptp(votes(*toy_bags(4, false_labels=1)[:2])) == 0
