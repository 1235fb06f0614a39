"""How much of a result is the hospital and not the tissue (Howard et al. 2021)."""

from typing import Any

import numpy as np

from histomark.evaluation.baselines import class_shares, on_common_priors, site_alone
from histomark.evaluation.bootstrap import Bootstrap, estimate
from histomark.evaluation.chance import against_chance
from histomark.evaluation.metrics import macro_auc

_FOLDS = 5
# Shares of a model's lead over chance: what the site must match, and what must be kept inside sites.
_MATCHED, _KEPT = 0.5, 0.8


def site_strength(
    sites: np.ndarray, labels: np.ndarray, patients: list[str], bootstrap: Bootstrap
) -> dict[str, Any]:
    """How well the site predicts one-class labels, bool (n, C), when its patients fall on both sides."""
    _, patient = np.unique(patients, return_inverse=True)
    folds = np.random.default_rng(0).permutation(patient.max() + 1)[patient] % _FOLDS
    probabilities, priors = np.zeros((2, *labels.shape))
    for fold in range(_FOLDS):
        train, test = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        probabilities[test] = site_alone(sites, labels, train, test)
        priors[test] = class_shares(labels[train])
    truth, ranking = labels.argmax(axis=1), on_common_priors(probabilities, priors)
    pooled = bootstrap.draw(lambda weights: {"auc": macro_auc(truth, ranking, weights)})["auc"]
    test_result = against_chance(truth, probabilities, folds, bootstrap, cross_validated=True)
    return {"site_alone": estimate(pooled), "site_predicts_label": bool(test_result["better_than_chance"])}


def explained_by_site(
    overall: dict[str, Any], within_sites: dict[str, Any], baseline: dict[str, Any]
) -> bool:
    """Whether a model that beats chance has shown little that the site baseline lacks."""
    if not overall["better_than_chance"]:
        return False
    model, inside, site = (
        (one["macro_auc"]["value"] or 0.5) - 0.5 for one in (overall, within_sites, baseline)
    )
    beats_site = baseline["model_minus_baseline"]["macro_auc"]["low"] > 0
    if beats_site and within_sites["better_than_chance"]:
        return False
    return bool(site >= _MATCHED * model and inside < _KEPT * model)
