import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import timm
import tomli_w
import torch
from study.cohorts import QUICK, TINY_ENCODER, read_table, slide_cohort

import histomark
from histomark.errors import HistomarkError
from histomark.features.encoder import load_encoder
from histomark.report.finished import load_study
from histomark.slides.synthetic import write_slide

pytestmark = pytest.mark.usefixtures("no_figures")
OPTIONS = QUICK | TINY_ENCODER | {"task": "egfr", "tile_steps": 4, "batch_size": 8, "views": 1}


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return slide_cohort(tmp_path_factory.mktemp("cohort"))


def probabilities(out):
    return read_table(out / "predictions.csv").set_index("slides").filter(like="p_").loc[["S8", "S9", "S10"]]


def test_bad_slides_are_accounted_for_and_a_new_process_predicts_the_same(cohort, tmp_path):
    slides, labels = shutil.copytree(cohort[0], tmp_path / "slides"), tmp_path / "labels.csv"
    write_slide(slides / "glass.svs", np.full((512, 512, 3), 243, np.uint8))
    (slides / "empty.svs").touch()
    labels.write_text(
        cohort[1].read_text() + "G,glass,normal,train\nE,empty,normal,test\nM,gone,normal,test\n"
    )
    histomark.run(slides, labels, tmp_path / "out", **OPTIONS)
    table = read_table(tmp_path / "out" / "slides.csv").set_index("slide")
    assert set(table.index[table.status == "skipped"]) == {"glass", "empty", "gone"}
    assert "no tissue" in table.reason["glass"]

    model = shutil.move(tmp_path / "out" / "model", tmp_path / "moved")
    not_utf8 = shutil.move(slides / "S11.svs", slides / os.fsdecode(b"M\xfcller.svs"))
    command = ["predict", model, slides, "--out", tmp_path / "new" / "out"]
    subprocess.run([sys.executable, "-m", "histomark", *command], check=True)
    assert load_study(tmp_path / "new" / "out").images["M\ufffdller"] == not_utf8
    assert np.allclose(probabilities(tmp_path / "new" / "out"), probabilities(tmp_path / "out"), atol=1e-5)


def test_a_second_study_with_another_head_extracts_nothing(cohort, tmp_path):
    def feature_files():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "histomark-features").rglob("*.h5")}

    histomark.run(*cohort, tmp_path / "first", **OPTIONS)
    before = feature_files()
    histomark.run(*cohort, tmp_path / "second", **OPTIONS, head="abmil", head_epochs=1)
    assert len(before) >= 12
    assert feature_files() == before


def test_outputs_inside_the_input_folder_are_not_taken_for_input(cohort, tmp_path):
    slides = shutil.copytree(cohort[0], tmp_path / "slides")
    histomark.run(slides, cohort[1], slides / "first", **OPTIONS)
    histomark.extract(slides, slides / "features", **TINY_ENCODER | {"tile_px": 48}, masks=True)
    found = histomark.check(slides, cohort[1], task="egfr").survey.cohort
    assert (len(found.sources), found.skipped) == (12, ())


def test_a_model_of_regions_wants_regions(cohort, tmp_path):
    (tmp_path / "regions").mkdir()
    half = {"type": "Polygon", "coordinates": [[[0, 0], [256, 0], [256, 512], [0, 512], [0, 0]]]}
    for slide in cohort[0].iterdir():
        (tmp_path / "regions" / f"{slide.stem}.geojson").write_text(
            json.dumps({"type": "Feature", "geometry": half})
        )
    histomark.run(*cohort, tmp_path / "out", regions=tmp_path / "regions", **OPTIONS)
    assert pd.read_parquet(tmp_path / "out" / "tiles" / "S8.parquet").x.max() < 256
    with pytest.raises(HistomarkError, match="--whole-slides"):
        histomark.predict(tmp_path / "out", cohort[0])


def test_torchrun_trains_a_whole_study_in_two_processes(cohort, tmp_path):
    options = OPTIONS | {"tune": "full", "method": "plcc"}
    (tmp_path / "settings.toml").write_text(tomli_w.dumps(options))
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    command = ["run", *cohort, "--config", tmp_path / "settings.toml", "--out", tmp_path / "out"]
    subprocess.run([sys.executable, *torchrun, "-m", "histomark", *command], check=True, timeout=280)
    assert np.allclose(probabilities(tmp_path / "out").sum(axis=1), 1)


def test_a_model_of_extracted_features_predicts_from_slides(cohort, tmp_path):
    encoder = tmp_path / "encoder"
    histomark.run(*cohort, tmp_path / "first", **OPTIONS)
    shutil.copytree(tmp_path / "first" / "model" / "encoder", encoder)
    histomark.extract(cohort[0], tmp_path / "features", encoder=encoder, tile_px=32, mpp=2)
    assert read_table(tmp_path / "features" / "slides.csv").status.tolist() == ["used"] * 12
    histomark.run(tmp_path / "features", cohort[1], tmp_path / "out", **OPTIONS)
    histomark.predict(tmp_path / "out", cohort[0], tmp_path / "new", encoder=encoder)
    assert np.allclose(probabilities(tmp_path / "new"), probabilities(tmp_path / "out"), atol=1e-5)


@pytest.mark.parametrize("method", ["plcc", "simtriplet"])
def test_full_depth_tunes_an_encoder_that_timm_loads(cohort, tmp_path, method):
    out = tmp_path / "out"
    histomark.run(*cohort, out, **OPTIONS, tune="full", method=method, head="abmil", head_epochs=1)
    tuned = timm.create_model(f"local-dir:{out}/model/fold-1/1/encoder", pretrained=True)
    frozen = load_encoder(out / "model" / "encoder").network
    assert not torch.equal(next(tuned.parameters()), next(frozen.parameters()))
    histomark.predict(out, cohort[0], tmp_path / "new")
    assert np.allclose(probabilities(tmp_path / "new"), probabilities(out), atol=1e-5)
    assert pd.read_parquet(out / "tiles" / "S8.parquet").tissue.notna().all() == (method == "plcc")

    frozen_features = min((tmp_path / "histomark-features").glob("*/*32px*"), key=lambda path: len(path.name))
    with pytest.raises(HistomarkError, match="needs the slides"):
        histomark.predict(out, frozen_features)
