"""Margin-aware attention (MIPLMA; Tang et al., NeurIPS 2024). Its loss is `margin`.

The scores are standardised before the softmax, as in the authors' program. The paper standardises after it,
which gives weights that sum to zero.
"""

import math

import torch
from torch import Tensor

from histomark.heads.demipl import PlainDEMIPL
from histomark.heads.layout import Layout
from histomark.heads.settings import Recipe


def temperature_at(progress: float) -> float:
    """From 5, times 0.95 a step, to no less than 0.1.

    The paper takes 100 such steps. A short schedule needs sharp attention while its rate is still high.
    """
    return max(0.1, 5 * 0.95 ** (400 * progress))


def standardise_within(scores: Tensor, layout: Layout) -> Tensor:
    """Scores (instances, 1) with mean 0 and deviation 1 in each bag. The deviation carries no gradient."""
    centred = scores - layout.spread(layout.mean(scores))
    variance = layout.sum(centred.detach().square()) / (layout.sizes[:, None] - 1).clamp(min=1)
    return centred / layout.spread(variance.sqrt().clamp(min=1e-4))


class MIPLMA(PlainDEMIPL):
    temperature: Tensor

    def __init__(self, dim: int, classes: int, recipe: Recipe) -> None:
        super().__init__(dim, classes, recipe)
        self.register_buffer("temperature", torch.tensor(temperature_at(0)))

    def begin_epoch(self, progress: float, bags: int) -> None:
        self.temperature.fill_(temperature_at(progress))

    def weigh(self, scores: Tensor, layout: Layout) -> Tensor:
        scale = self.temperature * math.sqrt(self.recipe.width)
        return layout.softmax(standardise_within(scores, layout) / scale)
