"""Each pooling against a value worked out separately, bag by bag."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import expit, logsumexp, softmax
from torch.distributions import MultivariateNormal, kl_divergence

from histomark.heads.clam import instance_loss
from histomark.heads.demipl import attention_loss
from histomark.heads.fastmipl import gaussian_divergence
from histomark.heads.layout import Layout
from histomark.heads.miplma import temperature_at
from histomark.heads.registry import build_head, recipe_for
from histomark.heads.settings import HeadSettings

WIDTH = 4
LAYOUT = Layout([3, 1, 5])
HIDDEN = torch.randn(9, WIDTH, generator=torch.Generator().manual_seed(0))
BAGS = [bag.double().numpy() for bag in LAYOUT.split(HIDDEN)]


def head_of(name):
    torch.manual_seed(0)
    return build_head(2, 3, replace(recipe_for(HeadSettings(name)), width=WIDTH)).eval().requires_grad_(False)


def linear(layer, values):
    return values @ layer.weight.numpy().T + layer.bias.numpy()


def gated(score, bag):
    return linear(score.read_out, np.tanh(linear(score.content, bag)) * expit(linear(score.gate, bag)))


def standardised(scores):
    return (scores - scores.mean()) / scores.std(ddof=1) if len(scores) > 1 else 0 * scores


def test_reductions_stay_within_bags():
    large = HIDDEN * 300
    for number, bag in enumerate(LAYOUT.split(large)):
        assert LAYOUT.mean(large)[number] == pytest.approx(bag.mean(dim=0), abs=1e-3)
        assert LAYOUT.logsumexp(large)[number].numpy() == pytest.approx(logsumexp(bag.numpy(), axis=0))
        assert torch.equal(LAYOUT.split(LAYOUT.rank(large))[number], (-bag).argsort(dim=0).argsort(dim=0))


@pytest.mark.parametrize(
    ("name", "weigh"),
    [
        ("abmil", softmax),
        ("clam", softmax),
        ("demipl", lambda scores: expit(scores) / expit(scores).sum()),
        ("elimipl", lambda scores: softmax(scores / math.sqrt(WIDTH))),
        ("miplma", lambda scores: softmax(standardised(scores) / (5 * math.sqrt(WIDTH)))),
    ],
)
def test_attention_pools_and_then_classifies(name, weigh):
    head = head_of(name)
    pooled = head.pool(HIDDEN, LAYOUT)
    weights = [weigh(gated(head.score, bag)[:, 0]) for bag in BAGS]
    logits = [linear(head.classifier, own @ bag) for own, bag in zip(weights, BAGS, strict=True)]
    assert pooled.attention[:, 0].numpy() == pytest.approx(np.concatenate(weights), abs=1e-5)
    assert pooled.logits.numpy() == pytest.approx(np.array(logits), abs=1e-5)


def test_each_branch_of_clam_scores_its_own_pooled_vector():
    head = head_of("clam-mb")
    logits = [
        linear(head.classifier, softmax(gated(head.score, bag), axis=0).T @ bag).diagonal() for bag in BAGS
    ]
    assert head.pool(HIDDEN, LAYOUT).logits.numpy() == pytest.approx(np.array(logits), abs=1e-5)


def test_evidence_is_a_mean_of_softplus_whatever_the_size():
    head = head_of("evidence")
    logits = [32 * np.log1p(np.exp(linear(head.log_odds, bag))).mean(axis=0) for bag in BAGS]
    assert head.pool(HIDDEN, LAYOUT).logits.numpy() == pytest.approx(np.array(logits), abs=1e-4)
    assert head.pool(HIDDEN[:3].repeat(50, 1), Layout([150])).logits[0].numpy() == pytest.approx(
        logits[0], abs=1e-4
    )


def svm(right, wrong):
    return math.log(1 + math.exp(wrong + 1 - right))


@pytest.mark.parametrize("subtyping", [False, True])
def test_clams_instance_loss(subtyping):
    margins = torch.tensor([[2.0, 1.0], [9.0, 9.0], [-1.0, 5.0]]).repeat(3, 1)[:7]
    attention = torch.tensor([[0.6], [0.3], [0.1]]).repeat(3, 1)[:7]
    candidates = torch.tensor([[True, False], [True, True], [True, False]])
    own = (svm(2, 0) + svm(0, -1)) / 2
    expected = (own + svm(0, 1)) / 2 if subtyping else own
    # The second bag's label is a set, and the third has one instance.
    found = instance_loss(margins, attention, Layout([3, 3, 1]), candidates, subtyping)
    assert found.tolist() == pytest.approx([expected, 0, 0])


def test_clam_takes_eight_instances_from_each_end():
    margins = torch.tensor([3.0] * 8 + [99.0] * 4 + [-2.0] * 8)[:, None]
    found = instance_loss(margins, -torch.arange(20.0)[:, None], Layout([20]), torch.tensor([[True]]), False)
    assert found.item() == pytest.approx((svm(3, 0) + svm(0, -2)) / 2)


def test_demipls_attention_loss_sums_over_the_bag():
    scores = torch.tensor([[0.0], [math.log(3)], [-200.0]])
    expected = [-0.5 * math.log(0.5) - 0.75 * math.log(0.75), 0]
    assert attention_loss(scores, Layout([2, 1]))[:, 0].tolist() == pytest.approx(expected)


def test_only_the_md_ablation_drops_the_attention_loss():
    heads = [head_of(name) for name in ("demipl", "demipl-md", "demipl-pr", "demipl-av")]
    assert [head.penalty(head.pool(HIDDEN, LAYOUT), LAYOUT, None) > 0 for head in heads] == [1, 0, 1, 1]
    assert [head.recipe.loss for head in heads] == ["momentum", "momentum", "proden", "average"]


def test_miplmas_temperature_falls_to_its_floor():
    assert [temperature_at(progress) for progress in (0, 0.005, 0.2)] == pytest.approx([5, 4.5125, 0.1])


def test_fastmipl_predicts_at_the_posterior_mean_with_stored_statistics():
    head = head_of("fastmipl")
    head.mean.normal_()
    head.centre.fill_(0.5)
    head.spread.fill_(2.0)
    attend, scorer = np.split(head.mean.numpy(), 2, axis=1)
    size = np.sqrt((scorer**2).mean(axis=1))
    scores = np.array(
        [(softmax(bag @ attend.T, axis=0) * (bag @ scorer.T)).sum(axis=0) / size for bag in BAGS]
    )
    assert head.pool(HIDDEN, LAYOUT).logits.numpy() == pytest.approx(size * (scores - 0.5) / 2, abs=1e-5)


def test_fastmipl_centres_each_class_across_a_training_step():
    assert head_of("fastmipl").train().pool(HIDDEN, LAYOUT).logits.mean(dim=0).abs().max() < 1e-5


def test_gaussian_divergence():
    torch.manual_seed(0)
    mean, prior, factor = torch.randn(2, 3), torch.randn(2, 3), torch.rand(2, 3, 3).tril() + torch.eye(3)
    expected = kl_divergence(
        MultivariateNormal(mean, scale_tril=factor), MultivariateNormal(0 * mean, prior.exp().diag_embed())
    )
    assert gaussian_divergence(mean, factor, prior).item() == pytest.approx(expected.sum().item(), rel=1e-5)
