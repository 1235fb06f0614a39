"""A check, apart from the code that made the folds, that nothing crosses from training to test."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from histomark.cohort.cases import Cohort
from histomark.cohort.folds import Fold, Plan
from histomark.task.task import format_label


def audit_split(cohort: Cohort, plan: Plan, mean_features: np.ndarray | None = None) -> dict[str, Any]:
    """Each list names patients at fault, so a sound split has only empty ones."""
    patients = [case.patient for case in cohort.cases]

    def crossing(key: Callable[[int], Hashable], sides: list[tuple[np.ndarray, np.ndarray]]) -> list[str]:
        found: set[str] = set()
        for one, other in sides:
            seen = {key(row) for row in one}
            found |= {patients[row] for row in other if key(row) in seen}
        return sorted(found)

    outer = [(fitted_on(fold), fold.test) for fold in plan.folds]
    inner = [(member.train, member.val) for fold in plan.folds for member in fold.members]
    tested = Counter(patient for fold in plan.folds for patient in {patients[row] for row in fold.test})
    copies = [] if mean_features is None else crossing(lambda row: mean_features[row].tobytes(), outer)
    folds = {fold.name: _describe(cohort, fold) for fold in plan.folds}
    return {
        "kind": plan.kind,
        "sites_held_out": any(fold["test_sites"] for fold in folds.values())
        and not any(fold["test_sites_in_training"] for fold in folds.values()),
        "in_training_and_test": crossing(patients.__getitem__, outer),
        "in_training_and_validation": crossing(patients.__getitem__, inner),
        "tested_twice": sorted(patient for patient, times in tested.items() if times > 1),
        "copy_of_a_training_case": copies,
        "folds": folds,
    }


def fitted_on(fold: Fold) -> np.ndarray:
    parts = [part for member in fold.members for part in (member.train, member.val)]
    return np.unique(np.concatenate(parts)).astype(int)


def _describe(cohort: Cohort, fold: Fold) -> dict[str, Any]:
    rest, test = ([cohort.cases[row] for row in rows] for rows in (fitted_on(fold), fold.test))
    test_sites = {case.site for case in test if case.site}
    return {
        "fitted_on": len(rest),
        "validation": len({row for member in fold.members for row in member.val}),
        "test": len(test),
        "test_labels": dict(Counter(format_label(case.label) for case in test)),
        "test_sites": len(test_sites),
        "test_sites_in_training": len(test_sites & {case.site for case in rest}),
    }
