"""Choosing among the tiles of a batch, without a loop over them."""

import torch
from torch import Tensor


def places_in_group(groups: Tensor) -> Tensor:
    """For each item, how many earlier ones are of its group."""
    return (groups[:, None] == groups).tril(-1).sum(dim=1)


def top_share(scores: Tensor, groups: Tensor, share: float) -> Tensor:
    """Mask of the best-scoring `share` of each group, rounded up so that no group goes without."""
    order = scores.argsort(descending=True, stable=True)
    places = torch.empty_like(order).scatter_(0, order, places_in_group(groups[order]))
    sizes = (groups[:, None] == groups).sum(dim=1)
    # The slack keeps 0.2 * 15 from being rounded up to 4.
    return places < sizes * share - 1e-4


def best_among(scores: Tensor, allowed: Tensor) -> Tensor:
    """Each row's best-scoring allowed class."""
    return scores.masked_fill(~allowed, -torch.inf).argmax(dim=1)


def negative_classes(candidates: Tensor) -> Tensor:
    """For each class, the plainest tissue that its slides may hold: class 0 in the papers' tasks."""
    return best_among(-candidates.sum(dim=1).float().expand(candidates.shape), candidates)
