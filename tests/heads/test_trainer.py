import weakref
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pytest
import torch
from heads.toy_bags import DIM, POSITIVES, toy_bags

from histomark.errors import HistomarkError
from histomark.heads.feed import Feed
from histomark.heads.inputs import Standardiser
from histomark.heads.registry import recipe_for
from histomark.heads.settings import HeadSettings
from histomark.heads.trained import TrainedHead, resolve
from histomark.heads.trainer import bag_weights, train_head

QUICK = HeadSettings(epochs=10, width=16, learning_rate=0.02)


class BagsOnDisk(Sequence):
    def __init__(self, folder, bags):
        self.paths = [folder / f"{number}.npy" for number in range(len(bags))]
        self.reads = []
        for path, bag in zip(self.paths, bags, strict=True):
            np.save(path, bag)

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, number):
        bag = np.load(self.paths[number], mmap_mode="r")
        self.reads.append(weakref.ref(bag))
        return bag


def test_lazy_bags_give_the_same_head_and_are_let_go(tmp_path):
    bags, candidates, _ = toy_bags(12)
    lazy = BagsOnDisk(tmp_path, bags)
    from_disk, from_memory = (train_head(own, candidates, QUICK).predict(bags)[0] for own in (lazy, bags))
    assert np.array_equal(from_disk, from_memory)
    assert len(lazy.reads) <= 2 * len(bags) + 1
    assert not any(read() is not None for read in lazy.reads)


def test_the_feed_keeps_to_its_room_and_samples_large_bags_afresh():
    bags = [np.arange(100, dtype=np.float32)[:, None] / 100 + number for number in range(4)]
    feed, rng = Feed(bags, range(4), 1, Standardiser(1), most=10, room=900), np.random.default_rng(0)
    (first, layout), (second, _) = (feed.batch(range(4), rng, "cpu") for _ in range(2))
    assert len(feed.kept) == 2
    assert layout.lengths == [10] * 4
    assert torch.equal(first[:, 0].long(), layout.owner)
    assert not any(map(torch.equal, layout.split(first), layout.split(second)))


def test_bags_of_1_and_100000_instances_train_together():
    rng = np.random.default_rng(0)
    bags = [rng.normal(shift, size=(size, 2)) for shift in (-3, 3) for size in (1, 100_000)]
    prediction = train_head(bags, np.eye(2, dtype=bool)[[0, 0, 1, 1]], replace(QUICK, epochs=20)).predict(
        bags
    )
    assert prediction.probabilities.argmax(axis=1).tolist() == [0, 0, 1, 1]
    assert len(prediction.attention[1]) == 100_000


def test_training_leaves_the_bags_and_the_global_random_state_alone():
    bags, candidates, _ = toy_bags(6)
    before = torch.get_rng_state()
    train_head(bags, candidates, QUICK)
    assert torch.equal(before, torch.get_rng_state())
    assert all(map(np.array_equal, bags, toy_bags(6)[0]))


def test_a_small_cohort_learns_under_the_defaults_and_attends_to_the_positives():
    trained = train_head(*toy_bags(42)[:2], validation=toy_bags(9, seed=1)[:2])
    bags, _, labels = toy_bags(60, seed=2)
    probabilities, attention = trained.predict(bags)
    assert np.mean(probabilities.argmax(axis=1) == labels) >= 0.95
    assert (
        np.mean([weights[:POSITIVES].sum() for weights in attention]) > 0.5
    )  # even attention would give a third


def test_early_stopping_returns_the_best_weights():
    bags, candidates, _ = toy_bags(30)
    contrary = np.roll(candidates, 1, axis=1)
    trained = train_head(bags, candidates, replace(QUICK, epochs=500, patience=2), (bags, contrary))
    checks = [epoch["validation_loss"] for epoch in trained.history if "validation_loss" in epoch]
    assert len(trained.history) < 100
    assert min(checks) < checks[-1]
    assert -np.log(trained.predict(bags)[0][contrary]).mean() == pytest.approx(min(checks), rel=1e-4)


def test_balance_gives_each_class_the_same_weight():
    candidates = torch.tensor([[1, 0, 0]] * 3 + [[0, 1, 0], [1, 1, 0]], dtype=torch.bool)
    common, rare = 2.5 / 3.5, 2.5 / 1.5
    expected = [common] * 3 + [rare, (common + rare) / 2]
    assert bag_weights(candidates, candidates, True).tolist() == pytest.approx(expected)


@pytest.mark.parametrize(("balance", "expected"), [(False, 0.8), (True, 0.5)])
def test_with_no_signal_the_head_gives_the_prior(balance, expected):
    bags, candidates = [np.ones((2, 3))] * 10, np.eye(2, dtype=bool)[[0] * 8 + [1] * 2]
    trained = train_head(bags, candidates, replace(QUICK, epochs=100, balance=balance))
    assert trained.predict(bags[:1])[0][0, 0] == pytest.approx(expected, abs=0.1)


def test_a_set_resolves_to_a_candidate_even_if_all_are_unlikely():
    found = resolve(np.array([[0.7, 0.2, 0.1], [1.0, 0.0, 0.0]]), np.array([[False, True, True]] * 2))
    assert found == pytest.approx(np.array([[0, 2 / 3, 1 / 3], [0, 0.5, 0.5]]))


def test_messages_use_the_bags_names():
    bags = [np.ones((2, DIM)), np.full((2, DIM), np.nan)]
    with pytest.raises(HistomarkError, match="Bag P-2 holds NaN"):
        train_head(bags, np.eye(2, dtype=bool), names=["P-1", "P-2"])


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"head": "clams"}, "no head called 'clams'. Choose one of: evidence"),
        ({"loss": "mse"}, "no loss called"),
        ({"loss": "linear"}, "fastmipl"),
        ({"regime": "cells"}, "no regime called"),
        ({"epochs": 0}, "epochs is 0"),
        ({"width": 2.5}, "width is 2.5"),
        ({"dropout": 1.0}, "dropout is 1.0"),
        ({"learning_rate": float("nan")}, "learning_rate is nan"),
    ],
)
def test_bad_settings_are_refused(setting, message):
    with pytest.raises(HistomarkError, match=message):
        recipe_for(HeadSettings(**setting))


def test_divergence_is_an_error():
    with pytest.raises(HistomarkError, match="diverged"):
        train_head(*toy_bags(6)[:2], replace(QUICK, learning_rate=1e30))


def test_a_state_with_a_tensor_missing_is_refused():
    described, tensors = train_head(*toy_bags(6)[:2], QUICK).state()
    tensors.popitem()
    with pytest.raises(HistomarkError, match="does not match"):
        TrainedHead.from_state(described, tensors)
