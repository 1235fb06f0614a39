import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from report.studies import make_study, site_study
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from histomark.evaluation.audit import audit_split
from histomark.evaluation.baselines import encode_column, fit_baselines
from histomark.evaluation.evaluate import evaluate
from histomark.evaluation.linear import LinearModel
from histomark.evaluation.metrics import score


@pytest.mark.parametrize("present", [[0, 2], [0, 1, 3]])
def test_the_linear_model_is_scikit_learns_on_the_one_class_rows(present):
    rng = np.random.default_rng(0)
    truth = rng.choice(present, 60)
    inputs = np.c_[5 + 9 * rng.normal(size=(60, 3)) + 4 * truth[:, None], np.full(60, 0.1)]
    labels = np.eye(4, dtype=bool)[truth]
    labels[50:] = True
    model = LinearModel.from_dict(json.loads(json.dumps(LinearModel.fit(inputs, labels).to_dict())))
    expected = make_pipeline(StandardScaler(), LogisticRegression(C=0.01)).fit(inputs[:50], truth[:50])
    assert model.predict(inputs)[:, present] == pytest.approx(expected.predict_proba(inputs), abs=1e-6)


def test_held_out_labels_reach_no_baseline():
    study = site_study(0, count=90)
    features, test = np.random.default_rng(0).normal(size=(90, 4)), study.plan.folds[0].test
    cases = [replace(case, covariates={"age": str(row)}) for row, case in enumerate(study.cohort.cases)]
    relabelled = [replace(case, label=("low",)) if row in test else case for row, case in enumerate(cases)]
    before, after = (
        fit_baselines(replace(study.cohort, cases=tuple(own)), study.plan, own, features)
        for own in (cases, relabelled)
    )
    assert set(before) == {"priors", "site", "clinical", "linear"}
    for name in before:
        assert np.array_equal(before[name][test], after[name][test])
        assert not np.array_equal(before[name], after[name])


def test_the_folds_class_shares_leave_no_mark_on_a_baselines_auc():
    study = site_study(0, by="site", count=96)
    baselines = fit_baselines(study.cohort, study.plan, study.predictions.cases)
    assert score(study.predictions.truth, baselines["priors"])["macro_auc"] < 0.49
    found = evaluate(study.predictions, baselines)["baselines"]
    assert found["priors"]["macro_auc"]["value"] == found["site"]["macro_auc"]["value"] == 0.5


def test_clinical_columns_are_numbers_or_categories_as_the_training_rows_say():
    ages = encode_column(pd.Series(["50", "60,5", "70", "", ">89"]), np.arange(4))
    assert ages.tolist() == [[50, 0], [60.5, 0], [70, 0], [60.5, 1], [60.5, 1]]
    smoking = encode_column(pd.Series(["Yes", "yes ", "no", "never"]), np.arange(3))
    assert smoking.tolist() == [[1, 0], [1, 0], [0, 1], [0, 0]]


def test_the_audit_names_patients_who_cross_the_split():
    study = make_study(0)
    features, first = np.random.default_rng(0).normal(size=(60, 4)), study.plan.folds[0]
    faults = ("in_training_and_test", "in_training_and_validation", "tested_twice", "copy_of_a_training_case")
    assert not any(audit_split(study.cohort, study.plan, features)[fault] for fault in faults)
    tested, trained = first.test[0], first.members[0].train[0]
    features[trained] = features[tested]
    cases = list(study.cohort.cases)
    cases[trained] = replace(cases[trained], patient=f"P{tested}")
    audit = audit_split(replace(study.cohort, cases=tuple(cases)), study.plan, features)
    assert audit["in_training_and_test"] == audit["tested_twice"] == [f"P{tested}"]
    assert audit["copy_of_a_training_case"] == [f"P{tested}"]
    member = replace(first.members[0], val=np.array([trained]))
    leaky = replace(study.plan, folds=(replace(first, members=(member,)),))
    assert audit_split(study.cohort, leaky)["in_training_and_validation"] == [f"P{trained}"]
