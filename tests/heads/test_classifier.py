from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from heads.toy_bags import DIM, toy_bags
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score

from histomark.errors import HistomarkError
from histomark.heads.classifier import BagClassifier
from histomark.heads.labels import encode_candidates
from histomark.heads.settings import HeadSettings

BAGS, CANDIDATES, LABELS = toy_bags(48, false_labels=1)
NAMES = np.array(["ash", "birch", "cedar"])
SETS = [set(NAMES[row].tolist()) for row in CANDIDATES]
QUICK = BagClassifier(epochs=20, width=16, batch_bags=8)


@pytest.fixture(scope="module")
def fitted():
    return clone(QUICK).fit(BAGS, SETS)


@pytest.mark.parametrize(
    "written",
    [
        ["a", {"a", "c"}, ("b",)],
        [["a"], ["c", "a"], ["b"]],
        pd.Series(["a", np.array(["a", "c"]), "b"], index=[7, 3, 5]),
        pd.DataFrame({"first": ["a", "a", "b"], "second": [None, "c", "b"]}),
        pd.DataFrame({"a": [1, 1, 0], "b": [0, 0, 1], "c": [0, 1, 0]}),
    ],
)
def test_ways_to_write_sets(written):
    classes, mask = encode_candidates(written)
    assert classes.tolist() == ["a", "b", "c"]
    assert mask.tolist() == [[True, False, False], [True, False, True], [False, True, False]]


@pytest.mark.parametrize(
    ("written", "classes", "mask"),
    [
        (np.array([[1.0, 0.0], [1.0, 1.0]]), [0, 1], [[1, 0], [1, 1]]),
        ([[0, 1], [1, 0]], [0, 1], [[0, 1], [1, 0]]),
        ([{0, 1}, {0, 1}], [0, 1], [[1, 1], [1, 1]]),
        ([[0, 1], [1]], [0, 1], [[1, 1], [0, 1]]),
        ([[0, 1], [1, 2]], [0, 1, 2], [[1, 1, 0], [0, 1, 1]]),
        (np.array([[1], [0]]), [0, 1], [[0, 1], [1, 0]]),
    ],
)
def test_numbers_as_matrices_and_as_labels(written, classes, mask):
    assert [part.tolist() for part in encode_candidates(written)] == [classes, mask]


def test_predicts_the_users_own_labels(fitted):
    bags, _, labels = toy_bags(30, seed=1)
    assert fitted.score(bags, NAMES[labels]) == np.mean(fitted.predict(bags) == NAMES[labels]) >= 0.9
    assert [len(weights) for weights in fitted.attention(bags)] == [len(bag) for bag in bags]
    assert fitted.predict_proba([]).shape == (0, 3)


def test_resolves_each_set_to_one_of_its_members(fitted):
    assert np.mean(fitted.resolve(BAGS, SETS) == NAMES[LABELS]) >= 0.9
    assert set(fitted.resolve(BAGS, ["birch"] * len(BAGS))) == {"birch"}


@pytest.mark.parametrize("candidates", [LABELS, CANDIDATES, SETS], ids=["labels", "matrix", "sets"])
def test_cross_validation(candidates):
    assert cross_val_score(QUICK, BAGS, candidates, cv=2, error_score="raise").min() >= 0.8


def test_scikit_learn_searches_over_neural_and_other_heads():
    search = GridSearchCV(QUICK, {"head": ["abmil", "mean-pl-aggd"]}, cv=2, error_score="raise")
    assert search.fit(BAGS, LABELS).cv_results_["mean_test_score"].min() > 0.7
    assert cross_val_predict(QUICK, BAGS, NAMES[LABELS], cv=2, method="predict_proba").shape == (48, 3)


def test_every_setting_is_a_parameter():
    assert {field.name for field in fields(HeadSettings)} <= set(QUICK.get_params())


def test_validation_bags_turn_on_early_stopping():
    classifier = clone(QUICK).fit(BAGS[:36], SETS[:36], validation=(BAGS[36:], SETS[36:]))
    assert "validation_loss" in classifier.model_.history[-1]


@pytest.mark.parametrize("head", ["demipl", "mean-proden"])
@pytest.mark.parametrize(
    ("bag", "label", "message"),
    [
        (np.empty((0, DIM)), "a", "Bag 2 is empty"),
        (np.full((2, DIM), np.nan), "a", "Bag 2 holds NaN"),
        (np.full((2, DIM), 1e300), "a", "Bag 2 holds NaN or infinity"),
        (np.ones((2, DIM + 1)), "a", "Bag 2 has 9 features an instance, where 8"),
        (np.ones(DIM), "a", r"Bag 2 has shape \(8,\)"),
        ([[1, 2], [3]], "a", "Bag 2 is not a table"),
        (BAGS[2], set(), "Bag 2 has no candidate"),
        (BAGS[2], None, "Bag 2 has no candidate"),
        (BAGS[2], 3, "mix text and numbers"),
    ],
)
def test_errors_name_the_bag(head, bag, label, message):
    with pytest.raises(HistomarkError, match=message):
        BagClassifier(head).fit([*BAGS[:2], bag], ["a", "b", label])


@pytest.mark.parametrize(
    ("bags", "labels", "message"),
    [
        ([], [], "no bags"),
        (BAGS[:3], [0, 1], "3 bags but 2 labels"),
        (BAGS[:2], [1, 1], "only one class"),
        (BAGS[:2], None, "labels are None"),
        (iter(BAGS), LABELS, "must be a list"),
    ],
)
def test_unusable_training_sets(bags, labels, message):
    with pytest.raises(HistomarkError, match=message):
        clone(QUICK).fit(bags, labels)


def test_prediction_checks_its_input(fitted):
    with pytest.raises(HistomarkError, match="Bag 1 has 2 features"):
        fitted.predict([BAGS[0], np.ones((3, 2))])
    with pytest.raises(NotFittedError):
        QUICK.predict(BAGS)
