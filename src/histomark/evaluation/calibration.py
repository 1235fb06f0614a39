"""Probabilities that mean what they say, and label sets that hold the truth as often as promised.

A scale and a bias for each class correct the logits (Alexandari et al. 2020). Label sets are split
conformal (Sadinle et al. 2019), and over several folds cross-conformal (Vovk 2015).
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp, softmax

# Deviations of the priors that pull towards no correction. They keep folds on one scale.
_SOFTER, _SHARPER, _BIAS = 1.5, 0.5, 0.5
_ENOUGH_CASES = 30
_SMALLEST_PROBABILITY = 1e-12


@dataclass(frozen=True)
class Calibration:
    scale: float
    bias: tuple[float, ...]
    strangeness: tuple[float, ...]  # of each validation case's label, ascending
    ordinal: bool
    coverage: float

    @classmethod
    def fit(cls, raw: np.ndarray, labels: np.ndarray, ordinal: bool = False, coverage: float = 0.9) -> Self:
        """From a model's probabilities (m, C) for cases it never trained on, and their labels (m, C)."""
        used = _informative(labels)
        raw, labels = raw[used], labels[used]
        scale, bias = _fit_logits(_logits(raw), labels)
        fitted = cls(scale, tuple(bias.tolist()), (), ordinal, coverage)
        # A label that is a set counts at its worst class, which can only raise the coverage.
        worst = (strangeness(fitted.apply(raw), ordinal) * labels).max(axis=1)
        return replace(fitted, strangeness=tuple(np.sort(worst).tolist()))

    def apply(self, raw: np.ndarray) -> np.ndarray:
        return softmax(self.scale * _logits(raw) + self.bias, axis=1)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> Self:
        bias, strange = tuple(content["bias"]), tuple(content["strangeness"])
        return cls(content["scale"], bias, strange, content["ordinal"], content["coverage"])


def calibrate(
    calibrations: Sequence[Calibration], raw: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Probabilities and label sets (n, C), from each fold's calibration and its model's probabilities.

    A class is ruled out if few validation cases, over all the folds, had a label as strange.
    """
    ordinal, coverage = calibrations[0].ordinal, calibrations[0].coverage
    each = [calibration.apply(own) for calibration, own in zip(calibrations, raw, strict=True)]
    probabilities = np.mean(each, axis=0)
    cases = sum(len(calibration.strangeness) for calibration in calibrations)
    less_strange = sum(
        np.searchsorted(calibration.strangeness, strangeness(own, ordinal))
        for calibration, own in zip(calibrations, each, strict=True)
    )
    sets = np.asarray(less_strange < round(coverage * (cases + 1), 9))
    sets[np.arange(len(sets)), probabilities.argmax(axis=1)] = True
    return probabilities, _fill_dips(sets) if ordinal else sets


def strangeness(probabilities: np.ndarray, ordinal: bool) -> np.ndarray:
    """How odd each class (n, C) would be as the label. The likeliest scores 0, so no set is empty."""
    likely = _fill_dips(probabilities) if ordinal else probabilities
    return np.where(likely == likely.max(axis=1, keepdims=True), 0, -np.log(likely.clip(1e-300)))


def _fill_dips(values: np.ndarray) -> np.ndarray:
    """Raise each grade (n, C) to the lower of the peaks on its two sides, so that sets have no gaps."""
    from_below = np.maximum.accumulate(values, axis=1)
    from_above = np.maximum.accumulate(values[:, ::-1], axis=1)[:, ::-1]
    return np.minimum(from_below, from_above)


def _informative(labels: np.ndarray) -> np.ndarray:
    """One-class cases if they suffice: labs give sets more for some classes, which would bias the fit."""
    size = labels.sum(axis=1)
    one_class = size == 1
    names_every_class = np.array_equal(labels[one_class].any(axis=0), labels.any(axis=0))
    return one_class if one_class.sum() >= _ENOUGH_CASES and names_every_class else size > 0


def _logits(raw: np.ndarray) -> np.ndarray:
    return np.log(raw.astype(float).clip(_SMALLEST_PROBABILITY))


def _fit_logits(logits: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
    """The most probable scale and bias (C,), where a label's likelihood is the sum over its classes."""

    def cost_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = np.exp(point[0]) * logits
        log_probabilities = log_softmax(scaled + point[1:], axis=1)
        within_label = np.where(labels, log_probabilities, -np.inf)
        likelihood = logsumexp(within_label, axis=1, keepdims=True)
        error = np.exp(log_probabilities) - np.exp(within_label - likelihood)
        pull = point / np.r_[_SHARPER if point[0] > 0 else _SOFTER, [_BIAS] * logits.shape[1]] ** 2
        return pull @ point / 2 - likelihood.sum(), pull + np.r_[(error * scaled).sum(), error.sum(axis=0)]

    point = np.zeros(1 + logits.shape[1])
    if len(logits):
        point = minimize(cost_and_gradient, point, jac=True, method="L-BFGS-B").x
    return float(np.exp(point[0])), point[1:]
