"""PLCC with each queue reduced to its centre (PLCC, Eq. 10)."""

import torch
from torch import Tensor

from histomark.methods.networks import unit
from histomark.methods.plcc import Plcc


def centre_similarity(keys: Tensor, queues: Tensor, filled: Tensor, temperature: float) -> Tensor:
    """Softmax over classes of the cosine to each queue's mean: (batch, class)."""
    logits = keys @ unit(queues.sum(dim=1)).T / temperature
    return logits.masked_fill(filled == 0, torch.finfo(logits.dtype).min).softmax(dim=1)


class PlccNoSpecificity(Plcc):
    def similarity(self, keys: Tensor) -> Tensor:
        return centre_similarity(keys, self.queues.keys, self.queues.filled, self.temperature)
