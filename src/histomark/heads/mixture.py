"""A head with nothing to train: which class's tissues, in some proportions, best explain a bag's tiles?

A slide of class y is a mixture of the tissues that y may contain, in unknown shares. The likelihood of the
bag is averaged over those shares, so some 5% of sure tiles of a class's own tissue name it, and a
class whose tissue is missing pays for the share that it had to reserve.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy.stats import gamma, qmc
from torch import Tensor

from histomark.heads.trained import CHUNK, Prediction

POINTS = 256
OWN_CONCENTRATION, OTHER_CONCENTRATION = 2.0, 3.0
ABSENT = 0.25  # how often a slide lacks a tissue that it may contain: a focal 3+ need hold no 1+
# Tiles of one slide share its stain and its patient, so more than this many are no new evidence.
INDEPENDENT_TILES = 64
# Bayes's rule asks for 1, which makes a rare tissue's false alarms as loud as its true ones.
PRIOR_POWER = 0.4
_FLOOR = 1e-4


def share_points(may_contain: np.ndarray) -> np.ndarray:
    """An even sample (class, point, tissue) of a Dirichlet on each class's tissues. Siblings get the same."""
    shares = np.zeros((len(may_contain), POINTS, len(may_contain)), np.float32)
    for y, allowed in enumerate(may_contain):
        tissues = sorted(np.flatnonzero(allowed), key=lambda tissue: tissue != y)
        cube = qmc.Sobol(len(tissues), scramble=False).random(POINTS) + 0.5 / POINTS
        own = gamma.ppf(cube[:, :1], OWN_CONCENTRATION)
        weights = np.c_[own, gamma.ppf(((cube[:, 1:] - ABSENT) / (1 - ABSENT)).clip(0), OTHER_CONCENTRATION)]
        shares[y][:, tissues] = weights / weights.sum(axis=1, keepdims=True)
    return shares


class MixtureHead:
    """Bags are tissue logits (tiles, class), from a classifier that saw tissues in the shares `prior`."""

    def __init__(self, shares: Tensor, prior: Tensor) -> None:
        self.shares, self.prior = shares, prior

    @classmethod
    def of(cls, may_contain: np.ndarray, prior: np.ndarray) -> "MixtureHead":
        return cls(torch.from_numpy(share_points(may_contain)), torch.as_tensor(prior).float())

    def predict(self, bags: Sequence[np.ndarray]) -> Prediction:
        probabilities, attention = [], []
        for bag in bags:
            logits = torch.as_tensor(bag).float() - PRIOR_POWER * self.prior.clamp(min=_FLOOR).log()
            likelihoods = logits.softmax(dim=1)
            probabilities.append(self.log_evidence(likelihoods).double().softmax(dim=0).numpy())
            # Attention is each tile's likelihood under the winning class's own tissue.
            own = logits.log_softmax(dim=1)[:, int(probabilities[-1].argmax())]
            attention.append(own.softmax(dim=0).numpy())
        return Prediction(np.stack(probabilities), attention)

    def log_evidence(self, likelihoods: Tensor) -> Tensor:
        """log P(bag | class), from each tile's likelihood under each tissue (tiles, class)."""
        shares = self.shares.flatten(0, 1).T
        totals = torch.stack(
            [(part @ shares).add_(_FLOOR).log_().sum(dim=0) for part in likelihoods.split(CHUNK)]
        )
        tempered = totals.sum(dim=0) * min(1, INDEPENDENT_TILES / len(likelihoods))
        return tempered.view(self.shares.shape[:2]).logsumexp(dim=1) - math.log(self.shares.shape[1])
