"""Early stopping on held-back bags."""

import copy
import math

import numpy as np
import torch
from torch import Tensor

from histomark.heads.base import Head
from histomark.heads.feed import Feed
from histomark.heads.losses import marginal_loss


class EarlyStopping:
    """Remembers the weights with the lowest validation loss."""

    def __init__(self, feed: Feed, candidates: Tensor, weights: Tensor, patience: int) -> None:
        self.feed, self.candidates, self.weights, self.patience = feed, candidates, weights, patience
        self.best_loss, self.checks_since_best = math.inf, 0
        self.best_state: dict[str, Tensor] | None = None

    @property
    def exhausted(self) -> bool:
        return self.checks_since_best >= self.patience

    @torch.no_grad()
    def check(self, network: Head) -> float:
        network.eval()
        rng = np.random.default_rng(0)  # large bags show the same instances at every check
        groups = torch.arange(len(self.candidates)).split(network.recipe.batch_bags)
        logits = [
            network(*self.feed.batch(group.tolist(), rng, self.weights.device)).logits for group in groups
        ]
        loss = float((marginal_loss(torch.cat(logits), self.candidates) * self.weights).mean())
        self.checks_since_best += 1
        if loss < self.best_loss:
            self.best_loss, self.checks_since_best = loss, 0
            self.best_state = copy.deepcopy(network.state_dict())
        return loss

    def restore(self, network: Head) -> None:
        if self.best_state is not None:
            network.load_state_dict(self.best_state)
