"""Per-class attention and scorers with a Gaussian posterior (FastMIPL; Yang et al., AAAI 2025).

Its loss is `linear`. Scores are standardised across the bags of a training step. Prediction uses running
statistics of the training bags, where the authors use the test set's.
"""

import math

import torch
from torch import Tensor, nn

from histomark.heads.base import Head, Pooled
from histomark.heads.layout import Layout
from histomark.heads.settings import Recipe

SAMPLES = 4
STATISTICS_RATE = 0.1


def gaussian_divergence(mean: Tensor, factor: Tensor, prior_log_variance: Tensor) -> Tensor:
    """KL(N(mean, F F^T) || N(0, diag(prior variance))), summed over classes.

    `mean` and `prior_log_variance` are (classes, n); `factor` is lower triangular, (classes, n, n).
    """
    second_moment = mean.square() + factor.square().sum(dim=2)
    log_determinant = factor.diagonal(dim1=1, dim2=2).square().log()
    return (second_moment / prior_log_variance.exp() - 1 + prior_log_variance - log_determinant).sum() / 2


class FastMIPL(Head):
    centre: Tensor
    spread: Tensor

    def __init__(self, dim: int, classes: int, recipe: Recipe) -> None:
        super().__init__(dim, classes, recipe)
        size = 2 * recipe.width  # a class's attention vector, then its scorer
        self.mean = nn.Parameter(
            torch.cat([torch.zeros(classes, size // 2), torch.randn(classes, size // 2)], 1)
        )
        self.log_diagonal = nn.Parameter(torch.full((classes, size), math.log(0.1) / 2))
        self.off_diagonal = nn.Parameter(torch.zeros(classes, size, size))
        self.prior_log_variance = nn.Parameter(torch.tensor([0.5, 1.1]).log().repeat(classes, 1))
        self.register_buffer("centre", torch.zeros(classes))
        self.register_buffer("spread", torch.ones(classes))
        self.training_bags = 1

    def begin_epoch(self, progress: float, bags: int) -> None:
        self.training_bags = bags

    def factor(self) -> Tensor:
        # Adam moves every entry at one pace, so unscaled, a row's many entries would swamp its diagonal.
        return self.off_diagonal.tril(-1) / self.mean.shape[1] + self.log_diagonal.exp().diag_embed()

    def pool(self, hidden: Tensor, layout: Layout) -> Pooled:
        attend, scorer = self._draw().chunk(2, dim=2)  # each (draws, classes, width)
        magnitude = scorer.square().mean(dim=2).sqrt()
        attention = layout.softmax(hidden @ attend.flatten(0, 1).T)
        scores = (
            layout.sum(attention * (hidden @ scorer.flatten(0, 1).T)).view(-1, *magnitude.shape) / magnitude
        )
        logits = magnitude * self._standardise(scores)
        return Pooled(logits[:, -SAMPLES:].mean(dim=1), attention[:, : len(self.mean)])

    def _draw(self) -> Tensor:
        """The posterior mean, followed in training by samples: (draws, classes, 2 width)."""
        if not self.training:
            return self.mean[None]
        noise = torch.randn(*self.mean.shape, SAMPLES, device=self.mean.device)
        return torch.cat([self.mean[None], self.mean + (self.factor() @ noise).permute(2, 0, 1)])

    def _standardise(self, scores: Tensor) -> Tensor:
        """Across bags; `scores` is (bags, draws, classes)."""
        if not self.training or len(scores) == 1:
            return (scores - self.centre) / self.spread
        centre, spread = scores.mean(dim=0), (scores.var(dim=0) + 1e-6).sqrt()
        self.centre.lerp_(centre[0].detach(), STATISTICS_RATE)
        self.spread.lerp_(spread[0].detach(), STATISTICS_RATE)
        return (scores - centre) / spread

    def penalty(self, pooled: Pooled, layout: Layout, candidates: Tensor) -> Tensor:
        prior = self.prior_log_variance.repeat_interleave(self.recipe.width, dim=1)
        # The authors sum the likelihood over samples; here it is averaged, so the divergence shrinks too.
        return gaussian_divergence(self.mean, self.factor(), prior) / (self.training_bags * SAMPLES)
