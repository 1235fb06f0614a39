import json

import numpy as np
import pytest
from scipy.special import softmax

from histomark.evaluation.calibration import Calibration, calibrate
from histomark.evaluation.metrics import score


def draw(rng, count, spread=1.0, classes=4):
    """True logits, and labels that follow them."""
    logits = spread * rng.normal(size=(count, classes))
    return logits, np.eye(classes, dtype=bool)[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)]


def test_overconfidence_and_a_bias_are_undone():
    logits, labels = draw(np.random.default_rng(0), 4000)
    raw = softmax(3 * logits + [1.5, 0, 0, 0], axis=1)
    fitted = Calibration.fit(raw[:2000], labels[:2000])
    assert fitted.scale == pytest.approx(1 / 3, rel=0.1)
    assert fitted.bias[0] - np.mean(fitted.bias[1:]) == pytest.approx(-0.5, abs=0.15)
    truth = labels[2000:].argmax(axis=1)
    assert score(truth, raw[2000:])["calibration_error"] > 0.2
    assert score(truth, fitted.apply(raw[2000:]))["calibration_error"] < 0.04


def test_ten_cases_that_are_all_right_hardly_sharpen():
    labels = np.eye(5, dtype=bool)[np.arange(10) % 5]
    assert 1 < Calibration.fit(softmax(4.0 * labels, axis=1), labels).scale < 1.5


@pytest.mark.parametrize("ordinal", [False, True])
@pytest.mark.parametrize("folds", [1, 4])
def test_sets_cover_as_promised_are_never_empty_and_grades_have_no_gaps(ordinal, folds):
    rng = np.random.default_rng(0)
    logits, labels = draw(rng, 3000, spread=2)
    validation = [draw(rng, 1000 // folds, spread=2) for _ in range(folds)]
    fitted = [Calibration.fit(softmax(own, axis=1), known, ordinal) for own, known in validation]
    probabilities, sets = calibrate(fitted, [softmax(logits, axis=1)] * folds)
    assert sets[labels].mean() == pytest.approx(0.9, abs=0.025)
    assert sets[np.arange(3000), probabilities.argmax(axis=1)].all()
    assert sets.sum(axis=1).mean() < 2.6
    runs = (np.diff(sets.astype(int), axis=1, prepend=0) == 1).sum(axis=1)
    assert (runs.max() == 1) == ordinal


@pytest.mark.parametrize(("cases", "size"), [(0, 3), (8, 3), (9, 1)])
def test_it_takes_nine_cases_to_rule_anything_out(cases, size):
    labels = np.eye(3, dtype=bool)[np.arange(cases) % 3]
    fitted = Calibration.fit(softmax(5.0 * labels, axis=1), labels)
    assert calibrate([fitted], [np.array([[1.0, 0, 0]])])[1].sum() == size


def test_set_labels_serve_only_when_one_class_cases_are_few():
    logits, labels = draw(np.random.default_rng(0), 100)
    labels[50:] |= [True, True, False, False]
    raw, one_class = softmax(logits, axis=1), labels.sum(axis=1) == 1
    assert Calibration.fit(raw, labels) == Calibration.fit(raw[one_class], labels[one_class])
    assert len(Calibration.fit(raw[40:], labels[40:]).strangeness) == 60


def test_it_survives_json():
    logits, labels = draw(np.random.default_rng(0), 20)
    fitted = Calibration.fit(softmax(logits, axis=1), labels, ordinal=True, coverage=0.8)
    assert Calibration.from_dict(json.loads(json.dumps(fitted.to_dict(), allow_nan=False))) == fitted
