"""Slides unlike those that a model was trained on: another stain, scale or kind of image.

Training slides differ mostly along a few directions, the mix of their tissues. A foreign slide lies off
those, so the distance is Mahalanobis's under probabilistic PCA (Tipping and Bishop 1999).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from histomark.storage import fingerprint

DIRECTIONS = 16
FEWEST_PATIENTS = 10
_FOLDS = 10
_MOST_SLIDES = 2000  # more would only slow the fit
_QUANTILE, _MARGIN = 0.95, 1.25


@dataclass(frozen=True, eq=False)
class Novelty:
    centre: np.ndarray  # (S,)
    spread: np.ndarray  # (S,)
    directions: np.ndarray  # (k, S), orthonormal
    variances: np.ndarray  # (k + 1,): along each direction, then along any other
    limit: float | None = None  # None if there were too few patients to set one

    @classmethod
    def fit(cls, summaries: np.ndarray, patients: Sequence[str]) -> Self:
        """From the training slides' mean features (m, S). Patients left out of the fit set the limit."""
        # Hashes shuffle the patients, and in the same way whatever their order.
        _, patient = np.unique([fingerprint(name) for name in patients], return_inverse=True)
        kept = np.argsort(patient, kind="stable")[:_MOST_SLIDES]
        summaries, patient = np.asarray(summaries, dtype=float)[kept], patient[kept]
        fitted = cls._describe(summaries)
        if patient.max() + 1 < FEWEST_PATIENTS:
            return fitted
        left_out = [patient % _FOLDS == fold for fold in range(_FOLDS)]
        distances = [cls._describe(summaries[~rows])._distances(summaries[rows]) for rows in left_out]
        return replace(
            fitted, limit=max(_MARGIN * float(np.quantile(np.concatenate(distances), _QUANTILE)), 1)
        )

    @classmethod
    def _describe(cls, summaries: np.ndarray) -> Self:
        from sklearn.utils.extmath import randomized_svd  # slow to import, and prediction needs none

        count, size = summaries.shape
        centre, variance = summaries.mean(axis=0), summaries.var(axis=0)
        # A feature that hardly fires in training must not decide alone.
        spread = np.sqrt(variance + 0.1 * variance.mean() + 1e-12)
        standard = (summaries - centre) / spread
        rank = min(DIRECTIONS, count // 4, size // 2)
        _, lengths, directions = randomized_svd(standard, max(rank, 1), n_iter=3, random_state=0)
        explained = lengths[:rank] ** 2
        rest = ((standard**2).sum() - explained.sum()) / (size - rank)
        return cls(centre, spread, directions[:rank], (np.r_[explained, rest] / count).clip(1e-6))

    def _distances(self, summaries: np.ndarray) -> np.ndarray:
        standard = (summaries - self.centre) / self.spread
        along = (standard @ self.directions.T) ** 2
        off = ((standard**2).sum(axis=1) - along.sum(axis=1)).clip(0)
        return np.sqrt(np.c_[along, off] @ (1 / self.variances) / len(self.centre))

    def scores(self, summaries: np.ndarray) -> np.ndarray:
        """The distance of each summary (n, S), as a multiple of the limit."""
        return self._distances(np.asarray(summaries)) / (self.limit or np.inf)

    def flags(self, summaries: np.ndarray) -> np.ndarray:
        return self.scores(summaries) > 1

    def to_dict(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name).tolist() for name in ("centre", "spread", "variances")}
        return arrays | {"directions": self.directions.round(7).tolist(), "limit": self.limit}

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> Self:
        centre, spread, variances = (np.array(content[name]) for name in ("centre", "spread", "variances"))
        directions = np.reshape(content["directions"], (-1, len(centre)))
        return cls(centre, spread, directions, variances, content["limit"])
