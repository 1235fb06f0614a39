"""One vector for a whole bag, so that a partial-label learner can take it."""

from collections.abc import Callable

import numpy as np


def mean_embedding(bag: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The average instance (dim,), and each instance's share in it (instances,)."""
    return bag.mean(axis=0, dtype=np.float64), np.full(len(bag), 1 / len(bag))


def maxmin_embedding(bag: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's maximum and then its minimum (2 dim,), and each instance's share in them."""
    extremes = np.stack([bag.max(axis=0), bag.min(axis=0)])
    supplied = (bag == extremes[0]).sum(axis=1) + (bag == extremes[1]).sum(axis=1)
    return extremes.ravel().astype(np.float64), supplied / supplied.sum()


EMBEDDINGS: dict[str, Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]] = {
    "mean": mean_embedding,
    "maxmin": maxmin_embedding,
}
