"""Logistic regression on standardised inputs: the model to beat."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import softmax

_ABSENT = -30.0  # the logit of a class that training never saw


@dataclass(frozen=True, eq=False)
class LinearModel:
    """The standardisation is folded into the weights (D, C) and the bias (C,)."""

    weights: np.ndarray
    bias: np.ndarray

    @classmethod
    def fit(cls, inputs: np.ndarray, labels: np.ndarray, c: float = 0.01) -> Self:
        """Learn from the rows of inputs (m, D) whose label, bool (m, C), is one class."""
        from sklearn.linear_model import LogisticRegression  # slow to import, and prediction needs none

        one_class = labels.sum(axis=1) == 1
        inputs, truth = inputs[one_class].astype(float), labels[one_class].argmax(axis=1)
        present = np.unique(truth)
        weights, bias = np.zeros((inputs.shape[1], labels.shape[1])), np.full(labels.shape[1], _ABSENT)
        bias[present] = 0
        if len(present) > 1:
            centre, spread = inputs.mean(axis=0), inputs.std(axis=0)
            spread[np.ptp(inputs, axis=0) == 0] = 1
            fitted = LogisticRegression(C=c, max_iter=1000).fit((inputs - centre) / spread, truth)
            learnt = present[-len(fitted.coef_) :]  # with two classes, only the second has weights
            weights[:, learnt] = (fitted.coef_ / spread).T
            bias[learnt] = fitted.intercept_ - centre @ weights[:, learnt]
        return cls(weights, bias)

    def scores(self, inputs: np.ndarray) -> np.ndarray:
        """Logits (n, C)."""
        return inputs @ self.weights + self.bias

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """Probabilities (n, C)."""
        return softmax(self.scores(inputs), axis=1)

    def to_dict(self) -> dict[str, Any]:
        return {"weights": self.weights.tolist(), "bias": self.bias.tolist()}

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> Self:
        return cls(np.array(content["weights"], dtype=float), np.array(content["bias"], dtype=float))
