"""What every head and every loss in the registry must do."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from heads.toy_bags import DIM, toy_bags
from safetensors.torch import load_file, save_file

from histomark.heads.layout import Layout
from histomark.heads.registry import HEADS, LOSSES, REGIMES, recipe_for
from histomark.heads.settings import DEFAULT_HEAD, HeadSettings
from histomark.heads.trained import TrainedHead
from histomark.heads.trainer import train_head

CLASSES = 5
TEST_BAGS, _, TEST_LABELS = toy_bags(30, seed=1, classes=CLASSES)


def train(head, loss=None, epochs=15, seed=0, count=100, device="cpu"):
    settings = HeadSettings(head, loss, epochs=epochs, width=16, learning_rate=0.01, batch_bags=20, noise=0.3)
    return train_head(
        *toy_bags(count, false_labels=1, classes=CLASSES)[:2], settings, seed=seed, device=device
    )


def accuracy(trained):
    return np.mean(trained.predict(TEST_BAGS).probabilities.argmax(axis=1) == TEST_LABELS)


@pytest.fixture(scope="module", params=HEADS)
def trained(request):
    return train(request.param, epochs=4 if request.param == "transmil" else 15)


def test_learns_from_labels_that_are_all_sets(trained):
    assert accuracy(trained) >= 0.6  # chance is 0.2


@pytest.mark.parametrize("loss", LOSSES)
def test_every_loss_learns(loss):
    assert accuracy(train("fastmipl" if loss == "linear" else DEFAULT_HEAD, loss)) >= 0.6


def test_gives_distributions_for_odd_bags(trained):
    rng = np.random.default_rng(0)
    bags = [np.ones((1, DIM)), np.zeros((2, DIM)), np.full((5, DIM), 1e30), rng.normal(size=(5000, DIM))]
    probabilities, attention = trained.predict(bags)
    assert probabilities.shape == (4, CLASSES)
    assert probabilities.sum(axis=1) == pytest.approx(1)
    for bag, weights in zip(bags, attention, strict=True):
        assert weights.shape == (len(bag),)
        assert weights.min() >= 0
        assert weights.sum() == pytest.approx(1, abs=1e-4)


def test_a_prediction_ignores_the_other_bags(trained):
    together = trained.predict(TEST_BAGS[:4]).probabilities
    assert np.array_equal(trained.predict(TEST_BAGS[3:4]).probabilities[0], together[3])
    packed = trained.inputs(torch.from_numpy(np.concatenate(TEST_BAGS[:4])))
    logits = trained.network(packed, Layout([len(bag) for bag in TEST_BAGS[:4]])).logits
    assert logits.softmax(dim=1).detach().numpy() == pytest.approx(together, abs=1e-4)


def test_state_survives_json_and_safetensors(trained, tmp_path):
    described, tensors = trained.state()
    save_file(tensors, tmp_path / "head")
    restored = TrainedHead.from_state(json.loads(json.dumps(described)), load_file(tmp_path / "head"))
    assert np.array_equal(restored.predict(TEST_BAGS[:3])[0], trained.predict(TEST_BAGS[:3])[0])


@pytest.mark.parametrize("head", HEADS)
def test_the_seed_fixes_every_bit(head):
    first, again, other = (train(head, epochs=1, seed=seed, count=6).state()[1] for seed in (3, 3, 4))
    assert all(torch.equal(first[name], again[name]) for name in first)
    assert not all(torch.equal(first[name], other[name]) for name in first)


@pytest.mark.parametrize("head", HEADS)
def test_trains_on_single_instances_one_bag_a_step(head):
    bags = [np.ones((1, 2)), np.zeros((1, 2)), np.ones((3, 2))]
    candidates = np.array([[1, 0], [0, 1], [1, 1]], dtype=bool)
    trained = train_head(bags, candidates, HeadSettings(head, epochs=2, batch_bags=1, width=16))
    assert np.isfinite(trained.predict(bags).probabilities).all()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("head", HEADS)
def test_learns_on_a_gpu(head):
    assert accuracy(train(head, device="cuda")) >= 0.6  # chance is 0.2


def test_every_head_has_a_recipe_for_every_regime():
    recipes = [recipe_for(HeadSettings(head, regime=regime)) for head in HEADS for regime in REGIMES]
    assert {recipe.loss for recipe in recipes} <= set(LOSSES)


def test_the_registry_does_not_import_torch():
    code = "import sys, histomark.heads.registry; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
