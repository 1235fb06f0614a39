import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from methods.toy import CPU, MAY_CONTAIN, toy_tiles, train
from safetensors.torch import load_file

from histomark.errors import HistomarkError
from histomark.methods import trainer
from histomark.methods.history import History
from histomark.methods.perceptron import Perceptron
from histomark.methods.registry import FROZEN, METHODS, WITHOUT_TISSUE, method_class
from histomark.methods.settings import TileSettings
from histomark.methods.tiles import Batches

TRAINED = [name for name in METHODS if name != FROZEN]


class Killed(Exception):
    pass


@pytest.mark.parametrize("name", TRAINED)
def test_a_resumed_training_ends_like_an_unbroken_one(name, tmp_path, monkeypatch):
    unbroken = train(name)
    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    rate = trainer.half_cosine

    def dies_midway(progress):
        if progress >= 0.5:
            raise Killed
        return rate(progress)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(trainer, "half_cosine", dies_midway)
        train(name, tmp_path / "checkpoint")
    seen = []
    monkeypatch.setattr(trainer, "half_cosine", lambda progress: seen.append(progress) or rate(progress))
    resumed = train(name, tmp_path / "checkpoint")

    assert seen == [3 / 6, 4 / 6, 5 / 6]
    assert resumed.history == unbroken.history
    for key, value in unbroken.method.state_dict().items():
        assert torch.equal(value, resumed.method.state_dict()[key]), key


@pytest.mark.parametrize("name", TRAINED)
def test_every_method_takes_set_labels_and_reduces_to_plain_layers(name):
    tiles, _ = toy_tiles(neighbours=method_class(name).uses_neighbours)
    tiles.labels[1::3, 2] = True
    method = train(name, tiles=tiles, optimiser="sgd").method
    features = tiles.views.features[:5, 0]
    embedded = np.maximum(Perceptron.of(method.backbone)(features), 0)
    with torch.no_grad():
        assert np.allclose(embedded, method.backbone(features), atol=1e-4)
        classifier = method.tissue_classifier()
        assert (classifier is None) == (name in WITHOUT_TISSUE)
        if classifier:
            assert np.allclose(
                Perceptron.of(classifier)(embedded), classifier(torch.tensor(embedded)), atol=1e-3
            )


@pytest.mark.parametrize("name", ["plcc", "mixture-em"])
def test_tissue_is_found_from_slide_labels_alone(name):
    tiles, tissue = toy_tiles()
    training = train(name, tiles=tiles, tile_steps=100, batch_size=64)
    method = training.method
    found = method.tissue_classifier()(method.backbone(tiles.views.features[:, 0])).argmax(1).numpy()
    assert (tiles.labels.argmax(1)[tiles.slide] == tissue).mean() < 0.62
    assert (found == tissue).mean() > 0.95
    assert training.history.warnings("abc", MAY_CONTAIN) == []


def test_warnings_name_the_class_that_collapsed_or_never_moved():
    history = History([1], {}, [[[9, 0, 0], [9, 0, 0], [0, 0, 9]]])
    collapsed, idle = history.warnings(["a", "b", "c"], MAY_CONTAIN)
    assert "collapsed for 'b'" in collapsed
    assert "'c' slides was relabelled" in idle


def test_divergence_is_a_message():
    with pytest.raises(HistomarkError, match="--tile-learning-rate"):
        train("plcc", optimiser="sgd", tile_learning_rate=1e30)


def test_balanced_batches_give_a_rare_class_its_share():
    tiles = replace(toy_tiles(slides=3)[0], counts=np.array([60, 8, 4]))
    batches = Batches(tiles, method_class("plcc"), TileSettings(batch_size=30), 0, CPU)
    assert batches.label_shares == pytest.approx([1 / 3] * 3)
    assert all(batches[step].label.bincount().tolist() == [10, 10, 10] for step in range(5))


def test_an_unbalanced_epoch_visits_every_tile_once():
    settings = TileSettings(batch_size=32, balance_tiles=False, tile_epochs=2)
    batches = Batches(toy_tiles()[0], method_class("plcc"), settings, 0, CPU)
    first, second = np.concatenate([batches.index(step) for step in range(batches.steps)]).reshape(2, -1)
    assert sorted(first) == sorted(second) == list(range(288))
    assert not np.array_equal(first, second)


RANK_SCRIPT = """
import sys, torch
from safetensors.torch import save_file
from histomark.methods import distributed
from methods.toy import CPU, train

with distributed.process_group(CPU):
    for name in ("plcc", "moco", "pico"):
        method = train(name).method
        state = {k: v.clone() for k, v in method.state_dict().items() if "running" not in k}
        save_file(state, f"{sys.argv[1]}/{name}-{distributed.rank()}")
"""


def test_two_processes_keep_the_same_queues_and_weights(tmp_path, monkeypatch):
    (tmp_path / "rank.py").write_text(RANK_SCRIPT)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    subprocess.run([*torchrun, "--nproc-per-node=2", tmp_path / "rank.py", tmp_path], check=True, timeout=240)
    for name in ("plcc", "moco", "pico"):
        first, second = (load_file(tmp_path / f"{name}-{rank}") for rank in range(2))
        assert all(torch.equal(first[key], second[key]) for key in first)
    # Both processes' tiles entered: as many as one process pushes from the whole batch.
    assert torch.equal(load_file(tmp_path / "plcc-0")["queues.pushed"], train("plcc").method.queues.pushed)
