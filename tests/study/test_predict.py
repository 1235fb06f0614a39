import json
import shutil

import h5py
import numpy as np
import pytest
from study.cohorts import feature_cohort

import histomark
from histomark.errors import HistomarkError

pytestmark = pytest.mark.usefixtures("no_figures")


def test_external_validation_scores_new_patients_and_flags_the_rest(finished, tmp_path):
    old, _, out = finished
    features, labels = feature_cohort(tmp_path, patients=9, seed=1, prefix="X")
    shutil.copy(old / "S4.h5", features / "XS1.h5")
    labels.write_text(labels.read_text().replace("XP2,", "P2,"))
    with h5py.File(features / "XS3.h5", "r+") as file:
        file["features"][:, 4:] += 9

    model = histomark.load(out / "model")
    outputs = model.predict(features, labels=labels)
    flags = outputs.predictions.set_index("patient")["flags"]
    assert set(flags.index[flags.str.contains("in training")]) == {"XP1", "P2"}
    assert "unlike" in flags["XP3"]
    assert any(caution.startswith("Seen in training") and "XP1" in caution for caution in outputs.cautions)
    assert outputs.metrics["cases"] == 7
    assert outputs.metrics["accuracy"]["value"] > 0.8
    assert model.predict(features, labels=labels, unrelated_ids=True).metrics["cases"] == 8


def test_a_prediction_does_not_depend_on_the_other_slides(finished, tmp_path):
    features, _ = feature_cohort(tmp_path, patients=4, seed=2, prefix="X")
    together = histomark.predict(finished[2], features).predictions.filter(like="p_")
    alone = histomark.predict(finished[2], features / "XS0.h5").predictions.filter(like="p_")
    assert np.allclose(together.iloc[0], alone.iloc[0], atol=1e-9)


def test_features_of_another_encoder_are_refused(finished, tmp_path):
    features, _ = feature_cohort(tmp_path, patients=2, dim=9)
    with pytest.raises(HistomarkError, match=r"another encoder.*width 8 against 9"):
        histomark.predict(finished[2], features, tmp_path / "out")


def test_a_missing_damaged_or_newer_model_is_named(finished, tmp_path):
    with pytest.raises(HistomarkError, match="holds no model"):
        histomark.load(tmp_path)
    model = shutil.copytree(finished[2] / "model", tmp_path / "model")
    (model / "fold-1" / "1" / "tiles.safetensors").write_bytes(b"cut")
    with pytest.raises(HistomarkError, match="incomplete or damaged"):
        histomark.predict(model, finished[0])
    manifest = json.loads((model / "model.json").read_text())
    (model / "model.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(HistomarkError, match="Upgrade histomark"):
        histomark.load(model)
