import errno
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import h5py
import numpy as np
import pytest
import tifffile
import torch

from histomark.errors import HistomarkError
from histomark.features import encoder as encoders
from histomark.features import writing
from histomark.features.discover import find_features, load_features
from histomark.features.extract import extract_features
from histomark.features.settings import ExtractSettings, Views
from histomark.features.table import EncoderChoice
from histomark.inventory import Source
from histomark.slides.augment import Augmentation
from histomark.slides.slide import open_slide
from histomark.slides.synthetic import draw_slide, write_slide

TINY = EncoderChoice("test_resnet", random_seed=0)
SETTINGS = ExtractSettings(tile_px=64, mpp=1.0, device="cpu")


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slides")
    for seed, name in enumerate("ABC"):
        write_slide(folder / f"{name}.svs", draw_slide(1, seed, (768, 640), 0.6))
    return folder


@pytest.fixture
def sources(originals, tmp_path):
    shutil.copytree(originals, tmp_path / "slides")
    return [Source(name, tmp_path / "slides" / f"{name}.svs") for name in "ABC"]


@pytest.fixture
def extract(sources, tmp_path):
    def run(chosen=sources, out="out", encoder=TINY, views=None, views_for=None, **changes):
        return extract_features(
            chosen, tmp_path / out, encoder, replace(SETTINGS, **changes), views, views_for
        )

    return run


def same_features(first, second):
    return first.files.keys() == second.files.keys() and all(
        np.array_equal(file.features(layers="all"), second.files[name].features(layers="all"))
        for name, file in first.files.items()
    )


def test_each_row_is_the_encoders_vector_of_the_tile_at_its_coordinates(extract, sources):
    result = extract()
    file, encoder = result.files["B"], encoders.load_encoder(TINY)
    with open_slide(sources[1].path) as slide:
        pixels = np.stack([slide.read(x, y, 128, 128, 64, 64) for x, y in file.coords()])
    with torch.no_grad():
        expected = encoder.all_layers(torch.from_numpy(pixels)).numpy()
    np.testing.assert_allclose(file.features(layers="all"), expected, atol=0.02 * expected.std())
    with h5py.File(file.path) as stored:
        assert np.array_equal(stored["features"][:], file.features())
        assert (stored["coords"].dtype, stored["coords"].attrs["patch_size_level0"]) == (np.int64, 128)
        assert stored.attrs["weights"] == encoder.weights_hash()
    assert load_features(find_features(result.folder).sources).provenance == encoder.provenance(64, 1.0)
    assert f"{result.encoded} tiles at" in result.summary()


def test_a_second_run_builds_no_encoder_even_if_the_slides_have_moved(
    extract, sources, tmp_path, monkeypatch
):
    first = extract(views=Views(4, 2))
    monkeypatch.delattr(encoders, "load_encoder")
    shutil.copytree(tmp_path / "slides", tmp_path / "moved", copy_function=shutil.copyfile)
    moved = [Source(source.name, tmp_path / "moved" / source.path.name) for source in sources]
    second = extract(moved, views=Views(4, 2))
    assert (first.reused, second.reused, second.encoded) == (0, 3, 0)


def test_a_replaced_slide_or_a_corrected_resolution_is_extracted_again(extract, sources):
    extract()
    before = sources[0].path.stat()
    shutil.copyfile(sources[2].path, sources[0].path)
    os.utime(sources[0].path, ns=(before.st_atime_ns, before.st_mtime_ns))
    result = extract([sources[0], replace(sources[1], mpp=0.4), sources[2]])
    assert result.reused == 1
    assert np.array_equal(result.files["A"].features(), result.files["C"].features())
    assert result.files["B"].tile_size == 160


def test_replaced_weights_are_noticed(extract, tmp_path):
    results = []
    for seed in (0, 1):
        encoders.save_encoder(encoders.load_encoder(replace(TINY, random_seed=seed)), tmp_path / "net")
        results.append(extract(encoder=str(tmp_path / "net"), subfolder=True))
    assert not same_features(*results)
    assert extract(encoder=encoders.load_encoder(TINY), subfolder=True).reused == 3


@pytest.mark.parametrize("change", [{"tile_px": 32}, {"mpp": 2.0}, {"layout": "stamp"}])
def test_other_settings_replace_nothing_unasked(extract, sources, change):
    first = extract(sources[:1])
    with pytest.raises(HistomarkError, match=r"other settings.*--overwrite"):
        extract(sources[1:], **change)
    assert first.files["A"].features().size
    assert extract(sources[:1], overwrite=True, **change).reused == 0


def test_files_of_others_are_kept_and_our_damaged_ones_made_again(extract, sources, tmp_path):
    path = extract(sources[:1]).files["A"].path
    path.write_bytes(path.read_bytes()[:3000])
    assert extract(sources[:1]).files["A"].features().size
    namesake = extract([Source("A", sources[1].path)])
    assert "another slide of the same name" in namesake.skipped[0].reason
    (tmp_path / "out" / "B.h5").write_text("mine")
    with pytest.raises(HistomarkError, match=r"B\.h5, which histomark did not write"):
        extract()
    assert (tmp_path / "out" / "B.h5").read_text() == "mine"


def test_bad_slides_stop_nothing(extract, sources, tmp_path):
    glass = np.full((512, 512, 3), 240, np.uint8)
    write_slide(tmp_path / "no tissue.svs", glass)
    write_slide(tmp_path / "no resolution.svs", glass, mpp=None)
    (tmp_path / "empty.svs").touch()
    (tmp_path / "damaged.svs").write_bytes(sources[0].path.read_bytes()[:100])
    bad = [
        Source(name, tmp_path / f"{name}.svs") for name in ("no tissue", "no resolution", "empty", "damaged")
    ]
    result = extract([*bad, Source("cannot be read", tmp_path / "gone.svs"), sources[0]])
    assert (list(result.files), len(result.skipped)) == (["A"], 5)
    for skipped in result.skipped:
        assert skipped.name in skipped.reason.partition(".svs")[2]


def test_damaged_tiles_are_left_out_and_counted(extract, tmp_path):
    path = write_slide(tmp_path / "S.svs", draw_slide(1, 0, (1024, 1024), 0.8))
    whole = extract([Source("S", path)], mpp=0.5, tile_px=256).files["S"]
    rows = dict(zip(map(tuple, whole.coords()), whole.features(), strict=True))
    with tifffile.TiffFile(path) as tiff:
        offset, length = tiff.pages[0].dataoffsets[6], tiff.pages[0].databytecounts[6]
    with path.open("r+b") as stream:
        stream.seek(offset)
        stream.write(bytes(length))
    file = extract([Source("S", path)], mpp=0.5, tile_px=256).files["S"]
    assert file.damaged_tiles == 1
    assert rows.keys() - set(map(tuple, file.coords())) == {(512, 256)}
    np.testing.assert_allclose(file.features(), [rows[tuple(corner)] for corner in file.coords()], atol=1e-5)


def test_blurred_tiles_are_left_out_and_the_mask_picture_shows_it(extract, tmp_path):
    rgb = draw_slide(1, 0, (768, 512), 1.0)
    rgb[:, 384:] = cv2.GaussianBlur(rgb[:, 384:], (0, 0), 8)
    chosen = [Source("S", write_slide(tmp_path / "S.svs", rgb))]
    extract(chosen)
    file = extract(chosen, masks=tmp_path / "masks").files["S"]
    assert (file.coords()[:, 0].max(), file.tiles, file.blurred_tiles, file.damaged_tiles) == (256, 12, 12, 0)
    left, right = np.array_split(cv2.imread(tmp_path / "masks/S.jpg", cv2.IMREAD_GRAYSCALE), 2, axis=1)
    assert right.mean() > left.mean() + 25


def test_nan_is_never_stored(extract, sources, tmp_path):
    encoder = encoders.load_encoder(TINY)
    encoder.network.layer4[0].bn1.bias.data.fill_(float("nan"))
    assert "NaN" in extract(sources[:1], encoder=encoder).skipped[0].reason
    assert not list((tmp_path / "out").glob("*.h5"))


def test_a_full_disk_is_no_bad_slide_and_the_next_run_ends_as_an_unbroken_one(extract, sources, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    folder = extract(sources[:1]).folder
    with monkeypatch.context() as patch:
        patch.setattr(writing.Spool, "parts", full)
        with pytest.raises(HistomarkError, match="is full"):
            extract()
    (folder / f".{'0' * 32}.partial").write_text("left by a kill")
    resumed = extract()
    assert resumed.reused == 1
    assert same_features(resumed, extract(out="unbroken"))
    assert sorted(path.name for path in folder.iterdir()) == [".histomark", "A.h5", "B.h5", "C.h5"]


def test_two_jobs_share_the_slides_between_them(extract):
    encoder = encoders.load_encoder(TINY)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: extract(encoder=encoder), range(2))
    assert same_features(first, second)
    assert first.encoded + second.encoded == sum(file.tiles for file in first.files.values())


def test_a_running_job_keeps_out_other_settings_and_a_killed_one_does_not(extract, tmp_path):
    code = (
        "import sys, pathlib; from histomark.features.folder import FeatureFolder\n"
        "folder = FeatureFolder(pathlib.Path(sys.argv[1]))\n"
        "with folder.joined('other'), folder.lock('A'): print(flush=True); input()"
    )
    command = [sys.executable, "-c", code, tmp_path / "out"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with pytest.raises(HistomarkError, match="Another job"):
            extract()
        other.kill()
    assert len(extract().files) == 3


def test_views_are_added_to_named_slides_without_encoding_their_tiles_again(extract):
    extract()
    result = extract(views=Views(tiles=5, count=2), views_for=["B"])
    rows, views = result.files["B"].views()
    assert (result.encoded, views.shape, result.files["A"].views()) == (10, (5, 2, 96), None)
    assert np.array_equal(rows, result.files["B"].sample(5, seed=0))
    assert not np.allclose(views[:, 0], views[:, 1])
    assert np.array_equal(views, extract(out="at once", views=Views(5, 2)).files["B"].views()[1])


def test_views_belong_to_their_rows(extract, sources):
    unchanged = Augmentation(0, 0, 0, 0, False, 0, 0, 0, 0, jpeg_probability=0)
    extract(sources[:1], views=Views(5, 2))
    file = extract(sources[:1], views=Views(5, 2, strength=unchanged)).files["A"]
    rows, views = file.views("all")
    np.testing.assert_allclose(views, np.stack([file.features(rows, "all")] * 2, axis=1), atol=1e-4)


def test_stamps_layout_holds_microns_and_reads_back(extract, sources):
    plain, stamp = (extract(sources[:1], layout, layout=layout).files["A"] for layout in ("trident", "stamp"))
    with h5py.File(stamp.path) as file:
        assert np.array_equal(file["feats"][:], plain.features().astype(np.float16))
        assert np.array_equal(file["coords"][:], plain.coords() / 2)
        assert (file.attrs["unit"], file.attrs["tile_size_um"], file.attrs["feat_type"]) == ("um", 64, "tile")
    assert np.array_equal(stamp.coords(), plain.coords())
    assert (stamp.tile_size, stamp.provenance) == (128, plain.provenance)


def test_regions_restrict_the_tiles_and_an_edit_is_noticed(extract, sources, tmp_path):
    (tmp_path / "regions").mkdir()
    for right in (384, 256):
        ring = [[0, 0], [right, 0], [right, 640], [0, 640], [0, 0]]
        (tmp_path / "regions/A.geojson").write_text(f'{{"type": "Polygon", "coordinates": [{ring}]}}')
        files = extract(sources[:2], regions=tmp_path / "regions").files
        assert files["A"].coords()[:, 0].max() == right - 128
    assert "all its tissue" in files["B"].notes[-1]


def test_a_cluster_that_loses_a_worker_gives_the_features_of_one_machine(extract, sources, tmp_path):
    distributed = pytest.importorskip("distributed")
    many = [Source(f"{source.name}{copy}", source.path) for copy in range(4) for source in sources]
    options = {"n_workers": 0, "host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, ThreadPoolExecutor(1) as pool:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += ["--nthreads=1", "--no-nanny", "--no-dashboard", "--host=127.0.0.1"]
        workers = {
            name: subprocess.Popen([*command, f"--name={name}"], cwd=tmp_path, stderr=subprocess.DEVNULL)
            for name in ("doomed", "spared")
        }

        def doomed_is_at_work():
            return any(w.name == "doomed" and w.processing for w in list(cluster.scheduler.workers.values()))

        try:
            cluster.wait_for_workers(2, timeout=120)
            running = pool.submit(extract, many, cluster=cluster.scheduler_address)
            while not running.done() and not doomed_is_at_work():
                time.sleep(0.01)
            time.sleep(0.5)  # now it holds a slide's lock, and is still loading the encoder
            assert not running.done()
            workers["doomed"].kill()
            spread = running.result(timeout=200)
        finally:
            for worker in workers.values():
                worker.kill()
                worker.wait()
    assert len(spread.files) == 12
    assert same_features(spread, extract(many, out="alone"))
