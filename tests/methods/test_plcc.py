"""PLCC's equations, each against a value worked out by hand or by a plain loop."""

from math import exp, log, sqrt

import pytest
import torch
from methods.toy import bare, batch_of
from pytest import approx
from torch import nn, tensor

from histomark.methods import disambiguation as rules
from histomark.methods.base import NO_LABEL
from histomark.methods.losses import labelled_cross_entropy, negative_cosine
from histomark.methods.networks import Target, unit
from histomark.methods.plcc_no_pll import own_or_negative
from histomark.methods.plcc_no_proportion import past_threshold
from histomark.methods.plcc_no_specificity import centre_similarity
from histomark.methods.queues import Queues
from histomark.methods.ranking import negative_classes, top_share
from histomark.task.loading import load_task

QUEUES = tensor([[[1.0, 0], [0, 1]], [[-1, 0], [0.6, 0.8]]])
KEY = tensor([[1.0, 0]])


def test_eq_1_is_minus_the_cosine_and_leaves_the_target_alone():
    prediction, target = tensor([[3.0, 4]], requires_grad=True), tensor([[2.0, 0]], requires_grad=True)
    loss = negative_cosine(prediction, target)
    loss.backward()
    assert loss.item() == approx(-0.6)
    assert target.grad is None and prediction.grad.abs().sum() > 0


def test_eq_2_and_5_the_target_trails_the_online_network_and_gives_unit_keys():
    online = nn.Linear(2, 2, bias=False)
    nn.init.eye_(online.weight)
    target = Target(online)
    online.weight.data[0, 0] = 201
    target.follow(0.99)
    assert target.network[0].weight[0, 0].item() == approx(3)
    assert target(tensor([[1.0, 4]]))[0].tolist() == approx([0.6, 0.8])


def test_eq_3_averages_over_labelled_tiles_only():
    logits = tensor([[log(3), 0], [0, 0], [9, -9]])
    assert labelled_cross_entropy(logits, tensor([0, 1, NO_LABEL])).item() == approx(
        (log(4 / 3) + log(2)) / 2
    )
    assert labelled_cross_entropy(logits, torch.full((3,), NO_LABEL)).item() == 0


def test_eq_4_weighs_the_contrastive_term_by_lambda():
    method = bare("plcc", contrastive_weight=0.3)
    first, second = torch.randn(2, 4, 4)
    losses = method(batch_of([(0,), (1,), (2,), (1,)], (first, second))).losses
    predictions = method.predict(first)
    cosine = torch.cosine_similarity(predictions, method.target.network(second)).mean()
    entropy = -method.classifier(predictions).log_softmax(1)[range(4), [0, 1, 2, 1]].mean()
    assert sum(losses.values()).item() == approx((entropy - 0.3 * cosine).item(), abs=1e-5)


@pytest.mark.parametrize("temperature", [1, 0.1])
def test_eq_6_and_7_share_out_the_exponentials_of_the_cosines(temperature):
    first, second = (sum(exp(c / temperature) for c in cosines) for cosines in ([1, 0], [-1, 0.6]))
    similarity = rules.class_similarity(KEY, QUEUES, tensor([2, 2]), temperature)
    assert similarity[0].tolist() == approx([first / (first + second), second / (first + second)], rel=1e-5)


def test_empty_slots_do_not_count():
    first = (exp(1) + 1) / 2
    assert rules.class_similarity(KEY, QUEUES, tensor([2, 1]), 1)[0, 0] == approx(first / (first + exp(-1)))
    assert rules.class_similarity(KEY, QUEUES, tensor([2, 0]), 1).tolist() == [[1, 0]]
    assert rules.class_similarity(KEY, QUEUES, tensor([0, 0]), 1).tolist() == [[0, 0]]


def test_eq_8_masks_what_the_slide_cannot_hold_and_ties_keep_the_label():
    similarity = tensor([[0.3, 0.1, 0.6], [0.2, 0.2, 0.6]])
    candidates = tensor([[True, True, False]] * 2)
    assert rules.masked_argmax(similarity, tensor([1, 1]), candidates).tolist() == [0, 1]


def test_eq_9_relabels_only_past_gamma():
    similarity = tensor([[0.28, 0.27, 0.45], [0.5, 0.3, 0.2], [0.08, 0.02, 0.9], [0.1, 0.8, 0.1]])
    candidates = tensor([[1, 1, 1], [1, 1, 1], [1, 1, 0], [1, 0, 0]], dtype=torch.bool)
    labels = tensor([2, 2, 1, 0])
    assert rules.equation_9(similarity, labels, candidates, 0.7).tolist() == [2, 0, 0, 0]
    assert rules.equation_9(similarity, labels, candidates, 0.5).tolist() == [0, 0, 0, 0]


def test_the_authors_rule_and_those_of_figure_3():
    similarity = tensor([[0.4, 0.2, 0.4], [0.15, 0.1, 0.75]])
    candidates = tensor([[True, True, False]] * 2)
    assert rules.reference_rule(similarity, tensor([1, 1]), candidates).tolist() == [0, 1]
    assert rules.nearest(similarity).tolist() == [0, 2]
    assert rules.nearest_or_discarded(similarity, 0.7).tolist() == [NO_LABEL, 2]


def test_eq_10_compares_with_each_queues_centre():
    cosines = 1 / sqrt(2), -0.4 / sqrt(0.8)
    expected = 1 / (1 + exp((cosines[1] - cosines[0]) / 0.5))
    assert centre_similarity(KEY, QUEUES, tensor([2, 2]), 0.5)[0, 0].item() == approx(expected)


def test_eq_11_knows_only_the_negative_class_and_the_slides():
    similarity = tensor([[0.6, 0.1, 0.3], [0.1, 0.8, 0.1], [0.1, 0.1, 0.8]])
    assert own_or_negative(similarity, tensor([2, 2, 0]), tensor([0, 0, 0])).tolist() == [0, 2, 0]


def test_eq_12_admits_by_threshold():
    similarity = tensor([[0.95, 0.05], [0.8, 0.2], [0.05, 0.95], [0.2, 0.8]])
    admitted = past_threshold(similarity, tensor([0, 0, 1, 1]), torch.zeros(4, dtype=torch.long))
    assert admitted.tolist() == [True, False, True, False]


@pytest.mark.parametrize("seed", range(5))
def test_top_share_agrees_with_sorting_each_group(seed):
    torch.manual_seed(seed)
    scores, groups = torch.rand(60), torch.cat([torch.zeros(15).long(), torch.randint(1, 9, (45,))])
    expected = set()
    for group in groups.unique():
        members = sorted((groups == group).nonzero()[:, 0].tolist(), key=lambda i: -scores[i])
        expected |= set(members[: -(-len(members) // 5)])
    assert set(top_share(scores, groups, 0.2).nonzero()[:, 0].tolist()) == expected


def test_queues_drop_the_oldest():
    queues = Queues(2, 3, 1)
    queues.push(tensor([[1.0], [2], [9]]), tensor([0, 0, 1]))
    queues.push(tensor([[3.0], [4]]), tensor([0, 0]))
    assert sorted(queues.held(0)[:, 0].tolist()) == [2, 3, 4]
    assert queues.held(1).tolist() == [[9]]


def test_algorithm_1_pushes_by_slide_label_and_never_from_a_set():
    method = bare("plcc", beta=0.3, queue_size=4)
    axes = torch.eye(3, method.problem.key_width)
    method.queues.push(axes, torch.arange(3))
    like_2 = unit(axes[2] + 0.1 * axes[0])
    keys = torch.stack([axes[0], like_2, axes[1], axes[1], axes[0]])
    labels = method.disambiguate(keys, batch_of([(2,), (2,), (2,), (1, 2), (1, 2)]))
    assert labels.tolist() == [0, 2, 1, 1, 0]
    assert method.queues.pushed.tolist() == [1, 1, 2]
    assert torch.equal(method.queues.held(2)[1], like_2)


def test_labels_stay_while_a_candidates_queue_is_empty():
    method = bare("plcc")
    keys = torch.eye(2, method.problem.key_width)
    method.queues.push(keys[:1], tensor([0]))
    assert method.disambiguate(keys[[0, 0]], batch_of([(1,), (1, 2)])).tolist() == [1, NO_LABEL]


def test_the_negative_class_is_found_whatever_its_place():
    candidates = torch.from_numpy(load_task("egfr").candidates)
    assert negative_classes(candidates).tolist() == [0] * 5
    assert negative_classes(candidates.flip(0, 1)).tolist() == [4] * 5
    assert negative_classes(torch.eye(3, dtype=torch.bool)).tolist() == [0, 1, 2]
