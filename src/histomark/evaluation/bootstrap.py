"""Percentile intervals from resampling patients (Efron and Tibshirani 1993).

A resample is a column of case weights, so a statistic is computed for all resamples at once.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TypedDict

import numpy as np

RESAMPLES = 1000
TAIL = 0.025
_BLOCK = 2_000_000  # weights handed to a statistic at a time, which bounds its memory


class Estimate(TypedDict):
    """A value and its 95% interval; None where it is not defined."""

    value: float | None
    low: float | None
    high: float | None


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """NaN, without a warning, where the denominator is 0."""
    return numerator / np.where(denominator == 0, np.nan, denominator)


def defined_mean(values: np.ndarray) -> np.ndarray:
    """The mean over the first axis of what is not NaN."""
    return ratio(np.nansum(values, axis=0), np.isfinite(values).sum(axis=0))


def estimate(draws: np.ndarray) -> Estimate:
    """From a statistic of the cohort itself, followed by that of each resample."""
    value, resampled = float(draws[0]), draws[1:][np.isfinite(draws[1:])]
    if not np.isfinite(value):
        return Estimate(value=None, low=None, high=None)
    if not len(resampled):
        return Estimate(value=value, low=None, high=None)
    low, high = np.quantile(resampled, [TAIL, 1 - TAIL])
    # Resampling inflates an error such as calibration's, which could leave the value outside.
    return Estimate(value=value, low=min(float(low), value), high=max(float(high), value))


class Bootstrap:
    """Resamples of the same cases, so that differences between statistics are paired."""

    def __init__(self, patients: Sequence[str], resamples: int = RESAMPLES) -> None:
        names, self._patient = np.unique(np.array(patients, dtype=str), return_inverse=True)
        rng = np.random.default_rng(0)
        count = len(names)
        self._times = np.ones((count, 1 + resamples), np.uint8)
        for column in range(1, 1 + resamples if count else 0):
            self._times[:, column] = np.bincount(rng.integers(count, size=count), minlength=count)

    def draw(self, statistic: Callable[[np.ndarray], Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
        """Apply a function of weights (n, B) whose results end in an axis B. Column 0 is the cohort."""
        width = max(1, _BLOCK // max(1, len(self._patient)))
        blocks = [
            statistic(self._times[self._patient, start : start + width].astype(float))
            for start in range(0, self._times.shape[1], width)
        ]
        return {name: np.concatenate([block[name] for block in blocks], axis=-1) for name in blocks[0]}

    def proportion(self, hit: np.ndarray, among: np.ndarray | None = None) -> Estimate:
        """The share of the cases `among` that are a `hit`; both are bool (n,)."""
        among = np.ones_like(hit) if among is None else among
        hits, cases = (np.bincount(self._patient, mask, len(self._times)) for mask in (hit & among, among))
        times = self._times[cases > 0]
        found = estimate(ratio(hits[cases > 0] @ times, cases[cases > 0] @ times))
        # Ten out of ten resamples to no interval at all, so the exact binomial bound stands in.
        if found["value"] == 1:
            found["low"] = TAIL ** (1 / len(times))
        if found["value"] == 0:
            found["high"] = 1 - TAIL ** (1 / len(times))
        return found
