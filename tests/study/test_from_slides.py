import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from study.cohorts import QUICK, TINY_ENCODER, read_table, slide_cohort

import histomark
from histomark.errors import HistomarkError
from histomark.features.encoder import load_encoder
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
    command = ["predict", model, slides, "--out", tmp_path / "new" / "out"]
    subprocess.run([sys.executable, "-m", "histomark", *command], check=True)
    assert np.allclose(probabilities(tmp_path / "new" / "out"), probabilities(tmp_path / "out"), atol=1e-5)


def test_a_second_study_with_another_head_extracts_nothing(cohort, tmp_path):
    def feature_files():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "histomark-features").rglob("*.h5")}

    histomark.run(*cohort, tmp_path / "first", **OPTIONS)
    before = feature_files()
    histomark.run(*cohort, tmp_path / "second", **OPTIONS, head="abmil", head_epochs=1)
    assert len(before) >= 12
    assert feature_files() == before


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

    frozen_features = next((tmp_path / "histomark-features").glob("*/*random*32px*"))
    with pytest.raises(HistomarkError, match="needs the slides"):
        histomark.predict(out, frozen_features)
