"""Kernel ridge regression on one vector a case: hard to overfit, for when no tile says much."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import solve

SHARPNESS, RIDGE = 4.0, 3.0
SET_WEIGHT = 1 / 3  # a label that is a set is a noisier target
MOST_LANDMARKS = 2000  # keeps time and memory linear in the cohort


def kernel(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Between standardised rows: a Gaussian of their angle, plus a linear part."""
    products = first.astype(float) @ second.T
    lengths = np.outer(np.linalg.norm(first, axis=1), np.linalg.norm(second, axis=1)).clip(1e-12)
    return np.exp(SHARPNESS * (products / lengths - 1)) + products / first.shape[1]


@dataclass(frozen=True, eq=False)
class KernelModel:
    centre: np.ndarray  # (dim,)
    spread: np.ndarray  # (dim,)
    landmarks: np.ndarray  # (landmark, dim): standardised training rows
    weights: np.ndarray  # (landmark, class)
    log_shares: np.ndarray  # (class,)

    @classmethod
    def fit(cls, inputs: np.ndarray, labels: np.ndarray) -> Self:
        """From inputs (m, dim) and labels, bool (m, class). A set is divided by its classes' frequency."""
        centre, spread = inputs.mean(axis=0), inputs.std(axis=0)
        spread = spread.clip(max(0.1 * float(np.median(spread)), 1e-12))
        rows = (inputs - centre) / spread
        is_single = labels.sum(axis=1) == 1
        counts = labels[is_single].sum(axis=0) + 0.5
        targets = labels * counts / (labels @ counts)[:, None]
        # Relative to the class's share, which makes small outputs log-odds for rare classes too.
        targets = (targets - targets.mean(axis=0)) / targets.mean(axis=0).clip(1e-6)
        noise = RIDGE / np.where(is_single, 1, SET_WEIGHT)

        landmarks = rows[:: -(-len(rows) // MOST_LANDMARKS)]
        gram = kernel(landmarks, landmarks)
        if len(landmarks) == len(rows):
            weights = solve(gram + np.diag(noise), targets, assume_a="pos")
        else:
            across = kernel(landmarks, rows)
            normal = across / noise @ across.T + gram + 1e-6 * np.eye(len(gram))
            weights = solve(normal, across / noise @ targets, assume_a="sym")
        return cls(centre, spread, landmarks.astype(np.float32), weights, np.log(counts / counts.sum()))

    def scores(self, inputs: np.ndarray) -> np.ndarray:
        """Logits (n, class)."""
        return self.log_shares + kernel((inputs - self.centre) / self.spread, self.landmarks) @ self.weights
