import numpy as np
import pytest
from report.finished_studies import TASK, case, marker_tiles, write_study

from histomark.cohort.cases import Case, Cohort
from histomark.errors import HistomarkError
from histomark.evaluation.predictions import Predictions
from histomark.report.finished import load_study
from histomark.report.results import Recipe, Results, SlideFacts
from histomark.report.write import write_tables
from histomark.slides.synthetic import write_slide


def slides_at(root, *names):
    return [write_slide(root / name, np.zeros((16, 16, 3), np.uint8)) for name in names]


def study_of(folder, images):
    return write_study(folder, {name: (image, marker_tiles()) for name, image in images.items()})


def test_it_reads_what_a_prediction_writes(tmp_path):
    (image,) = slides_at(tmp_path, "S1.svs")
    cases, probabilities = (Case("P1", "P1", ("S1",)),), np.array([[0.2, 0.7, 0.1]])
    predictions = Predictions(TASK, cases, probabilities, probabilities > 0.5)
    facts = {"S1": SlideFacts(2, 0.25, image)}
    write_tables(tmp_path, Results(Cohort(TASK, cases, {}), predictions, facts, Recipe(None, "plcc", "clam")))
    study = load_study(tmp_path)
    assert study.task == TASK
    assert study.cases[0].items() >= case("P1", ["S1"]).items()
    with study.open("S1") as slide:
        assert slide.mpp == 0.25  # the study's, which the table may have corrected


def test_moved_slides_and_those_of_imported_features_are_found(tmp_path):
    study = study_of(tmp_path / "study", {"S1": tmp_path / "old/S1.svs", "s2": None, "S3": None})
    with pytest.raises(HistomarkError, match=r"S1 is no longer at .*--slides"):
        load_study(study).open("S1")
    first, second, _ = slides_at(tmp_path / "new", "deep/S1.svs", "S2.SVS", "S30.svs")
    assert load_study(study, tmp_path / "new").images == {"S1": first, "s2": second, "S3": None}


def test_a_slide_is_found_though_its_new_neighbours_change_its_name(tmp_path):
    study = study_of(tmp_path / "study", {"a__S1": tmp_path / "old/a/S1.svs"})
    (moved,) = slides_at(tmp_path / "new", "S1.svs")
    assert load_study(study, tmp_path / "new").images == {"a__S1": moved}


@pytest.mark.parametrize(
    ("recorded", "files"),
    [({"a__S1": "a/S1.svs", "b__S1": "b/S1.svs"}, ["S1.svs"]), ({"S1": "S1.svs"}, ["a/S1.svs", "b/S1.svs"])],
)
def test_it_never_guesses_between_slides_of_one_name(tmp_path, recorded, files):
    study = study_of(tmp_path / "study", {name: tmp_path / "old" / path for name, path in recorded.items()})
    slides_at(tmp_path / "new", *files)
    with pytest.raises(HistomarkError, match="holds none of this study's slides"):
        load_study(study, tmp_path / "new")


def test_a_folder_without_a_study_is_named(tmp_path):
    with pytest.raises(HistomarkError, match="holds no finished study"):
        load_study(tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"cases"', '"other"', "is damaged"),
        ('"S1"', '"../S1"', "name is a path"),
        ('"format_version": 1', '"format_version": 7', "format version 7"),
    ],
)
def test_a_spoilt_record_is_refused(tmp_path, old, new, message):
    record = study_of(tmp_path, {"S1": None}) / "study.json"
    record.write_text(record.read_text().replace(old, new))
    with pytest.raises(HistomarkError, match=message):
        load_study(tmp_path)
