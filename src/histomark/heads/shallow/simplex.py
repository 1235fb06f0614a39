"""Weights that sum to one: making them from scores, and minimising a quadratic over them."""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax


def uniform_weights(allowed: np.ndarray) -> np.ndarray:
    return allowed / allowed.sum(axis=1, keepdims=True)


def masked_softmax(scores: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Each row's softmax over its allowed entries. A row that allows nothing is all zero."""
    return softmax(np.where(allowed, scores, -1e30), axis=1) * allowed


def project_rows(rows: np.ndarray, allowed: np.ndarray | bool = True) -> np.ndarray:
    """The nearest rows of probabilities that are zero where not allowed (Duchi et al. 2008)."""
    rows = np.where(allowed, rows, -np.inf)
    descending = -np.sort(-rows, axis=1)
    shifts = (descending.cumsum(axis=1) - 1) / np.arange(1, rows.shape[1] + 1)
    return np.maximum(rows - shifts.max(axis=1, keepdims=True), 0)


def minimise_on_simplices(
    gradient: Callable[[np.ndarray], np.ndarray],
    start: np.ndarray,
    curvature: np.ndarray | float,
    steps: int,
    allowed: np.ndarray | bool = True,
) -> np.ndarray:
    """Accelerated projected gradient (Beck and Teboulle 2009); `curvature` bounds the Hessian from above."""
    current = ahead = start
    for step in range(steps):
        previous, current = current, project_rows(ahead - gradient(ahead) / curvature, allowed)
        ahead = current + step / (step + 3) * (current - previous)
    return current
