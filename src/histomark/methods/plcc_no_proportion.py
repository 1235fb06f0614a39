"""PLCC whose queues admit tiles by fixed thresholds and not by share (PLCC, Eq. 12)."""

import torch
from torch import Tensor

from histomark.methods.disambiguation import of_class
from histomark.methods.plcc import Plcc

THRESHOLD = 0.9


def past_threshold(similarity: Tensor, label: Tensor, negative: Tensor) -> Tensor:
    """Surely negative tiles of negative slides, and surely not negative tiles of the others."""
    score = of_class(similarity, negative)
    return torch.where(label == negative, score > THRESHOLD, score < 1 - THRESHOLD)


class PlccNoProportion(Plcc):
    def admit(self, similarity: Tensor, label: Tensor, chance: Tensor) -> Tensor:
        return past_threshold(similarity, label, self.negative[label])
