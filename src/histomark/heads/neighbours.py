"""Resolve candidate sets before training, from the labels of other bags that hold similar instances.

An instance of class c has look-alikes only in bags that have c as a candidate, while a background instance
has them everywhere. A network must find this out through its own first guesses, and with many false labels
it learns those guesses by heart instead. Here a bag never votes for itself.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from histomark.heads.feed import Feed
from histomark.heads.layout import Layout
from histomark.heads.losses import MarginalLoss, among

# These three bound the search, so that its cost grows no faster than the number of bags.
INSTANCES = 64  # of each bag
VOTERS = 1024  # bags
DIMENSIONS = 64

NEIGHBOURS = 40  # at most; otherwise half the bags of an average class
ROUNDS = 12
SHARPNESS = 3.0
SINKHORN_STEPS = 10
DOUBT = 0.1  # left to every candidate, so that the head can overturn a wrong vote
BLOCK = 2048


def nearest_bags(instances: Tensor, layout: Layout, voters: Tensor, count: int) -> Tensor:
    """For each instance, the other bags among `voters` with the closest instances: (instances, count)."""
    # With these extra columns one product gives x.v - |v|^2 / 2, which is highest for the closest v.
    bags = layout.split(torch.cat([instances, -instances.square().sum(dim=1, keepdim=True) / 2], dim=1))
    found = []
    for block, owner in zip(instances.split(BLOCK), layout.owner.split(BLOCK), strict=True):
        queries = pad(block, (0, 1), value=1.0).T.contiguous()
        closeness = torch.stack([(bags[voter] @ queries).amax(dim=0) for voter in voters.tolist()])
        closeness.masked_fill_(voters[:, None] == owner, -torch.inf)
        found.append(voters[closeness.T.contiguous().topk(count, sorted=False).indices])
    return torch.cat(found)


def class_shares(candidates: Tensor) -> Tensor:
    """Each class's share of the bags, (classes,), from how often it is a candidate.

    False labels are taken to fall evenly. Differences that chance explains are shrunk away (James-Stein).
    """
    bags, classes = candidates.shape
    frequency = candidates.float().mean(dim=0)
    false_rate = (frequency.sum() - 1) / (classes - 1)
    excess = frequency - frequency.mean()
    by_chance = (classes - 1) * false_rate * (1 - false_rate) / bags
    kept = (1 - by_chance / excess.square().sum().clamp(min=1e-12)).relu()
    shares = (1 / classes + kept * excess / (1 - false_rate).clamp(min=1e-6)).clamp(min=0.1 / classes)
    return shares / shares.sum()


def apportion(scores: Tensor, candidates: Tensor, shares: Tensor) -> Tensor:
    """Softmax among the candidates, with offsets that bring each class near its share (Sinkhorn)."""
    offsets = torch.zeros_like(shares)
    for _ in range(SINKHORN_STEPS):
        held = among(scores + offsets, candidates).mean(dim=0)
        offsets += (shares / held.clamp(min=1e-6)).log()
    return among(scores + offsets, candidates)


def vote(neighbours: Tensor, layout: Layout, candidates: Tensor) -> Tensor:
    """Weights (bags, classes) over the candidates.

    A bag's support for a class is the 3-norm, over its instances, of how far their neighbours' weights exceed
    the average. Supports are standardised across bags, and no class may take much more than its share.
    """
    weights = candidates / candidates.sum(dim=1, keepdim=True)
    shares = class_shares(candidates)
    for _ in range(ROUNDS):
        excess = (embedding_bag(neighbours, weights, mode="mean") - weights.mean(dim=0)).relu()
        support = layout.sum(excess**3) ** (1 / 3)
        support = (support - support.mean(dim=0)) / support.std(dim=0).clamp(min=1e-6)
        weights = (weights + apportion(SHARPNESS * support, candidates, shares)) / 2
    return weights


class NeighbourLoss(MarginalLoss):
    """The marginal loss, starting from the neighbours' vote."""

    def prepare(self, feed: Feed, rng: np.random.Generator) -> None:
        candidates = self.candidates.cpu()
        bags, classes = candidates.shape
        count = min(NEIGHBOURS, min(bags, VOTERS) // (2 * classes))
        if count == 0 or candidates.sum() == bags:
            return
        voters = torch.from_numpy(rng.permutation(bags)[:VOTERS])
        axes = _principal_axes(torch.cat([feed.sample(voter, 8, rng) for voter in voters.tolist()]))
        samples = [feed.sample(number, INSTANCES, rng) @ axes for number in range(bags)]
        layout = Layout([len(sample) for sample in samples])
        neighbours = nearest_bags(torch.cat(samples), layout, voters, count)
        self.hints.copy_((vote(neighbours, layout, candidates) + DOUBT).log())


def _principal_axes(instances: Tensor) -> Tensor:
    """(dim, at most DIMENSIONS), for instances that are already centred."""
    return torch.linalg.eigh(instances.T @ instances).eigenvectors[:, -DIMENSIONS:]
