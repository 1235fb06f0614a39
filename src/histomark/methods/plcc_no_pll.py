"""PLCC in which a tile can only be its slide's class or negative (PLCC, Eq. 11 and Fig. 3c)."""

import torch
from torch import Tensor

from histomark.methods.disambiguation import of_class
from histomark.methods.plcc import Plcc

NEGATIVE_THRESHOLD = 0.5


def own_or_negative(similarity: Tensor, label: Tensor, negative: Tensor) -> Tensor:
    """`negative` (batch,) is the class that each tile may fall back to."""
    return torch.where(of_class(similarity, negative) > NEGATIVE_THRESHOLD, negative, label)


class PlccNoPll(Plcc):
    def relabel(self, similarity: Tensor, label: Tensor, candidates: Tensor) -> Tensor:
        return own_or_negative(similarity, label, self.negative[label])
