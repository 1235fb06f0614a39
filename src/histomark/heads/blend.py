"""How far to trust a head beside the model of mean features, judged on cases that trained neither."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp, softmax

_DEVIATION = 2.0  # of the Gaussian prior on each weight and bias, for scores scaled to a deviation of 1


@dataclass(frozen=True)
class Blend:
    weights: tuple[float, ...]  # of the head, and of the mean features
    bias: tuple[float, ...]  # (class,)

    @classmethod
    def fit(cls, scores: np.ndarray, labels: np.ndarray) -> Self:
        """Stacking (Wolpert 1992) of the two models' logits (2, case, class), given labels (case, class).

        Fitted weights are noisy, so one model stands alone, as it is, unless the other earns its weight by
        Schwarz's criterion. Where neither is clearly better, that one is the model of mean features on a
        weak signal, and on a strong one the head, whose maps then explain the calls.
        """
        _, cases, classes = scores.shape
        price, no_bias = np.log(cases) / 2, (0.0,) * classes

        def likelihood(models: np.ndarray) -> float:
            return _likelihood(cls._stacked(models, labels).logits(models), labels)[0]

        stacked = cls._stacked(scores, labels)
        both, means = _likelihood(stacked.logits(scores), labels)[0], likelihood(scores[1:])
        # The prior on the weights holds back a head that is sure and right.
        head = max(likelihood(scores[:1]), _likelihood(scores[0], labels)[0])
        is_strong = head > likelihood(np.zeros_like(scores[:1])) / 2  # McFadden's R2 is over a half
        if not is_strong and max(both, head) - means <= price:
            return cls((0.0, 1.0), no_bias)
        return stacked if both - head > price else cls((1.0, 0.0), no_bias)

    @classmethod
    def _stacked(cls, scores: np.ndarray, labels: np.ndarray) -> Self:
        models, _, classes = scores.shape
        scores = scores - scores.mean(axis=2, keepdims=True)
        centres, scales = scores.mean(axis=1), scores.std(axis=1).mean(axis=1).clip(1e-9)
        standard = (scores - centres[:, None]) / scales[:, None, None]

        def cost_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
            likelihood, error = _likelihood(
                np.tensordot(point[:models], standard, 1) + point[models:], labels
            )
            gradient = np.r_[(standard * error).sum(axis=(1, 2)), error.sum(axis=0)]
            return point @ point / _DEVIATION**2 / 2 - likelihood, point / _DEVIATION**2 + gradient

        bounds = [(0, None)] * models + [(None, None)] * classes
        point = minimize(cost_and_gradient, np.zeros(len(bounds)), jac=True, bounds=bounds).x
        weights = point[:models] / scales
        return cls(tuple(weights.tolist()), tuple((point[models:] - weights @ centres).tolist()))

    @property
    def uses_head(self) -> bool:
        return self.weights[0] > 0

    def logits(self, scores: np.ndarray) -> np.ndarray:
        return np.tensordot(self.weights, scores, 1) + self.bias

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return softmax(self.logits(scores), axis=1)


def _likelihood(logits: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
    """The log-likelihood of labels that may be sets, and its negated gradient (case, class)."""
    log_probabilities = log_softmax(logits, axis=1)
    within = np.where(labels, log_probabilities, -np.inf)
    each = logsumexp(within, axis=1, keepdims=True)
    return float(each.sum()), np.exp(log_probabilities) - np.exp(within - each)
