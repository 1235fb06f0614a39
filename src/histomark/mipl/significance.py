"""Accuracy over splits, and paired tests between heads."""

from itertools import combinations
from typing import Any

import numpy as np
from scipy import stats

LEVEL = 0.05


def summarise(accuracies: np.ndarray, test_bags: int) -> dict[str, float]:
    """The mean, its 95% interval, and the population deviation that the papers print.

    The interval spans both Wilson's for so many distinct test bags and Student's over the splits: the first
    alone would miss unsteady training, and the second alone would shrink to nothing as splits reuse the bags.
    """
    mean, z = float(accuracies.mean()), stats.norm.isf(LEVEL / 2)
    centre = (test_bags * mean + z**2 / 2) / (test_bags + z**2)
    reach = z * np.sqrt(test_bags * mean * (1 - mean) + z**2 / 4) / (test_bags + z**2)
    spread = stats.t.isf(LEVEL / 2, len(accuracies) - 1) * stats.sem(accuracies) if len(accuracies) > 1 else 0
    return {
        "value": mean,
        "low": float(max(min(centre - reach, mean - spread), 0)),
        "high": float(min(max(centre + reach, mean + spread), 1)),
        "std": float(accuracies.std()),
    }


def paired_test(first: np.ndarray, second: np.ndarray, test_to_train: float) -> dict[str, float | None]:
    """The papers' paired t-test, and its correction for splits that overlap (Nadeau and Bengio 2003).

    With one split, or the same difference in all, there is no test.
    """
    differences = first - second
    found: dict[str, float | None] = {"difference": float(differences.mean()), "p": None, "p_corrected": None}
    if np.ptp(differences) > 1e-12:
        for name, overlap in (("p", 0), ("p_corrected", test_to_train)):
            error = np.sqrt(differences.var(ddof=1) * (1 / len(differences) + overlap))
            found[name] = float(2 * stats.t.sf(abs(differences.mean()) / error, len(differences) - 1))
    return found


def paired_tests(accuracies: dict[str, np.ndarray], test_to_train: float) -> list[dict[str, Any]]:
    return [
        {
            "first": first,
            "second": second,
            **paired_test(accuracies[first], accuracies[second], test_to_train),
        }
        for first, second in combinations(accuracies, 2)
    ]
