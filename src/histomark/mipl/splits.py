"""Divisions of a benchmark into training and test bags: the authors' index files, or seeded ones."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from histomark.errors import HistomarkError, listing
from histomark.mipl.bagset import Split
from histomark.mipl.matfile import counting_numbers, read_mat, variable, write_mat
from histomark.storage import atomic_path

TEST_SHARE = 0.3
PUBLISHED_SPLITS = 10
MAX_SPLITS = 1000


def stratified_splits(labels: np.ndarray, count: int = PUBLISHED_SPLITS, seed: int = 0) -> list[Split]:
    """Random 70/30 splits within each class. Asking for more leaves the earlier ones as they were."""
    classes = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    if max(len(members) for members in classes) < 2:
        raise HistomarkError("No class has two bags, so none can be held out for a test. Give more bags.")
    splits = []
    for number in range(1, count + 1):
        rng = np.random.default_rng([seed, number])
        test = np.concatenate(
            [rng.permutation(members)[: round(TEST_SHARE * len(members))] for members in classes]
        )
        splits.append(Split(f"index{number}", np.setdiff1d(np.arange(len(labels)), test), np.sort(test)))
    return splits


def find_index(data_file: Path) -> Path | None:
    """The folder of splits that lies beside a data file, if there is one."""
    return min(
        (path for path in data_file.parent.glob("[iI][nN][dD][eE][xX]") if path.is_dir()), default=None
    )


def read_splits(folder: Path, bag_count: int) -> list[Split]:
    """The files index1.mat, index2.mat, ... in the order of their numbers."""
    numbered = [
        (int(match[1]), path)
        for path in folder.iterdir()
        if (match := re.fullmatch(r"index_?(\d+)\.mat", path.name, re.IGNORECASE))
    ]
    if not numbered:
        raise HistomarkError(
            f"{folder} holds no file named like index1.mat. Put the splits there, "
            "or move the folder away to have splits drawn at random."
        )
    return [_read_split(path, bag_count) for _, path in sorted(numbered)]


def write_splits(folder: Path, splits: Sequence[Split]) -> None:
    """Write the folder whole, in place of any that is there."""
    with atomic_path(folder) as partial:
        for number, split in enumerate(splits, start=1):
            kind = np.promote_types(
                np.uint16, np.min_scalar_type(max(split.train.max(), split.test.max()) + 1)
            )
            parts = {"trainIndex": split.train + 1, "testIndex": split.test + 1}
            write_mat(
                partial / f"index{number}.mat", {name: part.astype(kind) for name, part in parts.items()}
            )


def _read_split(path: Path, bag_count: int) -> Split:
    variables = read_mat(path)
    train, test = (
        counting_numbers(variable(variables, name, path), f"{name} in {path}")
        for name in ("trainIndex", "testIndex")
    )
    if not len(train) or not len(test):
        raise HistomarkError(f"{path} has no training bags or no test bags. List some of each.")
    numbers, times = np.unique(np.concatenate([train, test]), return_counts=True)
    # All of bags 1 to n and no others: the split of a smaller benchmark.
    if numbers[-1] > bag_count or numbers[-1] == len(numbers) < bag_count:
        raise HistomarkError(
            f"{path} divides bags up to {numbers[-1]}, but the data file has {bag_count} bags. "
            "Keep each benchmark in a folder of its own, beside its own index folder."
        )
    if times.max() > 1:
        raise HistomarkError(
            f"{path} lists bag {listing(numbers[times > 1])} more than once. "
            "List each bag once, for training or for the test."
        )
    return Split(path.stem, train - 1, test - 1)
