import gzip
from collections import Counter

import numpy as np
import pytest

from histomark.errors import HistomarkError
from histomark.mipl.builders import (
    build_bags,
    build_disjoint,
    draw_candidates,
    load_birdsong,
    load_fmnist,
    load_mnist,
)


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    """idx files whose images are filled with their label."""
    folder, labels = tmp_path_factory.mktemp("digits"), np.arange(300, dtype=np.uint8) % 10
    (folder / "t10k-images-idx3-ubyte.gz").write_bytes(
        gzip.compress(bytes(16) + labels.repeat(784).tobytes())
    )
    (folder / "t10k-labels-idx1-ubyte.gz").write_bytes(gzip.compress(bytes(8) + labels.tobytes()))
    return folder


@pytest.fixture(scope="module")
def birds(tmp_path_factory):
    """Segments whose features are their label and their number."""
    folder, labels = tmp_path_factory.mktemp("birds"), [*range(1, 14), -1, -1] * 20
    features = "".join(f"1,{label},{number}\n" for number, label in enumerate(labels))
    (folder / "hja_birdsong_features.txt.gz").write_bytes(
        gzip.compress(f"bag, features\n{features}".encode())
    )
    (folder / "hja_birdsong_instance_labels.txt").write_text(
        "bag, label\n" + "".join(f"1,{n}\n" for n in labels)
    )
    return load_birdsong(folder)


@pytest.mark.parametrize(("load", "targets"), [(load_mnist, (0, 2, 4, 6, 8)), (load_fmnist, (0, 1, 4, 7, 8))])
def test_image_bags_hold_their_own_class_and_background_only(digits, load, targets):
    bagset = build_bags(load(digits), 2, per_class=20)
    assert bagset.labels.tolist() == np.repeat(range(5), 20).tolist()
    assert set(map(len, bagset.bags)) == set(range(35, 49))
    for bag, label in zip(bagset.bags, bagset.labels, strict=True):
        assert [value for value in bag[:, 0] if value in targets] == [targets[label]] * round(0.08 * len(bag))
    assert bagset.candidates[range(100), bagset.labels].all()
    assert set(bagset.candidates.sum(axis=1)) == {3}


def test_birdsong_has_the_published_statistics_and_even_reuse(birds):
    bags = build_bags(birds, 1).bags
    sizes, shares = [len(bag) for bag in bags], [np.mean(bag[:, 0] > 0) for bag in bags]
    assert (len(bags), min(sizes), max(sizes)) == (1300, 25, 76)
    assert np.mean(sizes) == pytest.approx(37.25, abs=1)
    assert (min(shares), np.mean(shares), max(shares)) == pytest.approx((0.069, 0.083, 0.1), abs=1e-3)
    uses = Counter(number for label, number in np.concatenate(bags).tolist() if label < 0)
    assert max(uses.values()) - min(uses.values()) <= 1


def test_the_seed_fixes_the_bags_whatever_the_false_labels(birds):
    one, three, other = (build_bags(birds, r, seed, per_class=2) for r, seed in ((1, 0), (3, 0), (1, 1)))
    assert all(map(np.array_equal, one.bags, three.bags))
    assert not any(map(np.array_equal, one.bags, other.bags))


def test_a_disjoint_set_shares_no_instance(birds):
    bagset, split = build_disjoint(birds, 1)
    train, test = ({n for bag in part for n in bagset.bags[bag][:, 1]} for part in (split.train, split.test))
    assert (len(split.train), len(split.test)) == (910, 390)
    assert (len(train), len(test), len(train & test)) == (210, 90, 0)


def test_false_labels_are_uniform():
    shares = draw_candidates(np.full(4000, 1), 5, 2, np.random.default_rng(0)).mean(axis=0)
    assert shares == pytest.approx([0.5, 1, 0.5, 0.5, 0.5], abs=0.03)


def test_errors(birds, tmp_path):
    with pytest.raises(HistomarkError, match="Choose 0 to 12"):
        build_bags(birds, 13)
    with pytest.raises(HistomarkError, match="holds no file named"):
        load_mnist(tmp_path)
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_text("<html>")
    with pytest.raises(HistomarkError, match="cannot be read"):
        load_mnist(tmp_path)
