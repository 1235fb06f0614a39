import numpy as np
import pytest
from study.cohorts import feature_cohort

import histomark
from histomark.study import features
from histomark.study.summary_model import SummaryModel


def test_a_case_is_summarised_over_all_the_tiles_of_its_slides(tmp_path, monkeypatch):
    folder, labels = feature_cohort(tmp_path)
    labels.write_text(labels.read_text().replace("P3,", "P0,"))
    monkeypatch.setattr(features, "_ROWS_AT_ONCE", 5)
    checked = histomark.check(folder, labels, task="her2")
    found = features.Features.imported(checked.survey, checked.settings)
    case = next(case for case in checked.survey.cohort.cases if len(case.slides) == 2)
    tiles = np.concatenate([found.files[name].features() for name in case.slides])
    assert found.case_summaries([case])[0] == pytest.approx(np.array([tiles.mean(0), tiles.std(0)]), abs=1e-5)


def test_the_model_reads_deviations_too_and_is_the_same_when_loaded():
    rng = np.random.default_rng(0)
    labels = np.eye(2, dtype=bool)[np.arange(200) % 2]
    summaries = rng.normal(size=(200, 2, 3))
    summaries[:, 1, 0] += 6 * labels[:, 1]
    model = SummaryModel.fit(summaries[:100], labels[:100])
    scores = model.scores(summaries[100:])
    assert (scores.argmax(axis=1) == labels[100:, 1]).mean() > 0.9
    assert np.array_equal(SummaryModel.from_tensors(model.tensors()).scores(summaries[100:]), scores)


@pytest.mark.parametrize(("patients", "members"), [(30, 5), (300, 3)])
def test_every_training_patient_validates_once(tmp_path, patients, members):
    for fold in histomark.check(*feature_cohort(tmp_path, patients), task="her2").plan.folds:
        assert len(fold.members) == members
        assert sorted([*fold.test, *(case for own in fold.members for case in own.val)]) == [*range(patients)]
