"""Losses that several methods use."""

import torch
from torch import Tensor
from torch.nn import functional

from histomark.methods.base import NO_LABEL
from histomark.methods.networks import unit


def negative_cosine(predictions: Tensor, targets: Tensor) -> Tensor:
    """Mean of -cos(prediction, target), with no gradient to the target (PLCC, Eq. 1)."""
    return -(unit(predictions) * unit(targets.detach())).sum(dim=1).mean()


def labelled_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Mean over the tiles that have a label, and zero if none has (PLCC, Eq. 3)."""
    total = functional.cross_entropy(logits.float(), labels, ignore_index=NO_LABEL, reduction="sum")
    return total / (labels != NO_LABEL).sum().clamp(min=1)


def info_nce(queries: Tensor, keys: Tensor, negatives: Tensor, temperature: float) -> Tensor:
    """Tell each query's own key from the negatives (He et al. 2020, Eq. 1). All have unit length."""
    positive = (queries * keys).sum(dim=1, keepdim=True)
    logits = torch.cat([positive, queries @ negatives.T], dim=1).float() / temperature
    return -logits.log_softmax(dim=1)[:, 0].mean()
