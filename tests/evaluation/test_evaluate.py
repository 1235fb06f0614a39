from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from report.studies import GRADES, make_cases, make_study, site_study

from histomark.evaluation.baselines import fit_baselines
from histomark.evaluation.bootstrap import Bootstrap
from histomark.evaluation.chance import against_chance, shuffled_deviation
from histomark.evaluation.endpoints import Question, evaluate_question
from histomark.evaluation.evaluate import evaluate
from histomark.evaluation.metrics import within_auc
from histomark.evaluation.predictions import Predictions


def test_the_deviation_by_chance_equals_that_of_every_shuffle():
    probabilities = np.random.default_rng(0).integers(4, size=(7, 3)).astype(float)
    groups = np.array([0, 0, 0, 0, 1, 1, 1])
    shuffles = [np.r_[a, b] for a in set(permutations([0, 0, 1, 2])) for b in set(permutations([0, 1, 1]))]
    aucs = [within_auc(truth, probabilities, np.ones((7, 1)), groups) for truth in shuffles]
    assert np.mean(aucs) == pytest.approx(0.5)
    assert shuffled_deviation(shuffles[0], probabilities, groups) == pytest.approx(np.std(aucs))


def test_cross_validation_on_noise_seldom_beats_chance_though_a_plain_test_is_fooled():
    rng = np.random.default_rng(0)
    truth, folds = np.arange(100) % 2, np.arange(100) // 10
    bootstrap, alarms = Bootstrap([str(row) for row in range(100)], resamples=20), []
    for _ in range(300):
        features = rng.normal(size=(100, 300))
        scores = (features @ features.T * (folds[:, None] != folds)) @ (2 * truth - 1)
        tests = [against_chance(truth, np.c_[-scores, scores], folds, bootstrap, cv) for cv in (True, False)]
        alarms.append([test["better_than_chance"] for test in tests])
    corrected, plain = np.mean(alarms, axis=0)
    assert corrected <= 0.03 < plain


@pytest.mark.parametrize(
    ("signal", "by", "explained"), [(0, "patient", True), (1, "patient", False), (0, "site", False)]
)
def test_a_model_that_only_knows_the_site_is_found_out(signal, by, explained):
    study = site_study(signal, by)
    found = evaluate(study.predictions, fit_baselines(study.cohort, study.plan, study.predictions.cases))
    effect = found["site_effect"]
    assert effect["site_predicts_label"]
    assert effect["site_alone"]["value"] == pytest.approx(0.75, abs=0.05)
    assert effect["explained_by_site"] == explained
    assert effect["within_sites"]["better_than_chance"] == bool(signal)


def test_sets_count_only_for_endpoints_they_answer_and_seen_patients_for_nothing():
    labels = [("low",), ("mid",), ("high",), ("mid", "high"), ("low", "mid"), (), ("low",)]
    cases = tuple(replace(case, label=label) for case, label in zip(make_cases([0] * 7), labels, strict=True))
    probabilities = np.eye(3)[[0, 1, 1, 2, 2, 0, 2]] * 0.7 + [0.09, 0.11, 0.1]
    predictions = Predictions(
        GRADES, cases, probabilities, probabilities > 0.5, in_training=frozenset({"P6"})
    )
    found = evaluate(predictions)
    assert (found["cases"], found["confusion"]) == (3, [[1, 0, 0], [0, 1, 0], [0, 1, 0]])
    assert found["coverage"]["value"] == pytest.approx(2 / 3)
    mid = {
        name: found["by_class"]["mid"][name]["value"] for name in ("sensitivity", "specificity", "ppv", "npv")
    }
    assert mid == {"sensitivity": 1, "specificity": 0.5, "ppv": 0.5, "npv": 1}
    assert found["by_class"]["high"]["ppv"]["value"] is None
    assert [found["by_endpoint"]["raised"][key] for key in ("cases", "positives")] == [4, 3]
    assert predictions.resolved == ["", "", "", "high", "mid", "", ""]


def test_triage_by_hand():
    # One of ten positives ties with ten negatives, above five negatives and below the other positives.
    scores = np.repeat([0.1, 0.2, 0.2, 0.9], [5, 10, 1, 9])
    question = Question(("high",), [str(row) for row in range(25)], scores, np.arange(25) >= 15)
    saved = {target: share["value"] for target, share in evaluate_question(question)["tests_saved"].items()}
    assert saved == pytest.approx({"0.99": 5 / 25, "0.95": 5 / 25, "0.9": 16 / 25})


def test_differences_are_paired():
    predictions = make_study(1).predictions
    found = evaluate(predictions, {"twin": predictions.probabilities})
    assert found["macro_auc"]["high"] - found["macro_auc"]["low"] > 0.1
    assert found["baselines"]["twin"]["model_minus_baseline"]["macro_auc"] == {
        "value": 0,
        "low": 0,
        "high": 0,
    }
    by_fold = [fold["macro_auc"]["value"] for fold in found["by_fold"].values()]
    assert found["fold_mean_auc"]["value"] == pytest.approx(np.mean(by_fold))
