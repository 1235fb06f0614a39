"""Rebuild MNIST-, FMNIST- and Birdsong-MIPL (Tang et al., SCIS 2024) from their source instances.

A bag holds a few instances of its class among background instances; its candidates are that class and
`false_labels` others. The sets follow the published statistics, but they are not the published files.
"""

import gzip
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from histomark.errors import HistomarkError
from histomark.mipl.bagset import BagSet, Split

BAGS_PER_CLASS = 100
TEST_SHARE = 0.3


@dataclass(frozen=True, eq=False)
class Source:
    """Labelled instances. Those whose label is not among `targets` are the background."""

    name: str
    instances: np.ndarray  # (instances, dim)
    labels: np.ndarray
    targets: tuple[int, ...]
    draw_size: Callable[[np.random.Generator], tuple[int, int]]  # a bag's size and its number of positives


def load_mnist(folder: Path) -> Source:
    return _load_images("MNIST_MIPL", folder, (0, 2, 4, 6, 8))


def load_fmnist(folder: Path) -> Source:
    """The targets are T-shirt, trouser, coat, sneaker and bag."""
    return _load_images("FMNIST_MIPL", folder, (0, 1, 4, 7, 8))


def load_birdsong(folder: Path) -> Source:
    """The HJA segments (Briggs et al. 2012): 13 species, and segments of none."""
    features, labels = (
        np.loadtxt(_find(folder, f"hja_birdsong_{part}.txt*")[0], delimiter=",", skiprows=1, dtype=np.float32)
        for part in ("features", "instance_labels")
    )
    return Source("Birdsong_MIPL", features[:, 1:], labels[:, 1].astype(int), tuple(range(1, 14)), _song_size)


def build_bags(source: Source, false_labels: int, seed: int = 0, per_class: int = BAGS_PER_CLASS) -> BagSet:
    """Bags sorted by class. An instance is used again only once all others of its kind have been."""
    classes = len(source.targets)
    if not 0 <= false_labels < classes:
        raise HistomarkError(
            f"{source.name} has {classes} classes, so a bag cannot have {false_labels} false labels. "
            f"Choose 0 to {classes - 1}."
        )
    rng = np.random.default_rng(seed)
    background = _deal(np.flatnonzero(~np.isin(source.labels, source.targets)), rng, source.name)
    bags = []
    for target in source.targets:
        own = _deal(np.flatnonzero(source.labels == target), rng, source.name)
        for _ in range(per_class):
            size, positives = source.draw_size(rng)
            rows = [*islice(own, positives), *islice(background, size - positives)]
            bags.append(source.instances[rng.permutation(rows)].astype(np.float32))
    labels = np.repeat(np.arange(classes), per_class)
    candidates = draw_candidates(labels, classes, false_labels, rng)
    return BagSet(f"{source.name}_r{false_labels}", tuple(bags), candidates, labels)


def build_disjoint(source: Source, false_labels: int, seed: int = 0) -> tuple[BagSet, Split]:
    """A set of the usual size and its one split, in which no instance is in both training and test."""
    rng = np.random.default_rng(seed)
    held_out = np.zeros(len(source.labels), dtype=bool)
    for label in np.unique(source.labels):
        rows = rng.permutation(np.flatnonzero(source.labels == label))
        held_out[rows[: round(TEST_SHARE * len(rows))]] = True
    test_bags = round(TEST_SHARE * BAGS_PER_CLASS)
    train, test = (
        build_bags(
            replace(source, instances=source.instances[part], labels=source.labels[part]),
            false_labels,
            int(rng.integers(2**32)),
            per_class,
        )
        for part, per_class in ((~held_out, BAGS_PER_CLASS - test_bags), (held_out, test_bags))
    )
    bagset = BagSet(
        f"{source.name}_disjoint_r{false_labels}",
        train.bags + test.bags,
        np.concatenate([train.candidates, test.candidates]),
        np.concatenate([train.labels, test.labels]),
    )
    numbers = np.arange(len(bagset.bags))
    return bagset, Split(f"seed{seed}", numbers[: len(train.bags)], numbers[len(train.bags) :])


def draw_candidates(
    labels: np.ndarray, classes: int, false_labels: int, rng: np.random.Generator
) -> np.ndarray:
    """Bool (bags, classes): the true class and `false_labels` others, drawn uniformly."""
    lots = rng.random((len(labels), classes))
    lots[np.arange(len(labels)), labels] = -1
    return lots.argsort(axis=1).argsort(axis=1) <= false_labels


def _deal(rows: np.ndarray, rng: np.random.Generator, name: str) -> Iterator[int]:
    if not len(rows):
        raise HistomarkError(
            f"The source of {name} lacks one of its classes. Check that the files are whole."
        )
    while True:
        yield from rng.permutation(rows).tolist()


def _image_size(rng: np.random.Generator) -> tuple[int, int]:
    size = int(rng.integers(35, 49))
    return size, round(0.08 * size)


def _song_size(rng: np.random.Generator) -> tuple[int, int]:
    size = min(76, 25 + int(rng.exponential(12.9)))
    return size, (size + 6) // 12


def _load_images(name: str, folder: Path, targets: tuple[int, ...]) -> Source:
    """Every gzipped idx file of the folder, training and test alike. Pixels stay 0..255."""
    images = [_read_idx(path, 16).reshape(-1, 784) for path in _find(folder, "*-images-idx3-ubyte.gz")]
    labels = [_read_idx(path, 8) for path in _find(folder, "*-labels-idx1-ubyte.gz")]
    if list(map(len, images)) != list(map(len, labels)):
        raise HistomarkError(f"The images and labels in {folder} do not pair up. Download them again.")
    return Source(name, np.concatenate(images), np.concatenate(labels), targets, _image_size)


def _read_idx(path: Path, header: int) -> np.ndarray:
    try:
        return np.frombuffer(gzip.decompress(path.read_bytes()), dtype=np.uint8, offset=header)
    except (OSError, EOFError) as error:
        raise HistomarkError(f"{path} cannot be read ({error}). Download it again.") from error


def _find(folder: Path, pattern: str) -> list[Path]:
    if not (paths := sorted(folder.glob(pattern))):
        raise HistomarkError(f"{folder} holds no file named {pattern}. Give the folder of the source data.")
    return paths
