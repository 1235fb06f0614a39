"""Small cohorts on disk."""

import h5py
import numpy as np
import pandas as pd

from histomark.slides.synthetic import draw_slide, write_slide

CLASSES = ("0", "1+", "2+")
QUICK = {"task": "her2", "tile_steps": 100, "batch_size": 32, "members": 1, "folds": 2, "device": "cpu"}
TINY_ENCODER = {"encoder": "test_resnet", "pretrained": False, "tile_px": 32, "mpp": 2.0}


def write_features(path, grade, rng, tiles=12, dim=8):
    """Tile i is of tissue i % (grade + 1), and lies at x = 100 i."""
    tissue = np.arange(tiles) % (grade + 1)
    with h5py.File(path, "w") as file:
        file["features"] = (3 * np.eye(3, dim)[tissue] + 0.4 * rng.normal(size=(tiles, dim))).astype("f4")
        file["coords"] = np.c_[100 * np.arange(tiles), np.zeros(tiles, int)]
        file["coords"].attrs.update(patch_size=100, patch_size_level0=100, target_magnification=20)


def feature_cohort(folder, patients=30, seed=0, prefix="", dim=8, split=False):
    """One slide a patient. With `split`, the last 6 are for testing and the 6 before for validation."""
    (folder / "features").mkdir(parents=True)
    rng = np.random.default_rng(seed)
    rows = [(f"{prefix}P{n}", f"{prefix}S{n}", CLASSES[n % 3]) for n in range(patients)]
    for number, (_, slide, _) in enumerate(rows):
        write_features(folder / "features" / f"{slide}.h5", number % 3, rng, dim=dim)
    table = pd.DataFrame(rows, columns=["patient", "slide", "label"])
    if split:
        table["split"] = ["train"] * (patients - 12) + ["val"] * 6 + ["test"] * 6
    table.to_csv(folder / "labels.csv", index=False)
    return folder / "features", folder / "labels.csv"


def slide_cohort(folder):
    """Twelve slides of two classes, with a split column."""
    splits = ["train"] * 6 + ["val"] * 2 + ["test"] * 4
    rows = [(f"P{n}", f"S{n}", ("normal", "wild type")[n % 2], split) for n, split in enumerate(splits)]
    for number, (_, slide, _, _) in enumerate(rows):
        write_slide(folder / "slides" / f"{slide}.svs", draw_slide(number % 2, number, (512, 512), 0.6))
    pd.DataFrame(rows, columns=["patient", "slide", "label", "split"]).to_csv(
        folder / "labels.csv", index=False
    )
    return folder / "slides", folder / "labels.csv"


def read_table(path):
    return pd.read_csv(path, dtype={"label": str, "predicted": str, "resolved": str, "fold": str})


def weights(out, pattern):
    """The bytes of a saved model's files."""
    found = {path.relative_to(out): path.read_bytes() for path in (out / "model").rglob(pattern)}
    assert found
    return found
