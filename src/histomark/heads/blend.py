"""How far to trust each of several models, judged on cases that none of them was trained on."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp, softmax

# Deviations of the Gaussian priors, for scores scaled to a deviation of 1.
_WEIGHT, _BIAS = 2.0, 2.0
# Never quite 0: a model that tells the cases apart a little must not be flattened into ties.
_LEAST_WEIGHT = 0.01


@dataclass(frozen=True)
class Blend:
    weights: tuple[float, ...]  # (model,)
    bias: tuple[float, ...]  # (class,)

    @classmethod
    def fit(cls, scores: np.ndarray, labels: np.ndarray) -> Self:
        """Stacking (Wolpert 1992) of scores (model, case, class), given labels, bool (case, class)."""
        models, _, classes = scores.shape
        scores = scores - scores.mean(axis=2, keepdims=True)
        centres, scales = scores.mean(axis=1), scores.std(axis=1).mean(axis=1).clip(1e-9)
        standard = (scores - centres[:, None]) / scales[:, None, None]
        precision = np.r_[[_WEIGHT] * models, [_BIAS] * classes] ** -2.0

        def cost_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
            log_probabilities = log_softmax(
                np.tensordot(point[:models], standard, 1) + point[models:], axis=1
            )
            within = np.where(labels, log_probabilities, -np.inf)
            likelihood = logsumexp(within, axis=1, keepdims=True)
            error = np.exp(log_probabilities) - np.exp(within - likelihood)
            gradient = np.r_[(standard * error).sum(axis=(1, 2)), error.sum(axis=0)]
            return precision @ point**2 / 2 - likelihood.sum(), precision * point + gradient

        bounds = [(_LEAST_WEIGHT, None)] * models + [(None, None)] * classes
        start = np.r_[np.full(models, _LEAST_WEIGHT), np.zeros(classes)]
        point = minimize(cost_and_gradient, start, jac=True, bounds=bounds, method="L-BFGS-B").x
        weights = point[:models] / scales
        return cls(tuple(weights.tolist()), tuple((point[models:] - weights @ centres).tolist()))

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return softmax(np.tensordot(self.weights, scores, 1) + self.bias, axis=1)
