import os
import tempfile
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from histomark.errors import HistomarkError
from histomark.features.discover import find_features, load_features
from histomark.features.provenance import Provenance, check_compatible

VECTORS = np.random.default_rng(0).normal(size=(12, 6)).astype(np.float32)
COORDS = np.array([(512 * x, 512 * y) for y in range(3) for x in range(4)])
TRIDENT_GRID = {"patch_size": 256, "patch_size_level0": 512.0, "target_magnification": 20.0}
STAMP_ROOT = {"extractor": "uni", "unit": "um", "tile_size_um": 256.0, "tile_size_px": 224}


def write_h5(path, attributes=None, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file.create_dataset(
                name, data=values, chunks=(1, values.shape[1]) if values.ndim == 2 and len(values) else None
            )
        for owner, described in (attributes or {}).items():
            file[owner].attrs.update(described)


def write_pt(path, content, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(content, path, **options)


def write_trident(path, encoder):
    attributes = {"features": {"encoder": encoder}, "coords": TRIDENT_GRID}
    write_h5(path, attributes, features=VECTORS, coords=COORDS)


def load(root):
    return load_features(find_features(root).sources)


def only(root):
    (file,) = load(root).files.values()
    return file


@pytest.mark.parametrize("given_folder", [".", "out", "out/h5_files", "out/pt_files"])
def test_clam_from_any_of_its_folders(tmp_path, given_folder):
    patches = {"coords": {"patch_size": 256, "patch_level": 1, "downsample": [4.0003, 4.0001]}}
    write_h5(tmp_path / "patches/S.1.h5", patches, coords=COORDS)
    write_h5(tmp_path / "out/h5_files/S.1.h5", features=VECTORS, coords=COORDS.astype(np.int32))
    write_pt(tmp_path / "out/pt_files/S.1.pt", torch.from_numpy(VECTORS))
    file = only(tmp_path / given_folder)
    assert (file.name, file.tile_size) == ("S.1", 1024)
    assert np.array_equal(file.features(), VECTORS)
    assert np.array_equal(file.coords(), COORDS)


def test_without_patches_the_tile_size_comes_from_the_grid(tmp_path):
    write_h5(tmp_path / "S.h5", features=VECTORS, coords=COORDS[::-1] + 37)
    assert only(tmp_path).tile_size == 512


def test_a_file_with_only_some_of_tridents_attributes(tmp_path):
    attributes = {"coords": {"patch_size_level0": 600}, "features": {"encoder": "mine"}}
    write_h5(tmp_path / "S.h5", attributes, features=VECTORS, coords=COORDS)
    assert (only(tmp_path).tile_size, only(tmp_path).provenance) == (600, Provenance(6, encoder="mine"))


def test_a_trident_job_with_every_file_accounted_for(tmp_path):
    write_trident(tmp_path / "20x/features_uni_v1/A.h5", "uni_v1")
    write_trident(tmp_path / "20x/features_uni_v1/B.h5", "uni_v1")
    (tmp_path / "20x/features_uni_v1/B.h5.lock").touch()
    write_pt(tmp_path / "20x/features_uni_v1/C.pt", VECTORS)
    write_h5(tmp_path / "20x/patches/C_patches.h5", {"coords": TRIDENT_GRID}, coords=COORDS)
    write_h5(tmp_path / "20x/slide_features_titan/A.h5", features=VECTORS[0])
    reasons = {Path(item.name).parent.name: item.reason for item in find_features(tmp_path).skipped}
    assert "unfinished" in reasons["features_uni_v1"]
    assert "coordinates" in reasons["patches"]
    assert "whole slide" in reasons["slide_features_titan"]
    found = load(tmp_path)
    assert {name: file.tile_size for name, file in found.files.items()} == {"A": 512, "C": 512}
    assert found.provenance == Provenance(6, "TRIDENT", "uni_v1", tile_px=256, mpp=0.5)
    assert found.provenance.pathology


@pytest.mark.parametrize(
    ("attributes", "step"), [(STAMP_ROOT, 256), ({"tile_size": 256, "unit": "um"}, 256), ({}, 224)]
)
def test_stamps_microns_become_pixels_once_the_resolution_is_known(tmp_path, attributes, step):
    coords = (COORDS / 512 * step).astype(np.float32)
    write_h5(tmp_path / "S.h5", {"/": attributes}, feats=VECTORS.astype(np.float16), coords=coords)
    file = only(tmp_path)
    assert file.coords() is None
    assert file.features().dtype == np.float32
    np.testing.assert_allclose(file.positions(), COORDS / 512)
    assert np.array_equal(file.with_slide_mpp(0.25).coords(), 2 * COORDS)
    assert file.with_slide_mpp(0.25).tile_size == 1024


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    dtype=st.sampled_from([torch.float16, torch.bfloat16, torch.float32, torch.float64]),
    view=st.sampled_from([lambda x: x, lambda x: x.T, lambda x: x[3::2, 1:5], lambda x: x[None]]),
    wrap=st.sampled_from([lambda x: x, torch.nn.Parameter, lambda x: {"id": "S", "features": x}]),
    zipped=st.booleans(),
    rows=st.lists(st.integers(0, 4), max_size=4),
)
def test_a_saved_tensor_reads_as_torch_reads_it(dtype, view, wrap, zipped, rows):
    tensor = view(torch.from_numpy(VECTORS).to(dtype))
    with tempfile.TemporaryDirectory() as folder:
        write_pt(Path(folder, "S.pt"), wrap(tensor), _use_new_zipfile_serialization=zipped)
        file, expected = only(Path(folder)), tensor.float().squeeze(0).numpy()
        assert np.array_equal(file.features(), expected)
        assert np.array_equal(file.features(np.array(rows, dtype=int)), expected[rows])


@pytest.mark.parametrize("order", "CF")
def test_arrays_in_every_container(tmp_path, order):
    vectors = np.asarray(VECTORS, order=order)
    write_pt(tmp_path / "A.pt", vectors)
    write_pt(tmp_path / "B.pt", {"features": vectors, "coords": COORDS}, pickle_protocol=5)
    np.save(tmp_path / "C.npy", vectors)
    np.savez_compressed(tmp_path / "D.npz", features=vectors, coords=COORDS)
    write_h5(tmp_path / "E.H5", features=vectors)
    files = load(tmp_path).files
    assert list(files) == list("ABCDE")
    for file in files.values():
        assert np.array_equal(file.features(np.array([7, 2, 7])), VECTORS[[7, 2, 7]])
    assert np.array_equal(files["B"].coords(), COORDS)


def test_each_bad_file_is_skipped_with_its_reason(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write_h5(tmp_path / "good.h5", features=VECTORS)
    write_h5(tmp_path / "NaN.h5", features=np.where(VECTORS > 1, np.nan, VECTORS))
    write_h5(tmp_path / "no tiles.h5", features=np.zeros(0), coords=np.zeros((0, 2)))
    write_h5(tmp_path / "coordinates.h5", features=VECTORS, coords=COORDS[:5])
    write_h5(tmp_path / "no `features`.h5", coords=COORDS)
    write_pt(tmp_path / "whole slide.pt", torch.zeros(6))
    write_pt(tmp_path / "never run.pt", Payload())
    np.save(tmp_path / "not floats.npy", np.array([[Payload()]]))
    (tmp_path / "empty.pt").touch()
    (tmp_path / "damaged.h5").write_bytes((tmp_path / "good.h5").read_bytes()[:900])
    with h5py.File(tmp_path / "limits.h5", "w") as file:
        file.create_dataset("features", (10**9, 1024), "f4", chunks=(1, 1024))
    found = load(tmp_path)
    assert (list(found.files), len(found.skipped)) == (["good"], 10)
    for skipped in found.skipped:
        assert skipped.name in skipped.reason.partition(".")[2]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("zipped", [True, False])
def test_a_cut_pt_file_is_never_taken_for_whole(tmp_path, zipped):
    write_pt(tmp_path / "S.pt", torch.from_numpy(VECTORS), _use_new_zipfile_serialization=zipped)
    whole = (tmp_path / "S.pt").read_bytes()
    for length in range(1, len(whole), 41):
        (tmp_path / "S.pt").write_bytes(whole[:length])
        assert not load(tmp_path).files


def test_mixed_encoders_and_widths_are_refused(tmp_path):
    write_trident(tmp_path / "job/features_uni_v1/A.h5", "uni_v1")
    write_trident(tmp_path / "job/features_phikon/A.h5", "phikon")
    with pytest.raises(HistomarkError, match="encoder phikon against uni_v1"):
        find_features(tmp_path / "job")
    write_pt(tmp_path / "bare/A.pt", torch.zeros(3, 4))
    write_pt(tmp_path / "bare/B.pt", torch.zeros(3, 5))
    with pytest.raises(HistomarkError, match="width 4 against 5"):
        load(tmp_path / "bare")


def test_a_file_replaced_while_in_use_is_not_misread(tmp_path):
    np.save(tmp_path / "S.npy", VECTORS)
    file = only(tmp_path)
    os.utime(tmp_path / "S.npy", (0, 0))
    with pytest.raises(HistomarkError, match="changed while in use"):
        file.features()


def test_a_model_refuses_features_of_another_kind():
    trained = Provenance(512, "histomark", "resnet18", "a" * 64, "avg", "imagenet", 256, 0.5)
    assert Provenance.from_dict(trained.to_dict()) == trained
    assert check_compatible(trained, replace(trained, encoder="renamed.pth")) is None
    for other, cause in [
        (replace(trained, weights="b" * 64), "aaaaaaaa against bbbbbbbb"),
        (replace(trained, mpp=1.0), "um/px 0.5 against 1.0"),
        (replace(trained, pooling="token"), "pooling"),
        (Provenance(512), "unrecorded"),
    ]:
        with pytest.raises(HistomarkError, match=f"{cause}.*Give the slides"):
            check_compatible(trained, other)
    assert "only their width" in check_compatible(Provenance(512), Provenance(512))
