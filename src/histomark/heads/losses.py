"""Losses for bags whose label is a set of candidate classes. Any of them trains any head.

Throughout, logits and probabilities are (bags, classes), `candidates` is bool of that shape, and a loss is
(bags,).
"""

import numpy as np
import torch
from torch import Tensor

from histomark.heads.feed import Feed

ANNEALING = 0.5  # share of the training


def among(logits: Tensor, candidates: Tensor) -> Tensor:
    """The probabilities renormalised on the candidates."""
    return logits.masked_fill(~candidates, -torch.inf).softmax(dim=1)


def marginal_loss(logits: Tensor, candidates: Tensor) -> Tensor:
    """Minus the log of the candidates' total probability; cross-entropy when there is one candidate."""
    return logits.logsumexp(dim=1) - logits.masked_fill(~candidates, -torch.inf).logsumexp(dim=1)


def weighted_cross_entropy(logits: Tensor, weights: Tensor) -> Tensor:
    """DEMIPL, Eq. 3."""
    return -(weights * logits.log_softmax(dim=1)).sum(dim=1)


def largest(probabilities: Tensor, mask: Tensor) -> Tensor:
    """The largest probability under the mask, or 0 where the mask is empty."""
    return (probabilities * mask).amax(dim=1)


class CandidateLoss:
    """A loss over one training set, so that it may remember something about each bag."""

    def __init__(self, candidates: Tensor) -> None:
        self.candidates = candidates

    def prepare(self, feed: Feed, rng: np.random.Generator) -> None:
        """Called once before training, for a loss that looks at the instances."""

    def __call__(self, logits: Tensor, bags: Tensor, progress: float) -> Tensor:
        """`bags` numbers the rows of `logits` in the training set; `progress` is (epoch - 1) / epochs."""
        raise NotImplementedError


class MarginalLoss(CandidateLoss):
    """Maximum likelihood by EM (Jin and Ghahramani, NeurIPS 2002), annealed.

    Cross-entropy against the head's own belief among the candidates has the gradient of `marginal_loss`.
    That belief is trusted only gradually: taken at once, a class that starts behind is never learnt.
    Until then the `hints`, logits (bags, classes) that a subclass may fill in, stand in for it.
    """

    def __init__(self, candidates: Tensor) -> None:
        super().__init__(candidates)
        self.hints = torch.zeros_like(candidates, dtype=torch.float32)

    def __call__(self, logits: Tensor, bags: Tensor, progress: float) -> Tensor:
        annealed = min(progress / ANNEALING, 1)
        scores = annealed**2 * logits.detach() + (1 - annealed) * self.hints[bags]
        return weighted_cross_entropy(logits, among(scores, self.candidates[bags]))


class MomentumLoss(CandidateLoss):
    """Cross-entropy against weights that drift from uniform to the model's own belief (DEMIPL, Eq. 3-5)."""

    def __init__(self, candidates: Tensor) -> None:
        super().__init__(candidates)
        self.weights = candidates / candidates.sum(dim=1, keepdim=True)

    def momentum(self, progress: float) -> float:
        return 1 - progress

    def value(self, logits: Tensor, weights: Tensor, candidates: Tensor) -> Tensor:
        return weighted_cross_entropy(logits, weights)

    def __call__(self, logits: Tensor, bags: Tensor, progress: float) -> Tensor:
        candidates, weights = self.candidates[bags], self.weights[bags]
        self.weights[bags] = among(logits.detach(), candidates).lerp(weights, self.momentum(progress))
        return self.value(logits, weights, candidates)


class AverageLoss(MomentumLoss):
    """Every candidate weighs the same throughout (DEMIPL-AV)."""

    def momentum(self, progress: float) -> float:
        return 1.0


class ProdenLoss(MomentumLoss):
    """The weights are the model's belief at the last visit (PRODEN, Lv et al., ICML 2020; DEMIPL-PR)."""

    def momentum(self, progress: float) -> float:
        return 0.0


class CalibratedLoss(MomentumLoss):
    """CDL-CC (TPAMI 2026): the momentum loss, scaled by how little the best candidate leads the next."""

    def rival(self, probabilities: Tensor, candidates: Tensor) -> Tensor:
        return (probabilities * candidates).topk(2, dim=1).values[:, 1]

    def value(self, logits: Tensor, weights: Tensor, candidates: Tensor) -> Tensor:
        probabilities = logits.softmax(dim=1)
        factor = 1 - largest(probabilities, candidates) + self.rival(probabilities, candidates)
        return factor * weighted_cross_entropy(logits, weights)


class NonCandidateCalibratedLoss(CalibratedLoss):
    """CDL-CN: the rival is the best class that is not a candidate."""

    def rival(self, probabilities: Tensor, candidates: Tensor) -> Tensor:
        return largest(probabilities, ~candidates)


class ConjugateLoss(MomentumLoss):
    """ELIMIPL (IJCAI 2024): the momentum loss, a sparsity term, and inhibition of non-candidates."""

    sparsity = 0.1
    inhibition = 1.0

    def value(self, logits: Tensor, weights: Tensor, candidates: Tensor) -> Tensor:
        probabilities = logits.softmax(dim=1)
        inhibited = -(1 - probabilities).clamp(min=1e-6).log()
        extra = torch.where(candidates, self.sparsity * probabilities, self.inhibition * inhibited)
        return weighted_cross_entropy(logits, weights) + extra.sum(dim=1)


class MarginLoss(MomentumLoss):
    """MIPLMA (NeurIPS 2024): the momentum loss, and wide, even margins over the non-candidates."""

    margin_weight = 0.5

    def value(self, logits: Tensor, weights: Tensor, candidates: Tensor) -> Tensor:
        probabilities = logits.softmax(dim=1)
        shortfall = 1 - largest(probabilities, candidates) + largest(probabilities, ~candidates)
        # The shortfall lies in [0, 2], so its deviation can reach 1; and a root has no gradient at 0.
        deviation = (shortfall.var(correction=0) + 1e-12).sqrt().clamp(max=0.9)
        return weighted_cross_entropy(logits, weights) + self.margin_weight * shortfall / (1 - deviation)


class LinearLoss(MomentumLoss):
    """FastMIPL (AAAI 2025): the weighted logits themselves. Only for logits standardised across bags."""

    def value(self, logits: Tensor, weights: Tensor, candidates: Tensor) -> Tensor:
        return -(weights * logits).sum(dim=1)
