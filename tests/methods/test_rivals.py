"""The other methods' losses, each against a value worked out separately."""

from math import exp, log

import numpy as np
import torch
from methods.toy import MAY_CONTAIN, bare, batch_of
from pytest import approx
from torch import cosine_similarity, tensor

from histomark.methods.base import NO_LABEL
from histomark.methods.byol import rising_momentum
from histomark.methods.lerousseau import proxy_labels
from histomark.methods.losses import info_nce
from histomark.methods.mixture_em import expected_mixtures, tissue_posterior
from histomark.methods.neighbours import pick_neighbours
from histomark.methods.networks import unit
from histomark.methods.pico import moved_prototypes, supervised_contrastive


def test_pseudo_label_spreads_a_set_over_its_classes():
    method = bare("pseudo-label", width=3)
    method.classifier = torch.nn.Identity()
    loss = method(batch_of([(0,), (1, 2)], [tensor([[2.0, 1, 1], [1, 1, 2]]).log()])).losses["classification"]
    assert loss.item() == approx((log(2) + (log(4) + log(2)) / 2) / 2)


def test_lerousseau_labels_the_two_ends_of_each_slide():
    own = tensor([0.9, 0.5, 0.1, 0.6, 0.4, 0.2, 0.3, 0.1])
    label, slide = tensor([1] * 5 + [0] * 3), tensor([7] * 5 + [8] * 3)
    labels = proxy_labels(torch.stack([1 - own, own], 1), label, torch.zeros(8).long(), slide)
    assert labels.tolist() == [1, NO_LABEL, 0, NO_LABEL, NO_LABEL, 0, 0, 0]


def test_info_nce():
    loss = info_nce(tensor([[1.0, 0]]), tensor([[0.6, 0.8]]), tensor([[0.0, 1], [-1, 0]]), 0.2)
    assert loss.item() == approx(-log(exp(3) / (exp(3) + 1 + exp(-5))), rel=1e-5)


def test_moco_gives_shuffled_keys_back_in_order_and_queues_them_after_the_loss():
    method, views = bare("moco", tiles=64), torch.randn(2, 6, 4)
    assert torch.allclose(method.keys(views[1]), method.target(views[1]), atol=1e-6)
    assert method(batch_of([(0,)] * 6, views)).losses["contrastive"].item() == 0
    assert len(method.queue.contents()) == 6


def test_byol_is_the_squared_distance_both_ways():
    method, (first, second) = bare("byol"), torch.randn(2, 5, 4)
    loss = method(batch_of([(0,)] * 5, (first, second))).losses["contrastive"]
    pairs = ((first, second), (second, first))
    expected = sum((unit(method.predict(a)) - method.target(b)).square().sum(1).mean() for a, b in pairs)
    assert loss.item() == approx(expected.item(), abs=1e-5)
    assert [rising_momentum(done) for done in (0, 0.5, 1)] == approx([0.99, 0.995, 1])


def test_simtriplet_pairs_the_first_view_with_the_second_and_with_the_neighbour():
    method, views = bare("simtriplet", width=8), torch.randn(3, 5, 8)
    losses = method(batch_of([(0,)] * 5, views[:2], views[2])).losses
    z = [method.projector(view) for view in views]
    cosines = [
        cosine_similarity(method.predictor(z[a]), z[b]).mean() for a, b in [(0, 1), (1, 0), (0, 2), (2, 0)]
    ]
    assert sum(losses.values()).item() == approx(-sum(cosines).item() / 2, abs=1e-5)


def test_neighbours_touch_and_a_lone_tile_is_its_own():
    positions = np.array([[0, 0], [1, 0], [1, 1], [3, 1], [9, 9]], float)
    rng = np.random.default_rng(0)
    picks = np.stack([pick_neighbours(positions, np.arange(5), rng) for _ in range(20)])
    assert [set(column) for column in picks.T] == [{1, 2}, {0, 2}, {0, 1}, {3}, {4}]
    assert pick_neighbours(None, np.array([4, 2]), rng).tolist() == [4, 2]


def test_pico_contrasts_by_predicted_label():
    pool, labels = tensor([[1.0, 0], [0.6, 0.8], [0.8, 0.6], [0, 1]]), tensor([0, 0, 0, 1])
    logits = [0.6 / 0.07, 0.8 / 0.07, 0]
    expected = log(sum(map(exp, logits))) - (logits[0] + logits[1]) / 2
    assert supervised_contrastive(pool[:1], labels[:1], pool, labels).item() == approx(expected, rel=1e-5)


def test_pico_prototypes_equal_one_update_after_another():
    torch.manual_seed(0)
    prototypes, queries, labels = unit(torch.randn(3, 4)), unit(torch.randn(40, 4)), torch.randint(2, (40,))
    expected = prototypes.clone()
    for query, label in zip(queries, labels, strict=True):
        expected[label] = 0.99 * expected[label] + 0.01 * query
    assert torch.allclose(moved_prototypes(prototypes, queries, labels), unit(expected), atol=1e-5)


def test_pico_moves_soft_labels_to_the_nearest_candidate():
    method = bare("pico")
    method.soft_labels[0] = tensor([0.5, 0.5, 0])
    method.prototypes = torch.eye(3)
    method.move_soft_labels(tensor([[0.1, 0.3, 0.9]]), batch_of([(1,)], progress=1 / 3))
    assert method.soft_labels[0].tolist() == approx([0.45, 0.55, 0])


def test_mixture_em_posterior_divides_by_the_overall_share():
    assert expected_mixtures(torch.from_numpy(MAY_CONTAIN))[1].tolist() == approx([1 / 1.4, 0.4 / 1.4, 0])
    logits = tensor([[0.6, 0.3, 0.1]]).log()
    posterior = tissue_posterior(logits, tensor([[0.5, 0.5, 0]]), tensor([0.6, 0.15, 0.25]))
    assert posterior[0].tolist() == approx([1 / 3, 2 / 3, 0])
