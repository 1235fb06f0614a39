"""Every figure of metrics.json, from predictions and what they are compared with."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from histomark.evaluation import metrics
from histomark.evaluation.baselines import on_common_priors, site_names
from histomark.evaluation.bootstrap import Bootstrap, Estimate, estimate
from histomark.evaluation.chance import against_chance
from histomark.evaluation.endpoints import diagnostic_rates, evaluate_question, questions
from histomark.evaluation.predictions import Predictions
from histomark.evaluation.sites import explained_by_site, site_strength

Draws = Mapping[str, np.ndarray]


class Scorer:
    """The scored cases of some predictions, resampled once so that every difference is paired."""

    def __init__(self, predictions: Predictions) -> None:
        self.predictions = predictions
        self.rows, self.truth = predictions.scored, predictions.truth
        self.probabilities = predictions.probabilities[self.rows]
        cases = [predictions.cases[row] for row in self.rows]
        self.patients, self.sites = [case.patient for case in cases], site_names(cases)
        self.folds = np.array(predictions.folds or [""] * len(predictions.cases), dtype=str)[self.rows]
        self.cross_validated = len(set(predictions.folds)) > 1
        self.bootstrap = Bootstrap(self.patients)

    def draws(self, probabilities: np.ndarray, ranking: np.ndarray | None = None) -> Draws:
        """The summary metrics, in every resample, of probabilities for the scored cases."""

        def statistic(weights: np.ndarray) -> Draws:
            found = metrics.headline(
                self.truth, probabilities, weights, self.predictions.task.ordinal, ranking
            )
            if self.cross_validated:
                found["fold_mean_auc"] = metrics.mean_auc(self.truth, probabilities, weights, self.folds)
            return found

        return self.bootstrap.draw(statistic)

    @cached_property
    def own_draws(self) -> Draws:
        return self.draws(self.probabilities)

    def against_chance(self, probabilities: np.ndarray, groups: np.ndarray) -> dict[str, Any]:
        return against_chance(self.truth, probabilities, groups, self.bootstrap, self.cross_validated)

    def chance(self, probabilities: np.ndarray) -> dict[str, Any]:
        found = self.against_chance(probabilities, self.folds)
        if found["p_value"] is None:  # no fold holds two classes, as when each is one patient
            return self.against_chance(probabilities, np.zeros_like(self.truth))
        return found


def estimates(draws: Draws) -> dict[str, Estimate]:
    return {name: estimate(values) for name, values in draws.items()}


def differences(draws: Draws, reference: Draws) -> dict[str, Estimate]:
    return estimates({name: values - reference[name] for name, values in draws.items()})


def evaluate(predictions: Predictions, baselines: Mapping[str, np.ndarray] | None = None) -> dict[str, Any]:
    """docs/outputs.md lists the keys. Each baseline is probabilities in the predictions' own rows."""
    scorer = Scorer(predictions)
    counts = {"cases": len(scorer.rows), "patients": len(set(scorer.patients))}
    endpoints = {name: evaluate_question(asked) for name, asked in questions(predictions).items()}
    if not len(scorer.rows):
        return counts | estimates(scorer.own_draws) | {"by_endpoint": endpoints, "by_fold": {}, "by_site": {}}
    found: dict[str, Any] = {
        **estimates(scorer.own_draws),
        "accuracy": scorer.bootstrap.proportion(scorer.probabilities.argmax(axis=1) == scorer.truth),
        **_label_sets(scorer),
        **counts,
        "chance": scorer.chance(scorer.probabilities),
        "confusion": metrics.confusion(scorer.truth, scorer.probabilities, np.ones((len(scorer.rows), 1)))
        .squeeze(2)
        .astype(int)
        .tolist(),
        "by_class": _by_class(scorer),
        "by_endpoint": endpoints,
        "by_fold": _by_group(scorer, scorer.folds),
        "by_site": _by_group(scorer, scorer.sites),
        "baselines": _baselines(
            scorer, {name: rows[scorer.rows] for name, rows in (baselines or {}).items()}
        ),
    }
    return found | {"site_effect": _site_effect(scorer, found) if len(found["by_site"]) > 1 else None}


def _covered(scorer: Scorer) -> np.ndarray:
    return scorer.predictions.label_sets[scorer.rows, scorer.truth]


def _label_sets(scorer: Scorer) -> dict[str, Any]:
    sizes = scorer.predictions.label_sets[scorer.rows].sum(axis=1)
    return {
        "coverage": scorer.bootstrap.proportion(_covered(scorer)),
        **estimates(
            scorer.bootstrap.draw(lambda weights: {"set_size": sizes @ weights / weights.sum(axis=0)})
        ),
    }


def _by_class(scorer: Scorer) -> dict[str, Any]:
    truth, bootstrap = scorer.truth, scorer.bootstrap
    aucs = bootstrap.draw(lambda weights: {"auc": metrics.class_auc(truth, scorer.probabilities, weights)})
    return {
        name: {
            "cases": int((truth == index).sum()),
            "auc": estimate(aucs["auc"][index]),
            **diagnostic_rates(scorer.probabilities.argmax(axis=1) == index, truth == index, bootstrap),
            "coverage": bootstrap.proportion(_covered(scorer), truth == index),
        }
        for index, name in enumerate(scorer.predictions.task.classes)
    }


def _by_group(scorer: Scorer, groups: np.ndarray) -> dict[str, Any]:
    right = scorer.probabilities.argmax(axis=1) == scorer.truth
    members = {name: groups == name for name in dict.fromkeys(groups.tolist()) if name}
    if not members:
        return {}
    aucs = scorer.bootstrap.draw(
        lambda weights: {
            name: metrics.macro_auc(scorer.truth[rows], scorer.probabilities[rows], weights[rows])
            for name, rows in members.items()
        }
    )
    return {
        name: {
            "cases": int(rows.sum()),
            "class_counts": np.bincount(scorer.truth[rows], minlength=scorer.probabilities.shape[1]).tolist(),
            "macro_auc": estimate(aucs[name]),
            "accuracy": scorer.bootstrap.proportion(right, rows),
        }
        for name, rows in sorted(members.items(), key=lambda item: (len(item[0]), item[0]))
    }


def _baselines(scorer: Scorer, baselines: Mapping[str, np.ndarray]) -> dict[str, Any]:
    priors = baselines.get("priors") if scorer.cross_validated else None
    found = {}
    for name, probabilities in baselines.items():
        draws = scorer.draws(
            probabilities, None if priors is None else on_common_priors(probabilities, priors)
        )
        found[name] = {**estimates(draws), "model_minus_baseline": differences(scorer.own_draws, draws)}
    return found


def _site_effect(scorer: Scorer, found: Mapping[str, Any]) -> dict[str, Any]:
    labels = scorer.predictions.labels[scorer.rows]
    effect = site_strength(scorer.sites, labels, scorer.patients, scorer.bootstrap)
    _, site_and_fold = np.unique(np.c_[scorer.sites, scorer.folds], axis=0, return_inverse=True)
    within = scorer.against_chance(scorer.probabilities, site_and_fold)
    baseline, explained = found["baselines"].get("site"), False
    # Where test sites never occur in training the baseline is blind to them, and so is the model.
    if baseline and (baseline["macro_auc"]["low"] or 0) > 0.5:
        effect["site_alone"] = baseline["macro_auc"]
        explained = effect["site_predicts_label"] and explained_by_site(found["chance"], within, baseline)
    return effect | {"within_sites": within, "explained_by_site": explained}
