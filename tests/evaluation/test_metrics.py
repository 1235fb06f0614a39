import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics as reference

from histomark.evaluation import bootstrap, metrics
from histomark.evaluation.bootstrap import Bootstrap, estimate


def tied_predictions(count=90, classes=4):
    rng = np.random.default_rng(0)
    truth = rng.integers(classes, size=count)
    logits = np.rint(np.eye(classes)[truth] + rng.normal(size=(count, classes)))
    return truth, softmax(logits, axis=1)


def test_weighted_metrics_equal_scikit_learns_on_repeated_cases():
    truth, probabilities = tied_predictions()
    times = np.random.default_rng(1).integers(3, size=len(truth))
    found = metrics.headline(truth, probabilities, times[:, None].astype(float), ordinal=True)
    truth, probabilities = truth.repeat(times), probabilities.repeat(times, axis=0)
    called = probabilities.argmax(axis=1)
    expected = {
        "accuracy": reference.accuracy_score(truth, called),
        "balanced_accuracy": reference.balanced_accuracy_score(truth, called),
        "quadratic_kappa": reference.cohen_kappa_score(truth, called, weights="quadratic"),
        "brier": np.mean(np.sum((probabilities - np.eye(4)[truth]) ** 2, axis=1)),
    }
    for average in ("macro", "micro", "weighted"):
        expected[f"{average}_auc"] = reference.roc_auc_score(np.eye(4)[truth], probabilities, average=average)
    for average in ("macro", "weighted"):
        expected[f"{average}_f1"] = reference.f1_score(truth, called, average=average)
    assert {name: found[name][0] for name in expected} == pytest.approx(expected)


def test_calibration_error_by_hand():
    probabilities = np.array([[0.95, 0.05], [0.95, 0.05], [0.35, 0.65], [0.35, 0.65]])
    found = metrics.score(np.array([0, 1, 1, 1]), probabilities)
    assert found["calibration_error"] == pytest.approx((0.45 + 0.35) / 2)


def test_what_is_undefined_is_none_and_an_absent_class_is_left_out():
    probabilities = np.array([[0.6, 0.3, 0.1], [0.2, 0.7, 0.1]])
    assert metrics.score(np.array([0, 1]), probabilities)["macro_auc"] == 1
    one_class = metrics.score(np.array([0, 0]), probabilities)
    assert (one_class["macro_auc"], one_class["accuracy"]) == (None, 0.5)
    assert set(metrics.score(np.zeros(0, int), np.zeros((0, 3))).values()) == {None}


def test_auc_within_groups_ignores_what_only_separates_groups():
    truth, groups = np.array([0, 0, 0, 1, 0, 1, 1, 1]), np.repeat([0, 1], 4)
    probabilities, weights = np.eye(2)[groups], np.ones((8, 1))
    assert metrics.macro_auc(truth, probabilities, weights) == 0.75
    assert metrics.within_auc(truth, probabilities, weights, groups) == 0.5


def test_an_interval_has_the_binomial_width_and_counts_patients_not_cases():
    hit = np.arange(200) < 100
    alone = Bootstrap([str(row) for row in range(200)]).proportion(hit)
    assert alone["high"] - alone["low"] == pytest.approx(2 * 1.96 * np.sqrt(0.25 / 200), rel=0.1)
    assert Bootstrap([str(row) for row in range(200)] * 4).proportion(np.tile(hit, 4)) == alone


def test_ten_out_of_ten_is_not_certainty():
    found = Bootstrap(list("abcdefghij")).proportion(np.ones(10, bool))
    assert found == pytest.approx({"value": 1, "low": 0.6915, "high": 1}, abs=1e-4)


def test_blocks_of_resamples_change_nothing(monkeypatch):
    truth, probabilities = tied_predictions()
    resampled = Bootstrap([str(row) for row in range(len(truth))])

    def interval():
        return estimate(resampled.draw(lambda w: metrics.headline(truth, probabilities, w))["macro_auc"])

    whole = interval()
    monkeypatch.setattr(bootstrap, "_BLOCK", 30_000)
    assert interval() == pytest.approx(whole)
