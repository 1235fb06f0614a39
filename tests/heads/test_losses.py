from math import log

import pytest
import torch

from histomark.heads.losses import marginal_loss
from histomark.heads.registry import LOSSES, find

LOGITS = torch.tensor([[0.5, 0.1, 0.3, 0.1], [0.2, 0.6, 0.1, 0.1]]).log()
CANDIDATES = torch.tensor([[True, True, False, False], [False, True, False, False]])
BOTH = torch.arange(2)
UNIFORM, PLAIN = -(log(0.5) + log(0.1)) / 2, -log(0.6)


def loss_of(name, candidates=CANDIDATES):
    return find(LOSSES[name])(candidates)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("marginal", [UNIFORM, PLAIN]),
        ("average", [UNIFORM, PLAIN]),
        ("momentum", [UNIFORM, PLAIN]),
        ("proden", [UNIFORM, PLAIN]),
        ("linear", [UNIFORM, PLAIN]),
        ("cdl", [(1 - 0.5 + 0.1) * UNIFORM, (1 - 0.6) * PLAIN]),
        ("cdl-cn", [(1 - 0.5 + 0.3) * UNIFORM, (1 - 0.6 + 0.2) * PLAIN]),
        ("conjugate", [UNIFORM + 0.06 - log(0.7 * 0.9), PLAIN + 0.06 - log(0.8 * 0.9 * 0.9)]),
        # The shortfalls are 0.8 and 0.6, so their deviation is 0.1.
        ("margin", [UNIFORM + 0.5 * 0.8 / 0.9, PLAIN + 0.5 * 0.6 / 0.9]),
    ],
)
def test_value_at_the_first_visit(name, expected):
    assert loss_of(name)(LOGITS, BOTH, 0.0).tolist() == pytest.approx(expected, rel=1e-5)


def test_once_annealed_the_marginal_loss_follows_the_likelihood():
    logits = LOGITS.clone().requires_grad_()
    assert marginal_loss(LOGITS, CANDIDATES).tolist() == pytest.approx([-log(0.5 + 0.1), PLAIN])
    (expected,) = torch.autograd.grad(marginal_loss(logits, CANDIDATES).sum(), logits)
    (found,) = torch.autograd.grad(loss_of("marginal")(logits, BOTH, 0.5).sum(), logits)
    assert found.numpy() == pytest.approx(expected.numpy(), abs=1e-6)


def test_the_linear_loss_has_no_softmax():
    assert loss_of("linear")(LOGITS + 2, BOTH, 0.0).tolist() == pytest.approx([UNIFORM - 2, PLAIN - 2])


@pytest.mark.parametrize(
    ("name", "weight"), [("momentum", 0.75 * 0.5 + 0.25 * 5 / 6), ("proden", 5 / 6), ("average", 0.5)]
)
def test_the_next_visit_uses_the_updated_weights(name, weight):
    loss = loss_of(name)
    loss(LOGITS, BOTH, 0.25)
    assert loss(LOGITS, BOTH, 0.5)[0].item() == pytest.approx(-weight * log(0.5) - (1 - weight) * log(0.1))


def test_a_candidate_whose_weight_underflowed_can_return():
    loss = loss_of("proden")
    loss(LOGITS * 1000, BOTH, 0.0)
    assert loss.weights[0, 1] == 0
    loss(-LOGITS * 1000, BOTH, 0.0)
    assert loss.weights[0, 1] == 1


def test_the_gradient_flows_through_cdls_factor():
    logits = LOGITS.double().requires_grad_()
    assert torch.autograd.gradcheck(
        lambda x: loss_of("cdl").value(x, CANDIDATES.double(), CANDIDATES), logits
    )


@pytest.mark.parametrize("name", LOSSES)
def test_extreme_logits_and_full_sets_stay_finite(name):
    logits = torch.tensor([[-500.0, 500.0], [500.0, -500.0]], requires_grad=True)
    value = loss_of(name, torch.tensor([[True, False], [True, True]]))(logits, BOTH, 0.5).sum()
    value.backward()
    assert value.isfinite()
    assert logits.grad.isfinite().all()
