"""How much of a result is the hospital and not the tissue (Howard et al. 2021)."""

from typing import Any

import numpy as np

from histomark.evaluation.baselines import class_shares, on_common_priors, site_alone
from histomark.evaluation.bootstrap import Bootstrap, estimate
from histomark.evaluation.chance import against_chance
from histomark.evaluation.metrics import macro_auc

_FOLDS = 5
_KEPT = 0.8  # a model that keeps this much of its lead over chance inside sites does not lean on them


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
    overall: dict[str, Any], within_sites: dict[str, Any], lead_over_site: dict[str, Any]
) -> bool:
    """Whether a model that beats chance, where the site does too, has shown nothing that the site lacks."""
    whole, inside = overall["macro_auc"]["value"], within_sites["macro_auc"]["value"]
    if inside is not None and inside - 0.5 >= _KEPT * (whole - 0.5):
        return False
    return not (within_sites["better_than_chance"] and lead_over_site["low"] > 0)
