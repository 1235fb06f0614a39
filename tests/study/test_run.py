import json
import os
import shutil
import tomllib

import numpy as np
import pandas as pd
import pytest
from study.cohorts import QUICK, feature_cohort, read_table, weights, write_features

import histomark
from histomark.errors import HistomarkError
from histomark.study import fitting, study
from histomark.study.folder import OutputFolder

pytestmark = pytest.mark.usefixtures("no_figures")


def test_a_study_finds_the_planted_grades_and_tissues(finished):
    *_, out = finished
    metrics = json.loads((out / "metrics.json").read_text())
    assert metrics["accuracy"]["value"] >= 0.9
    assert metrics["macro_auc"]["low"] <= metrics["macro_auc"]["value"] <= metrics["macro_auc"]["high"]
    table = read_table(out / "predictions.csv")
    assert sorted(table.patient) == sorted(f"P{n}" for n in range(30))
    assert np.allclose(table[["p_0", "p_1+", "p_2+"]].sum(axis=1), 1, atol=1e-4)
    tiles = pd.read_parquet(out / "tiles" / "S2.parquet")
    assert tiles.x.tolist() == list(range(0, 1200, 100))
    assert tiles.tissue.tolist() == ["0", "1+", "2+"] * 4
    assert tiles.attention.idxmax() % 3 == 2
    assert {path.suffix for path in (out / "model").rglob("*.*")} == {".json", ".safetensors"}
    assert "macro AUC" in (out / "report.html").read_text()


def test_settings_toml_repeats_the_study(finished, tmp_path):
    features, labels, out = finished
    assert tomllib.loads((out / "settings.toml").read_text())["method"] == "mixture-em"
    histomark.run(features, labels, tmp_path / "again", config=out / "settings.toml")
    assert (tmp_path / "again" / "predictions.csv").read_text() == (out / "predictions.csv").read_text()


@pytest.mark.parametrize("recipe", [{}, {"method": "plcc", "head": "clam", "head_epochs": 3, "blend": True}])
def test_held_out_means_held_out_of_everything(tmp_path, recipe):
    features, labels = feature_cohort(tmp_path, split=True)

    def run_after_spoiling(name, slides):
        for number in slides:
            write_features(features / f"S{number}.h5", 2 - number % 3, np.random.default_rng(number), tiles=9)
        histomark.run(features, labels, tmp_path / name, **QUICK | recipe)
        return tmp_path / name

    clean, other_test = run_after_spoiling("clean", []), run_after_spoiling("test", range(25, 30))
    assert weights(clean, "*.*") == weights(other_test, "*.*")
    before, after = (read_table(out / "predictions.csv").set_index("patient") for out in (clean, other_test))
    assert before.loc["P24"].equals(after.loc["P24"])
    assert not before.loc["P26"].equals(after.loc["P26"])

    other_val = run_after_spoiling("val", range(18, 24))
    assert weights(clean, "tiles.*") == weights(other_val, "tiles.*")
    assert weights(clean, "fold.json") != weights(other_val, "fold.json")
    assert weights(clean, "tiles.safetensors") != weights(
        run_after_spoiling("train", [0]), "tiles.safetensors"
    )


def test_the_reader_is_told_when_tiles_took_no_part(tmp_path):
    features, labels = feature_cohort(tmp_path, split=True)
    for number in range(30):
        write_features(features / f"S{number}.h5", 0, np.random.default_rng(0))
    cautions = histomark.run(features, labels, tmp_path / "out", **QUICK).cautions
    assert any("mean features alone" in caution for caution in cautions)


def test_set_labels_are_learnt_from_and_resolved(tmp_path):
    features, labels = feature_cohort(tmp_path, split=True)
    table = read_table(labels)
    table.loc[[1, 25], "label"], table.loc[26, "label"] = "0 or 1+", "low"
    table.to_csv(labels, index=False)
    outputs = histomark.run(features, labels, tmp_path / "out", **QUICK)
    rows = outputs.predictions.set_index("patient")
    assert rows.loc[["P25", "P26"], ["label", "resolved"]].to_numpy().tolist() == [
        ["0|1+", "1+"],
        ["1+|2+", "2+"],
    ]
    assert read_table(tmp_path / "out" / "slides.csv").set_index("slide").resolved["S1"] == "1+"
    assert outputs.metrics["cases"] == 4


def test_a_class_that_only_sets_name_is_still_learnt(tmp_path):
    features, labels = feature_cohort(tmp_path)
    labels.write_text(labels.read_text().replace(",0\n", ",0|1+\n"))
    table = histomark.run(features, labels, tmp_path / "out", **QUICK).predictions
    assert (table[table.label == "0|1+"].resolved == "0").sum() >= 9


def test_changed_features_of_the_same_size_and_date_are_not_taken_for_the_old(tmp_path):
    features, labels = feature_cohort(tmp_path, split=True)
    histomark.run(features, labels, tmp_path / "out", **QUICK)
    before, dates = weights(tmp_path / "out", "tiles.safetensors"), (features / "S0.h5").stat()
    write_features(features / "S0.h5", 2, np.random.default_rng(1))
    os.utime(features / "S0.h5", ns=(dates.st_atime_ns, dates.st_mtime_ns))
    histomark.run(features, labels, tmp_path / "out", **QUICK)
    assert weights(tmp_path / "out", "tiles.safetensors") != before


def test_what_a_user_put_among_the_results_and_the_inputs_are_spared(finished, tmp_path):
    out = shutil.copytree(finished[2], tmp_path / "out")
    (out / "model" / "README.md").write_text("mine")
    with pytest.raises(HistomarkError, match=r"model/README\.md.*would be lost"):
        histomark.run(*finished[:2], out, config=out / "settings.toml")
    features = shutil.copytree(finished[0], tmp_path / "tiles")
    with pytest.raises(HistomarkError, match="is an input"):
        histomark.run(features, finished[1], tmp_path, overwrite=True, **QUICK)


def test_another_recipe_on_a_studys_settings_makes_its_own_choices(finished):
    config = finished[2] / "settings.toml"
    other = histomark.check(*finished[:2], config=config, method="frozen", head="demipl").settings
    assert (other.blend, other.loss, other.folds) == (False, "momentum", 2)
    assert histomark.check(*finished[:2], config=config, method="frozen").settings.head == "evidence"


def test_without_a_task_the_run_says_that_there_is_nothing_to_resolve(finished):
    checked = histomark.check(*finished[:2])
    assert not checked.settings.method.startswith("plcc")
    assert "nothing to resolve" in checked.text()


def test_a_broken_run_keeps_its_work_and_ends_the_same(finished, tmp_path, monkeypatch):
    features, labels, out = finished
    learn, calls = fitting.TileLearner.learn, []

    def fails_once(self, *arguments):
        calls.append(arguments)
        if len(calls) == 3:
            raise OSError(28, "No space left on device")
        learn(self, *arguments)

    monkeypatch.setattr(fitting.TileLearner, "learn", fails_once)
    with pytest.raises(OSError, match="No space"):
        histomark.run(features, labels, tmp_path, **QUICK | {"members": 2})
    assert not (tmp_path / "model").exists()
    histomark.run(features, labels, tmp_path, **QUICK | {"members": 2})
    assert len(calls) == 5
    assert weights(tmp_path, "*.*") == weights(out, "*.*")


def test_another_study_is_replaced_only_when_asked_and_only_once_whole(finished, tmp_path, monkeypatch):
    features, labels, first = finished
    out = shutil.copytree(first, tmp_path / "out")
    (out / "notes.txt").write_text("mine")
    other = QUICK | {"members": 2, "seed": 1}
    with pytest.raises(HistomarkError, match=r"differs in seed.*--overwrite"):
        histomark.run(features, labels, out, **other)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(study.Study, "results", lambda *_: 1 / 0)
        histomark.run(features, labels, out, overwrite=True, **other)
    assert weights(out, "*.*") == weights(first, "*.*")

    histomark.run(features, labels, out, overwrite=True, **other)
    assert weights(out, "tiles.safetensors") != weights(first, "tiles.safetensors")
    assert (out / "notes.txt").read_text() == "mine"


def test_a_users_files_and_a_busy_folder_are_refused(finished, tmp_path):
    (tmp_path / "a" / "figures").mkdir(parents=True)
    with pytest.raises(HistomarkError, match="already holds figures"):
        histomark.run(*finished[:2], tmp_path / "a", **QUICK)
    with OutputFolder(tmp_path / "b", ()).locked(), pytest.raises(HistomarkError, match="Another job"):
        histomark.run(*finished[:2], tmp_path / "b", **QUICK)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "plc"}, "no method called 'plc'"),
        ({"method": "byol", "head": "mixture"}, "byol gives none"),
        ({"tune": "full"}, "Give the slides"),
        ({"layers": "early"}, "no early layers"),
        ({"folds": 1}, "--folds is 1, but it should be greater"),
        ({"folds": 20}, "--folds"),
        ({"fold": 3}, "Did you mean 'folds'"),
        ({"device": "cuda:99"}, "--device cpu"),
        ({"task": "egfr"}, r"1\+"),
    ],
)
def test_mistakes_get_a_cause_and_a_cure(finished, tmp_path, options, message):
    with pytest.raises(HistomarkError, match=message):
        histomark.run(*finished[:2], tmp_path / "out", **QUICK | options)
