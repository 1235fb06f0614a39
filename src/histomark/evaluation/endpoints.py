"""Yes-or-no questions that group classes, and the molecular tests that answering them would save."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from histomark.evaluation.bootstrap import Bootstrap, estimate, ratio
from histomark.evaluation.metrics import auc
from histomark.evaluation.predictions import Predictions

SENSITIVITIES = (0.99, 0.95, 0.9)


@dataclass(frozen=True, eq=False)
class Question:
    """The cases whose label, a set or not, answers it."""

    classes: tuple[str, ...]  # those that mean yes
    patients: list[str]
    scores: np.ndarray  # (n,), the probability of yes
    positive: np.ndarray  # bool (n,)


def questions(predictions: Predictions) -> dict[str, Question]:
    """The task's endpoints; if it has none, each class against the rest."""
    task = predictions.task
    endpoints = task.endpoints or {name: (name,) for name in task.classes}
    found = {}
    for name, classes in endpoints.items():
        means_yes = task.mask([classes])[0]
        yes, no = (predictions.labels @ side for side in (means_yes, ~means_yes))
        rows = np.flatnonzero((yes != no) & predictions.unseen)
        patients = [predictions.cases[row].patient for row in rows]
        scores = predictions.probabilities[rows][:, means_yes].sum(axis=1)
        found[name] = Question(tuple(classes), patients, scores, yes[rows])
    return found


def diagnostic_rates(called: np.ndarray, positive: np.ndarray, bootstrap: Bootstrap) -> dict[str, Any]:
    return {
        "sensitivity": bootstrap.proportion(called, positive),
        "specificity": bootstrap.proportion(~called, ~positive),
        "ppv": bootstrap.proportion(positive, called),
        "npv": bootstrap.proportion(~positive, ~called),
    }


def triage_curve(question: Question, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sensitivity and share of tests saved (thresholds, B), when the lowest scores go untested.

    The first threshold tests everyone and the last no one. Equal scores are never parted.
    """
    order = np.argsort(question.scores)
    ends = np.flatnonzero(np.diff(question.scores[order], append=np.inf))
    start = np.zeros((1, weights.shape[1]))
    skipped = np.vstack([start, weights[order].cumsum(axis=0)[ends]])
    missed = np.vstack([start, (weights * question.positive[:, None])[order].cumsum(axis=0)[ends]])
    return 1 - ratio(missed, missed[-1]), ratio(skipped, skipped[-1])


def evaluate_question(question: Question) -> dict[str, Any]:
    def statistic(weights: np.ndarray) -> dict[str, np.ndarray]:
        sensitivity, saved = triage_curve(question, weights)
        undefined = 0 * sensitivity[0]
        return {"auc": auc(question.scores, question.positive, weights)} | {
            str(target): (saved * (sensitivity >= target - 1e-9)).max(axis=0) + undefined
            for target in SENSITIVITIES
        }

    bootstrap = Bootstrap(question.patients)
    found = {name: estimate(draws) for name, draws in bootstrap.draw(statistic).items()}
    return {
        "classes": list(question.classes),
        "cases": len(question.positive),
        "positives": int(question.positive.sum()),
        "auc": found.pop("auc"),
        **diagnostic_rates(question.scores > 0.5, question.positive, bootstrap),
        "tests_saved": found,
    }
