"""Kernel ridge regression on a case's mean features: hard to overfit, for when no tile says much."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import solve

SHARPNESS, LINEAR_SHARE, RIDGE = 4.0, 0.2, 1.0
MOST_LANDMARKS = 2000  # keeps time and memory linear in the cohort


def kernel(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Between standardised rows: a Gaussian of their angle, plus a linear part."""
    products = first @ second.T
    lengths = np.outer(*(np.linalg.norm(rows, axis=1) for rows in (first, second))).clip(1e-12)
    return np.exp(SHARPNESS * (products / lengths - 1)) + LINEAR_SHARE * products / first.shape[1]


@dataclass(frozen=True, eq=False)
class KernelModel:
    centre: np.ndarray  # (dim,)
    spread: np.ndarray  # (dim,)
    landmarks: np.ndarray  # (landmark, dim): standardised training rows
    weights: np.ndarray  # (landmark, class)

    @classmethod
    def fit(cls, inputs: np.ndarray, labels: np.ndarray) -> Self:
        """From inputs (m, dim) and labels, bool (m, class). A set is shared out by its classes' frequency."""
        centre, spread = inputs.mean(axis=0), inputs.std(axis=0)
        spread = spread.clip(max(0.1 * float(np.median(spread)), 1e-12))
        rows = (inputs - centre) / spread
        targets = labels * (labels[labels.sum(axis=1) == 1].sum(axis=0) + 0.5)
        targets = targets / targets.sum(axis=1, keepdims=True)
        shares = targets.mean(axis=0).clip(1e-6)
        # Relative to the class's share, so that the output is near a log-odds for rare classes too.
        targets = (targets - shares) / shares

        landmarks = rows[:: -(-len(rows) // MOST_LANDMARKS)].astype(np.float32)
        gram = kernel(landmarks.astype(float), landmarks.astype(float))
        if len(landmarks) == len(rows):
            return cls(
                centre, spread, landmarks, solve(gram + RIDGE * np.eye(len(gram)), targets, assume_a="pos")
            )
        across = kernel(rows, landmarks)
        normal = across.T @ across + RIDGE * gram + 1e-6 * np.eye(len(gram))
        return cls(centre, spread, landmarks, solve(normal, across.T @ targets, assume_a="sym"))

    def scores(self, inputs: np.ndarray) -> np.ndarray:
        """(n, class): above 0 where a class is likelier than its share."""
        return kernel((inputs - self.centre) / self.spread, self.landmarks) @ self.weights
