"""A head with no weights to train: which class's tissues, in some shares, best explain a bag's tiles?

A slide of class y is a mixture of the tissues that y may contain, in unknown shares. The likelihood of the
bag is averaged over those shares: mostly over ones like the training slides', and a little over any that
the task allows.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.stats import gamma, qmc
from torch import Tensor

from histomark.heads.trained import CHUNK, Prediction

USUAL_POINTS, BROAD_POINTS, BROAD_WEIGHT = 192, 128, 0.05
# A Dirichlet around each training slide's shares. The strays leave room for misread tiles of any tissue.
USUAL_CONCENTRATION, STRAY = 20.0, 0.1
OWN_CONCENTRATION, OTHER_CONCENTRATION = 2.0, 3.0
ABSENT = 0.25  # how often a slide lacks a tissue that it may contain: a 3+ need hold no 1+
# Tiles of one slide share its stain and its patient, so more than this many are no new evidence.
INDEPENDENT_TILES = 64
# Bayes's rule asks for 1, which makes a rare tissue's false alarms as loud as its true ones.
PRIOR_POWER = 0.4
_FLOOR = 1e-4


def broad_shares(may_contain: np.ndarray, own_class: int) -> np.ndarray:
    """An even sample (point, tissue) of the shares that a class's row of the task allows."""
    tissues = sorted(np.flatnonzero(may_contain), key=lambda tissue: tissue != own_class)
    cube = qmc.Sobol(len(tissues), scramble=False).random(BROAD_POINTS) + 0.5 / BROAD_POINTS
    others = gamma.ppf(((cube[:, 1:] - ABSENT) / (1 - ABSENT)).clip(0), OTHER_CONCENTRATION)
    weights = np.zeros((BROAD_POINTS, len(may_contain)))
    weights[:, tissues] = np.c_[gamma.ppf(cube[:, :1], OWN_CONCENTRATION), others]
    return _as_shares(weights)


def usual_shares(slides: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A sample (point, tissue) around the shares (slide, tissue) of one class's training slides."""
    centres = np.resize(rng.permutation(slides), (USUAL_POINTS, slides.shape[1]))
    return _as_shares(rng.gamma(USUAL_CONCENTRATION * centres + STRAY))


def tile_likelihoods(logits: np.ndarray, prior: Tensor) -> Tensor:
    """Log-likelihoods (tile, tissue), from a classifier that saw the tissues in the shares `prior`."""
    return (torch.as_tensor(logits).float() - PRIOR_POWER * prior.clamp(min=_FLOOR).log()).log_softmax(dim=1)


def _as_shares(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum(axis=-1, keepdims=True)


@dataclass(frozen=True)
class MixtureHead:
    """Bags are a tile classifier's logits (tile, tissue)."""

    shares: Tensor  # (class, point, tissue)
    weights: Tensor  # (point,), summing to 1
    prior: Tensor  # (tissue,)

    @classmethod
    def fit(
        cls, bags: Iterable[np.ndarray], labels: np.ndarray, may_contain: np.ndarray, prior: np.ndarray
    ) -> "MixtureHead":
        """From training bags and their labels, bool (bag, class)."""
        seen, classes, rng = torch.as_tensor(prior).float(), len(prior), np.random.default_rng(0)
        tissues = (tile_likelihoods(bag, seen).argmax(dim=1) for bag in bags)
        counts = np.stack([tissue.bincount(minlength=classes).numpy() for tissue in tissues])
        shares = []
        for y, allowed in enumerate(may_contain):
            alone = labels[:, y] & (labels.sum(axis=1) == 1)
            own = counts[alone if alone.any() else labels[:, y]] * allowed
            broad, own = broad_shares(allowed, y), own[own.any(axis=1)]
            shares.append(np.r_[usual_shares(_as_shares(own) if len(own) else broad, rng), broad])
        points = np.array([USUAL_POINTS, BROAD_POINTS])
        weights = np.repeat([1 - BROAD_WEIGHT, BROAD_WEIGHT] / points, points)
        return cls(torch.tensor(np.stack(shares)).float(), torch.tensor(weights).float(), seen)

    def predict(self, bags: Sequence[np.ndarray]) -> Prediction:
        probabilities, attention = [], []
        for bag in bags:
            tiles = tile_likelihoods(bag, self.prior)
            probabilities.append(self.log_evidence(tiles.exp()).double().softmax(dim=0).numpy())
            # Attention is each tile's likelihood under the winning class's own tissue.
            attention.append(tiles[:, int(probabilities[-1].argmax())].softmax(dim=0).numpy())
        return Prediction(np.stack(probabilities), attention)

    def log_evidence(self, likelihoods: Tensor) -> Tensor:
        """log P(bag | class), from each tile's likelihood under each tissue (tile, tissue)."""
        shares = self.shares.flatten(0, 1).T
        totals = [(part @ shares).add_(_FLOOR).log_().sum(dim=0) for part in likelihoods.split(CHUNK)]
        tempered = torch.stack(totals).sum(dim=0) * min(1, INDEPENDENT_TILES / len(likelihoods))
        return (tempered.view(self.shares.shape[:2]) + self.weights.log()).logsumexp(dim=1)
