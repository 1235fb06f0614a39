"""Linear partial-label learners, each with its own paper's optimiser.

PRODEN: Lv et al., ICML 2020. RC: Feng et al., NeurIPS 2020. LWS: Wen et al., ICML 2021.
Scores, label weights and candidates are all (batch, class).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from histomark.heads.shallow.simplex import masked_softmax, uniform_weights

BATCH = 256
MOMENTUM = 0.9


@dataclass(frozen=True, eq=False)
class LinearModel:
    weights: np.ndarray  # (dim, class)
    bias: np.ndarray  # (class,)

    def scores(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self.weights + self.bias

    def probabilities(self, vectors: np.ndarray) -> np.ndarray:
        return softmax(self.scores(vectors), axis=1)


def cross_entropy_slope(scores: np.ndarray, weights: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Gradient in the scores of -sum w log softmax(scores)."""
    return softmax(scores, axis=1) - weights


def leveraged_slope(scores: np.ndarray, weights: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Gradient of LWS's loss with beta = 1: w sigmoid(-score) on candidates, w sigmoid(score) elsewhere."""
    return np.where(candidates, -weights, weights) * expit(scores) * expit(-scores)


def two_sided_weights(scores: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """LWS's weights: the probabilities, made to sum to one inside the set and again outside it."""
    return masked_softmax(scores, candidates) + masked_softmax(scores, ~candidates)


@dataclass(frozen=True)
class Recipe:
    slope: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray] = cross_entropy_slope
    first_weights: Callable[[np.ndarray], np.ndarray] = uniform_weights
    next_weights: Callable[[np.ndarray, np.ndarray], np.ndarray] = masked_softmax
    reweights_after_step: bool = False
    rate: float = 1e-3
    halvings: int = 0  # of the rate, evenly spaced
    decay: float = 1e-5
    epochs: int = 500


RECIPES = {
    "proden": Recipe(),
    "rc": Recipe(reweights_after_step=True),
    "lws": Recipe(
        slope=leveraged_slope,
        first_weights=lambda candidates: np.full(candidates.shape, 1 / candidates.shape[1]),
        next_weights=two_sided_weights,
        reweights_after_step=True,
        rate=0.1,
        halvings=4,
        decay=1e-3,
        epochs=250,
    ),
}


def fit_linear(
    vectors: np.ndarray, candidates: np.ndarray, recipe: Recipe, epochs: int | None, rng: np.random.Generator
) -> LinearModel:
    """Stochastic gradient descent with momentum; a vector's label weights are renewed at each visit."""
    epochs = epochs or recipe.epochs
    inputs = np.column_stack([vectors, np.ones(len(vectors))])
    matrix = np.zeros((inputs.shape[1], candidates.shape[1]))
    velocity = np.zeros_like(matrix)
    weights = recipe.first_weights(candidates)
    for epoch in range(epochs):
        rate = recipe.rate / 2 ** (epoch * (recipe.halvings + 1) // epochs)
        for batch in np.array_split(rng.permutation(len(inputs)), -(-len(inputs) // BATCH)):
            rows, allowed = inputs[batch], candidates[batch]
            scores = rows @ matrix
            gradient = rows.T @ recipe.slope(scores, weights[batch], allowed) / len(batch)
            velocity = MOMENTUM * velocity + gradient + recipe.decay * matrix
            matrix -= rate * velocity
            weights[batch] = recipe.next_weights(
                rows @ matrix if recipe.reweights_after_step else scores, allowed
            )
    return LinearModel(matrix[:-1], matrix[-1])
