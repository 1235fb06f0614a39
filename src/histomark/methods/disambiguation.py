"""From a tile's similarity to each class's queue to its label (PLCC, section III-C).

docs/methods.md says where and why these depart from the printed equations.
"""

import torch
from torch import Tensor

from histomark.methods.base import NO_LABEL
from histomark.methods.ranking import best_among

REFERENCE_GATE = 0.54


def class_similarity(keys: Tensor, queues: Tensor, filled: Tensor, temperature: float) -> Tensor:
    """Share of each key's neighbourhood held by each class (Eq. 6-7).

    Unit-length keys (batch, dim) and queues (class, slot, dim), `filled` so far, give (batch, class).
    """
    classes, slots, _ = queues.shape
    logits = ((keys / temperature) @ queues.flatten(0, 1).T).view(-1, classes, slots)
    if (filled < slots).any():
        logits.masked_fill_(torch.arange(slots, device=keys.device) >= filled[:, None], -torch.inf)
    weights = logits.sub_(logits.amax(dim=(1, 2), keepdim=True).nan_to_num(neginf=0)).exp_()
    # A mean within each queue, so that one that is still filling is not at a loss.
    mass = weights.sum(dim=2) / filled.clamp(min=1)
    return mass / mass.sum(dim=1, keepdim=True).clamp(min=1e-30)


def masked_argmax(similarity: Tensor, label: Tensor, candidates: Tensor) -> Tensor:
    """The most similar candidate (Eq. 8); the slide's own class on a tie."""
    best = best_among(similarity, candidates)
    return torch.where(of_class(similarity, best) > of_class(similarity, label), best, label)


def equation_9(similarity: Tensor, label: Tensor, candidates: Tensor, gamma: float) -> Tensor:
    """The slide's class, unless the other candidates hold `gamma` of the candidates' mass (Eq. 9)."""
    others = candidates.scatter(1, label[:, None], False)
    share = (similarity * others).sum(dim=1) / (similarity * candidates).sum(dim=1).clamp(min=1e-30)
    return torch.where((share >= gamma) & others.any(dim=1), best_among(similarity, others), label)


def reference_rule(similarity: Tensor, label: Tensor, candidates: Tensor) -> Tensor:
    """The most similar candidate if all candidates together pass a gate, as in the authors' program."""
    passes = (similarity * candidates).sum(dim=1) > REFERENCE_GATE
    return torch.where(passes, masked_argmax(similarity, label, candidates), label)


def nearest(similarity: Tensor) -> Tensor:
    """The most similar class, candidate or not (Fig. 3a)."""
    return similarity.argmax(dim=1)


def nearest_or_discarded(similarity: Tensor, gamma: float) -> Tensor:
    """The most similar class, and no label where none is near enough (Fig. 3b)."""
    return nearest(similarity).masked_fill(similarity.amax(dim=1) < gamma, NO_LABEL)


def of_class(scores: Tensor, classes: Tensor) -> Tensor:
    """scores[i, classes[i]] for each row i."""
    return scores.gather(1, classes[:, None])[:, 0]
