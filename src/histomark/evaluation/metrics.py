"""Metrics of weighted cases.

Throughout, truth is int (n,), probabilities are (n, C), and weights (n, B) hold one resample a column.
Results end in the axis B, and are NaN where they are not defined.
"""

from collections.abc import Iterator

import numpy as np

from histomark.evaluation.bootstrap import defined_mean, estimate, ratio

CALIBRATION_BINS = 10


def ordered_pairs(
    scores: np.ndarray, positive: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The weight of (positive, negative) pairs that the scores order rightly, ties as half, and of all."""
    negatives = np.flatnonzero(~positive)
    negatives = negatives[np.argsort(scores[negatives])]
    below = np.zeros((len(negatives) + 1, weights.shape[1]))
    np.cumsum(weights[negatives], axis=0, out=below[1:])
    first = np.searchsorted(scores[negatives], scores[positive], "left")
    last = np.searchsorted(scores[negatives], scores[positive], "right")
    own = weights[positive]
    return np.einsum("nb,nb->b", own, below[first] + below[last]) / 2, own.sum(axis=0) * below[-1]


def auc(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return ratio(*ordered_pairs(scores, positive, weights))


def class_auc(truth: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each class against the rest: (C, B)."""
    return np.stack([auc(scores, truth == index, weights) for index, scores in enumerate(probabilities.T)])


def macro_auc(truth: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return defined_mean(class_auc(truth, probabilities, weights))


def group_rows(groups: np.ndarray) -> Iterator[np.ndarray]:
    return (np.flatnonzero(groups == group) for group in np.unique(groups))


def mean_auc(
    truth: np.ndarray, probabilities: np.ndarray, weights: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """The plain mean of the groups' macro AUCs."""
    each = [macro_auc(truth[rows], probabilities[rows], weights[rows]) for rows in group_rows(groups)]
    return defined_mean(np.reshape(each, (-1, weights.shape[1])))


def within_auc(
    truth: np.ndarray, probabilities: np.ndarray, weights: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Macro AUC over pairs of cases from one group only, weighted as in van Elteren's test (1960)."""
    pairs = np.zeros((probabilities.shape[1], 2, weights.shape[1]))
    for rows in group_rows(groups):
        for index in np.unique(truth[rows]):
            found = ordered_pairs(probabilities[rows, index], truth[rows] == index, weights[rows])
            pairs[index] += np.stack(found) / (len(rows) + 1)
    return defined_mean(ratio(pairs[:, 0], pairs[:, 1]))


def tally(bins: np.ndarray, count: int, weights: np.ndarray) -> np.ndarray:
    """The weight in each of `count` bins: (count, B)."""
    totals = np.zeros((count, weights.shape[1]))
    for index in np.unique(bins):
        totals[index] = weights[bins == index].sum(axis=0)
    return totals


def confusion(truth: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(true class, predicted class, B)."""
    classes = probabilities.shape[1]
    cells = truth * classes + probabilities.argmax(axis=1)
    return tally(cells, classes**2, weights).reshape(classes, classes, -1)


def quadratic_kappa(matrix: np.ndarray) -> np.ndarray:
    """Cohen's (1968) agreement of grades, from a confusion matrix (C, C, B)."""
    grades = np.arange(len(matrix))
    cost = (grades[:, None] - grades) ** 2
    observed = np.einsum("tp,tpb->b", cost, matrix) * matrix.sum(axis=(0, 1))
    by_chance = np.einsum("tp,tb,pb->b", cost, matrix.sum(axis=1), matrix.sum(axis=0))
    return 1 - ratio(observed, by_chance)


def confidence_bins(confidence: np.ndarray) -> np.ndarray:
    return np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)


def calibration_error(truth: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The gap between confidence and accuracy, averaged over bins of confidence (Guo et al. 2017)."""
    confidence = probabilities.max(axis=1)
    gap = (probabilities.argmax(axis=1) == truth) - confidence
    gaps = tally(confidence_bins(confidence), CALIBRATION_BINS, gap[:, None] * weights)
    return ratio(np.abs(gaps).sum(axis=0), weights.sum(axis=0))


def headline(
    truth: np.ndarray,
    probabilities: np.ndarray,
    weights: np.ndarray,
    ordinal: bool = False,
    ranking: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """Every summary metric. Macro and weighted AUC use `ranking` (n, C), if it is given."""
    classes = probabilities.shape[1]
    is_class = truth[:, None] == np.arange(classes)
    matrix = confusion(truth, probabilities, weights)
    right, support, called = np.einsum("ccb->cb", matrix), matrix.sum(axis=1), matrix.sum(axis=0)
    total = support.sum(axis=0)
    aucs = class_auc(truth, probabilities if ranking is None else ranking, weights)
    f1 = ratio(2 * right, support + called)
    found = {
        "macro_auc": defined_mean(aucs),
        "accuracy": ratio(right.sum(axis=0), total),
        "balanced_accuracy": defined_mean(ratio(right, support)),
        "macro_f1": defined_mean(f1),
        "micro_auc": auc(probabilities.ravel(), is_class.ravel(), weights.repeat(classes, axis=0)),
        "weighted_auc": ratio(np.nansum(aucs * support, axis=0), (np.isfinite(aucs) * support).sum(axis=0)),
        "weighted_f1": ratio(np.nansum(f1 * support, axis=0), total),
        "brier": ratio(((probabilities - is_class) ** 2).sum(axis=1) @ weights, total),
        "calibration_error": calibration_error(truth, probabilities, weights),
    }
    return found | {"quadratic_kappa": quadratic_kappa(matrix)} if ordinal else found


def score(truth: np.ndarray, probabilities: np.ndarray, ordinal: bool = False) -> dict[str, float | None]:
    """The summary metrics without intervals."""
    found = headline(truth, probabilities, np.ones((len(truth), 1)), ordinal)
    return {name: estimate(values)["value"] for name, values in found.items()}
