"""Whether predictions beat chance, judged so that cross-validation cannot mislead."""

from typing import Any

import numpy as np
from scipy.special import ndtr

from histomark.evaluation.bootstrap import TAIL, Bootstrap, estimate
from histomark.evaluation.metrics import group_rows, within_auc


def shuffled_deviation(truth: np.ndarray, probabilities: np.ndarray, groups: np.ndarray) -> float:
    """The exact deviation of `within_auc` when labels are shuffled inside groups (Hoeffding 1951)."""
    classes = probabilities.shape[1]
    rows = [group for group in group_rows(groups) if len(group) > 1]
    counts = [np.bincount(truth[group], minlength=classes) for group in rows]
    pairs = sum((count * (count.sum() - count) / (count.sum() + 1) for count in counts), np.zeros(classes))
    class_weight = np.divide(1, pairs * np.count_nonzero(pairs), out=np.zeros(classes), where=pairs > 0)
    variance = 0.0
    for group, count in zip(rows, counts, strict=True):
        size = len(group)
        ranks = np.stack([_centred_ranks(scores) for scores in probabilities[group].T], axis=1)
        gain = ranks * class_weight / (size + 1)  # what a case adds to the AUC if it gets each label
        variance += (((gain - gain @ count[:, None] / size) ** 2) @ count).sum() / (size - 1)
    return float(np.sqrt(variance))


def _centred_ranks(scores: np.ndarray) -> np.ndarray:
    ordered = np.sort(scores)
    return (ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right") - len(scores)) / 2


def against_chance(
    truth: np.ndarray,
    probabilities: np.ndarray,
    groups: np.ndarray,
    bootstrap: Bootstrap,
    cross_validated: bool,
) -> dict[str, Any]:
    """A one-sided test of macro AUC inside groups, which is 0.5 by chance whatever their class shares."""
    draws = bootstrap.draw(lambda weights: {"auc": within_auc(truth, probabilities, weights, groups)})["auc"]
    if not np.isfinite(draws[0]):
        return {"macro_auc": estimate(draws), "p_value": None, "better_than_chance": None}
    # Shuffling takes cases to be independent; resampling knows that a patient may give several.
    deviation = max(shuffled_deviation(truth, probabilities, groups), float(np.nanstd(draws)), 1e-9)
    if cross_validated:
        # A chance likeness of two cases counts twice, once with each held out, which doubles the variance.
        deviation *= np.sqrt(2)
    p_value = float(ndtr((0.5 - draws[0]) / deviation))
    return {"macro_auc": estimate(draws), "p_value": p_value, "better_than_chance": p_value < TAIL}
