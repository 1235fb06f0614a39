"""What can be predicted without the model: from class shares, the site, clinical columns, mean features."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from histomark.cohort.cases import Case, Cohort
from histomark.cohort.folds import Plan
from histomark.evaluation.audit import fitted_on
from histomark.evaluation.linear import LinearModel

# Rows to learn from and rows to predict give probabilities (predicted rows, C).
Baseline = Callable[[np.ndarray, np.ndarray], np.ndarray]

_PRIOR_CASES = 5  # a site's class shares are shrunk as if it had this many more, typical, cases
_MOST_CATEGORIES = 50


def class_shares(labels: np.ndarray) -> np.ndarray:
    """From one-class labels, bool (m, C). Half a case of each class keeps every share above 0."""
    counts = labels.sum(axis=0) + 0.5
    return counts / counts.sum()


def site_alone(sites: np.ndarray, labels: np.ndarray, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    """The class shares at each test case's site; at an unseen site, those of all training cases."""
    _, site = np.unique(sites, return_inverse=True)
    counts = np.tile(_PRIOR_CASES * class_shares(labels[train]), (site.max() + 1, 1))
    np.add.at(counts, site[train], labels[train])
    return (counts / counts.sum(axis=1, keepdims=True))[site[test]]


def site_names(cases: Sequence[Case]) -> np.ndarray:
    return np.array([case.site or "" for case in cases], dtype=str)


def encode_column(cells: pd.Series, train: np.ndarray) -> np.ndarray:
    """Numbers with the training median where missing, or else an indicator for each common value."""
    numbers = pd.to_numeric(cells.str.replace(",", "."), errors="coerce").to_numpy(float)
    known = np.isfinite(numbers)
    # A stray ">89" among ages does not make them categories.
    if known[train].sum() > 0.9 * (cells.iloc[train] != "").sum():
        return np.c_[np.where(known, numbers, np.median(numbers[train][known[train]])), ~known]
    words = cells.str.strip().str.casefold()
    common = words.iloc[train].value_counts().index[:_MOST_CATEGORIES]
    return words.to_numpy(str)[:, None] == common.to_numpy(str)


def fit_baselines(
    cohort: Cohort, plan: Plan, held_out: Sequence[Case], mean_features: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """Probabilities (held_out, C) of each baseline, fitted on every fold's one-class non-test cases."""
    cases = cohort.cases
    labels = cohort.task.mask([case.label for case in cases])
    sites = site_names(cases)
    clinical = pd.DataFrame([dict(case.covariates) for case in cases]).fillna("")

    def linear(inputs: np.ndarray, train: np.ndarray, test: np.ndarray, c: float) -> np.ndarray:
        return LinearModel.fit(inputs[train], labels[train], c).predict(inputs[test])

    def encoded(train: np.ndarray) -> np.ndarray:
        return np.hstack([encode_column(cells, train) for _, cells in clinical.items()])

    baselines: dict[str, Baseline] = {
        "priors": lambda train, test: np.tile(class_shares(labels[train]), (len(test), 1))
    }
    if len(set(sites) - {""}) > 1:
        baselines["site"] = lambda train, test: site_alone(sites, labels, train, test)
    if len(clinical.columns):
        baselines["clinical"] = lambda train, test: linear(encoded(train), train, test, c=1.0)
    if mean_features is not None:
        baselines["linear"] = lambda train, test: linear(mean_features, train, test, c=0.01)

    found = {name: np.full(labels.shape, 1 / labels.shape[1]) for name in baselines}
    for fold in plan.folds:
        rest = fitted_on(fold)
        rest = rest[labels[rest].sum(axis=1) == 1]
        for name, baseline in baselines.items() if len(rest) and len(fold.test) else ():
            found[name][fold.test] = baseline(rest, fold.test)
    row = {case.name: index for index, case in enumerate(cases)}
    return {name: everyone[[row[case.name] for case in held_out]] for name, everyone in found.items()}


def on_common_priors(probabilities: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Probabilities (n, C) with each case's fold's class shares (n, C) swapped for their mean.

    A fold rich in a class was trained on few of it. Pooled as they are, the shares alone score under 0.5.
    """
    shifted = probabilities / priors * priors.sum(axis=0)
    return (shifted / shifted.sum(axis=1, keepdims=True)).round(12)  # rounded, so that ties stay ties
