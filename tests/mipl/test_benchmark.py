import gzip
import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage, stats

from histomark.errors import HistomarkError
from histomark.heads.classifier import BagClassifier
from histomark.mipl import benchmark, folder
from histomark.mipl.bagset import BagSet
from histomark.mipl.benchmark import run_benchmark
from histomark.mipl.build import build_benchmark
from histomark.mipl.builders import draw_candidates
from histomark.mipl.figures import write_figures
from histomark.mipl.files import read_bagset, write_bagset
from histomark.mipl.kinds import bag_kind
from histomark.mipl.runner import attention_counts, run_split
from histomark.mipl.significance import paired_test, summarise
from histomark.mipl.splits import read_splits, stratified_splits, write_splits

QUICK = {"heads": "mean-lws", "epochs": 10, "splits": 2}


def planted(seed=0):
    rng = np.random.default_rng(seed)
    labels = np.arange(60) % 3
    bags = rng.normal(size=(60, 4, 5)).astype(np.float32)
    bags[np.arange(60), 0, labels] += 12
    return BagSet("planted", tuple(bags), draw_candidates(labels, 3, 1, rng), labels)


@pytest.fixture
def data(tmp_path):
    write_bagset(tmp_path / "data/planted.mat", planted())
    return tmp_path / "data/planted.mat"


@pytest.fixture
def trainings(monkeypatch):
    """The splits that were really trained. Charts are not drawn, to save time."""
    done = []
    monkeypatch.setattr(benchmark, "write_figures", lambda *_: None)
    monkeypatch.setattr(
        folder, "run_split", lambda *job: done.append((job[2].head, job[1].name)) or run_split(*job)
    )
    return done


def test_a_benchmark_writes_its_metrics_table_and_charts(data, tmp_path):
    out = tmp_path / "out"
    metrics = run_benchmark(data, out, "mean-lws, DEMIPL,demipl-av", splits=2, epochs=10)
    assert json.loads((out / "metrics.json").read_text()) == metrics
    accuracy = metrics["accuracy"]
    each = [split["accuracy"] for split in metrics["heads"]["mean-lws"]["splits"]]
    assert (accuracy["value"], accuracy["std"]) == pytest.approx((np.mean(each), np.std(each)))
    assert 0.5 < accuracy["low"] < accuracy["value"] <= accuracy["high"]
    assert sum(metrics["heads"]["demipl"]["attention_counts"]) == 2 * 18 * 4
    assert len(metrics["paired_tests"]) == 3
    text = (out / "results.txt").read_text()
    assert f"| mean-lws  | {accuracy['value']:.3f}" in text
    assert "no index folder" in text
    assert len((out / "accuracy.csv").read_text().splitlines()) == 1 + 6
    assert "label weights left uniform" in (out / "figures/ablation.svg").read_text()
    assert "demipl-av" in (out / "figures/attention.svg").read_text()
    write_figures(out / "figures", {"mean-lws": metrics["heads"]["mean-lws"]})
    assert [path.name for path in (out / "figures").iterdir()] == ["accuracy.svg"]


def test_the_index_folder_gives_the_splits(data, tmp_path, trainings):
    splits = stratified_splits(planted().labels, 3, seed=5)
    write_splits(data.parent / "index", [replace(split, test=split.test[:7]) for split in splits])
    metrics = run_benchmark(data.parent, tmp_path / "out", "miplgp", splits=1)
    assert sum(metrics["heads"]["miplgp"]["attention_counts"]) == 7 * 4
    assert "1 of the 3 in the index folder" in metrics["notes"][1]
    assert "neither training nor the test: 11" in metrics["notes"][2]
    with pytest.raises(HistomarkError, match="holds 3 splits, not 4"):
        run_benchmark(data, tmp_path / "out", splits=4)


def test_finished_splits_are_not_run_again(data, tmp_path, trainings):
    first = run_benchmark(data, tmp_path / "out", **QUICK)
    assert run_benchmark(data, tmp_path / "out", **QUICK) == first
    run_benchmark(data, tmp_path / "out", **QUICK | {"splits": 3})
    run_benchmark(data, tmp_path / "out", **QUICK | {"heads": ["mean-rc", "mean-lws"], "splits": 1})
    assert trainings == [*(("mean-lws", f"index{number}") for number in (1, 2, 3)), ("mean-rc", "index1")]


def test_changed_splits_are_run_afresh(data, tmp_path, trainings):
    run_benchmark(data, tmp_path / "out", **QUICK)
    write_splits(data.parent / "index", stratified_splits(planted().labels, 2, seed=9))
    run_benchmark(data, tmp_path / "out", **QUICK)
    assert len(trainings) == 4


def test_another_benchmark_is_replaced_only_when_asked(data, tmp_path, trainings):
    run_benchmark(data, tmp_path / "out", **QUICK)
    with pytest.raises(HistomarkError, match="different epochs"):
        run_benchmark(data, tmp_path / "out", **QUICK | {"epochs": 3})
    write_bagset(data, planted(seed=1))
    with pytest.raises(HistomarkError, match="different data"):
        run_benchmark(data, tmp_path / "out", **QUICK)
    run_benchmark(data, tmp_path / "out", **QUICK, overwrite=True)
    assert len(trainings) == 4


def test_a_users_files_are_safe(data, trainings):
    (data.parent / "metrics.json").write_text("mine")
    with pytest.raises(HistomarkError, match="holds other files"):
        run_benchmark(data, data.parent, **QUICK)
    with pytest.raises(HistomarkError, match="is a file"):
        run_benchmark(data, data, **QUICK, overwrite=True)
    assert (data.parent / "metrics.json").read_text() == "mine"
    run_benchmark(data, data.parent, **QUICK, overwrite=True)
    assert len(read_bagset(data).bags) == 60


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"heads": "demipl,nope"}, "no head called 'nope'"),
        ({"heads": ""}, "no head called"),
        ({"loss": "nope"}, "no loss called"),
        ({"heads": "miplgp", "loss": "cdl"}, "Only neural heads"),
        ({"splits": 0}, "0 splits"),
        ({"heads": "mean-rc", "epochs": 0}, "0 epochs"),
        ({"seed": -1}, "seed is -1"),
        ({"kind": "images"}, "has 5 values"),
        ({"device": "abacus"}, "not available"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(data, tmp_path, options, message):
    with pytest.raises(HistomarkError, match=message):
        run_benchmark(data, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_predictions_use_no_true_label_and_no_test_candidate():
    bagset, classifier = planted(), BagClassifier("mean-lws", epochs=10)
    split = stratified_splits(bagset.labels, 1)[0]
    candidates = bagset.candidates.copy()
    candidates[split.test] = ~candidates[split.test]
    honest = run_split(bagset, split, classifier)
    misled = run_split(
        replace(bagset, candidates=candidates, labels=(bagset.labels + 1) % 3), split, classifier
    )
    assert misled.predicted == honest.predicted
    assert misled.accuracy < 0.2 < 0.8 < honest.accuracy


def test_attention_is_counted_against_the_bags_highest():
    assert attention_counts([np.array([0.8, 0.2]), np.array([1.0])]) == [0, 0, 1, 0, 0, 0, 0, 0, 0, 2]


def test_the_interval_is_wilsons_or_students_whichever_is_wider():
    steady, unsteady = summarise(np.array([0.8]), 50), summarise(np.array([0.4, 0.5, 0.6]), 5000)
    assert (steady["low"], steady["high"]) == pytest.approx(
        stats.binomtest(40, 50).proportion_ci(method="wilson")
    )
    assert unsteady == pytest.approx({"value": 0.5, "low": 0.2516, "high": 0.7484, "std": 0.0816}, abs=1e-4)


def test_paired_tests():
    first, second = np.array([0.9, 0.8, 0.85, 0.7]), np.array([0.8, 0.78, 0.7, 0.69])
    found, expected = paired_test(first, second, 0.5), stats.ttest_rel(first, second)
    assert found["p"] == pytest.approx(expected.pvalue)
    assert found["p_corrected"] == pytest.approx(2 * stats.t.sf(expected.statistic / 3**0.5, 3))
    assert paired_test(first, first - 0.1, 0.5)["p"] is None
    assert paired_test(first[:1], second[:1], 0.5)["p"] is None


def test_pictures_are_told_from_other_vectors_of_their_length():
    noise = np.random.default_rng(0).normal(size=(6, 5, 784))
    pictures = ndimage.gaussian_filter(noise.reshape(6, 5, 28, 28), (0, 0, 1.5, 1.5)).reshape(noise.shape)
    spectra = ndimage.gaussian_filter(noise, (0, 0, 20))
    found = [
        bag_kind(list(bags)) for bags in (pictures, 255 * pictures + 9, noise, spectra, pictures[..., :700])
    ]
    assert found == ["images", "images", "vectors", "vectors", "vectors"]
    assert (bag_kind(list(pictures), "vectors"), bag_kind(list(noise), "images")) == ("vectors", "images")


def test_a_rebuilt_set_is_written_with_its_splits(tmp_path):
    digits = np.arange(200, dtype=np.uint8) % 10
    (tmp_path / "t-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(16) + digits.repeat(784).tobytes()))
    (tmp_path / "t-labels-idx1-ubyte.gz").write_bytes(gzip.compress(bytes(8) + digits.tobytes()))
    paths = build_benchmark("mnist", tmp_path, tmp_path / "set", false_labels=[2])
    assert [path.name for path in paths] == ["MNIST_MIPL_r2_rebuilt.mat"]
    bagset, splits = read_bagset(paths[0]), read_splits(tmp_path / "set/index", 500)
    assert set(bagset.candidates.sum(axis=1)) == {3}
    assert [np.bincount(bagset.labels[split.test]).tolist() for split in splits] == [[30] * 5] * 10
    with pytest.raises(HistomarkError, match="holds other files"):
        build_benchmark("mnist", tmp_path, tmp_path / "set")
