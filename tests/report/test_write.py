import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from report.studies import make_cases, make_results, make_study, page_text, with_slides

from histomark.inventory import Skipped
from histomark.report.finding import finding
from histomark.report.flow import cohort_flow
from histomark.report.gallery import build_gallery
from histomark.report.results import SlideFacts, TrainingCurves
from histomark.report.write import measure, write_results, write_tables
from histomark.task.task import Task

ODD = Task("<i>odd</i>", ("$\\frac{$", "<script>x</script>", "=1+1 野生型"))


@pytest.fixture(scope="module")
def odd_study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    curves = TrainingCurves("1", [0, 5], {"loss": [2.0, 1.0]}, np.ones((2, 3, 3)), ["It collapsed."])
    results = with_slides(make_study(1.5, 30, task=ODD, curves=[curves]), folder)
    results = replace(
        results, cohort=replace(results.cohort, skipped=(Skipped("<b>.svs", "It is cut off."),))
    )
    write_results(folder, results)
    return folder, results


def test_the_tables_hold_what_was_predicted(odd_study):
    folder, results = odd_study
    table = pd.read_csv(folder / "predictions.csv")
    assert list(table.columns[:5]) == ["patient", "slides", "label", "fold", "predicted"]
    assert table[[f"p_{name}" for name in ODD.classes]].to_numpy() == pytest.approx(
        results.predictions.probabilities
    )
    metrics = json.loads((folder / "metrics.json").read_bytes())
    assert metrics["accuracy"]["value"] == pytest.approx((table["label"] == table["predicted"]).mean())
    lines = (folder / "slides.csv").read_text().splitlines()
    assert (lines[1], lines[-1]) == ("S0,used,,0.5,20,P0,,", "<b>.svs,skipped,It is cut off.,,,,,")
    study = json.loads((folder / "study.json").read_bytes())
    assert study["slides"]["S0"] == {"path": str(folder / "slide.svs"), "mpp": 0.5, "tiles": 20}
    assert Task.from_dict(study["task"]) == ODD


def test_the_page_is_whole_offline_and_users_text_stays_text(odd_study):
    folder, _ = odd_study
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)', page))
    for words in ("<script>x</script>", "<b>.svs", "It collapsed.", "Typical tiles", "most confident errors"):
        assert words in page_text(folder)
    figures = {
        path.stem: "".join(ElementTree.parse(path).getroot().itertext())
        for path in (folder / "figures").iterdir()
    }
    assert set(figures) == {"roc", "confusion", "reliability", "triage", "losses", "pseudo_labels"}
    assert all(name in figures["roc"] for name in ODD.classes)
    assert "'=1+1" in (folder / "predictions.csv").read_text(encoding="utf-8")


def test_the_gallery_shows_the_surest_errors_and_does_without_a_slide_that_has_gone(odd_study):
    folder, results = odd_study
    predictions, gallery = results.predictions, build_gallery(folder, results)
    wrong = np.flatnonzero(predictions.predicted != predictions.truth)
    surest = wrong[np.argsort(-predictions.probabilities[wrong].max(axis=1))]
    assert [error.row for error in gallery.errors] == surest[:5].tolist()
    assert list(gallery.errors[0].pictures) == ["Slide", "Attention", "Tissue"]
    assert [len(crops) for crops in gallery.tiles.values()] == [8, 8, 8]
    moved = replace(results, slides=dict.fromkeys(results.slides, SlideFacts(20, 0.5, folder / "gone.svs")))
    gallery = build_gallery(folder, moved)
    assert (gallery.tiles, list(gallery.maps[0].pictures)) == ({}, ["Attention", "Tissue"])


def test_a_prediction_without_labels_claims_no_accuracy(tmp_path):
    cases = tuple(replace(case, label=()) for case in make_cases([0, 0]))
    results = make_results(cases, 5 * np.eye(3)[:2], by=None)
    results = replace(results, predictions=replace(results.predictions, unlike_training=frozenset({"S1"})))
    assert write_results(tmp_path, results)["accuracy"] == {"value": None, "low": None, "high": None}
    text = page_text(tmp_path)
    assert "Predictions for 2 cases" in text and "no maps" in text and "AUC" not in text
    assert pd.read_csv(tmp_path / "predictions.csv")["flags"].fillna("").tolist() == [
        "",
        "unlike the training slides",
    ]


def test_an_external_validation_leaves_out_patients_seen_in_training(tmp_path):
    results = make_results(make_cases([0, 0, 1]), 5 * np.eye(3)[[0, 0, 0]], by=None)
    results = replace(results, predictions=replace(results.predictions, in_training=frozenset({"P2", "P9"})))
    metrics = write_results(tmp_path, results)
    assert (metrics["cases"], metrics["accuracy"]["value"], metrics["macro_auc"]["value"]) == (2, 1, None)
    assert "never scored: 1 patient (P2)" in page_text(tmp_path)


def test_tables_alone_are_the_same_every_time(tmp_path):
    for name in "ab":
        write_tables(tmp_path / name, make_study(1, 30))
    first, second = ({path.name: path.read_bytes() for path in (tmp_path / name).iterdir()} for name in "ab")
    assert first == second
    assert set(first) == {"metrics.json", "predictions.csv", "slides.csv", "study.json"}


@pytest.mark.parametrize("negative", [("a",), ("a", "b")])
def test_labels_that_are_a_status_are_scored_on_the_endpoint_that_they_answer(tmp_path, negative):
    task = Task("t", ("a", "b", "c", "d"), endpoints={"raised": ("c", "d"), "top": ("d",)})
    labels = [negative, ("c", "d")] * 10
    cases = tuple(replace(case, label=labels[row]) for row, case in enumerate(make_cases([0] * 20, task)))
    logits = 3.0 * task.mask(labels)
    metrics = write_results(tmp_path, make_results(cases, logits, task, by=None))
    assert metrics["by_endpoint"]["raised"]["auc"]["value"] == 1
    text = page_text(tmp_path)
    assert "For raised, AUC is 1.00 on 20 unseen cases" in text and "By clinical endpoint" in text
    assert "Balanced accuracy" not in text
    blind = make_results(cases, 0 * logits, task, by=None)
    assert finding(blind, measure(blind)).title == "The model is no better than chance"


def test_maps_are_not_called_evidence_where_the_head_had_no_say(odd_study, tmp_path):
    folder, results = odd_study
    assert "what the model relies on" in page_text(folder)
    write_results(tmp_path, replace(with_slides(results, tmp_path), uses_head=[True, False, False]))
    text = page_text(tmp_path)
    assert "what the model relies on" not in text and "not why those calls were made" in text
    assert "In 2 of 3 folds, the model predicts" in text and "In 2 of 3 folds the head did not earn" in text


def test_what_was_left_out_is_counted_by_cause():
    reasons = {
        "a": "row 2 of t.csv matches no file",
        "b": "row 31 of t.csv matches no file",
        "c 1": "c 1.svs is empty.",
        "d.tif": "d.tif is empty.",
    }
    results = make_study(1, 9)
    cohort = replace(results.cohort, skipped=tuple(Skipped(*item) for item in reasons.items()))
    assert cohort_flow(replace(results, cohort=cohort)).skipped == {
        "a row of t.csv matches no file": ["a", "b"],
        "The file is empty.": ["c 1", "d.tif"],
    }
