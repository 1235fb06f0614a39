"""Benchmarks in the files that the MIPL papers' authors publish. Messages number bags from 1, as those do."""

from pathlib import Path
from typing import Any

import numpy as np

from histomark.errors import HistomarkError, listing
from histomark.heads.checks import checked_bag, checked_candidates
from histomark.mipl.bagset import BagSet
from histomark.mipl.matfile import counting_numbers, dense, read_mat, variable, write_mat

MAX_CLASSES = 1000


def find_data_file(data: Path) -> Path:
    """The file itself, or the one .mat file in a folder."""
    if not data.exists():
        raise HistomarkError(f"{data} does not exist. Give a benchmark's .mat file.")
    if not data.is_dir():
        return data
    files = sorted(path for path in data.glob("[!.]*") if path.suffix.lower() == ".mat")
    if len(files) != 1:
        held = listing(path.name for path in files) or "no .mat file"
        raise HistomarkError(f"{data} holds {held}. Give the one .mat file that has the bags.")
    return files[0]


def read_bagset(path: Path) -> BagSet:
    """From a cell array `data` with a row for each bag: instances, candidate labels, true label.

    Partial-label sets (`data`, `partial_target`, `target`) are read too, as bags of one instance.
    """
    variables = read_mat(path)
    data = variable(variables, "data", path)
    if data.dtype != object and "partial_target" in variables:
        rows = _partial_label_rows(dense(data, str(path)), variables, path)
    elif data.dtype == object and data.ndim == 2 and data.shape[1] in (3, 4) and len(data):
        rows = [tuple(row[:3]) for row in data]
    else:
        raise HistomarkError(
            f"In {path}, data is {'a cell' if data.dtype == object else 'an'} array of shape {data.shape}. "
            "Save a cell array with three columns (instances, candidate labels, true label), a row a bag."
        )
    return _bagset(rows, path)


def write_bagset(path: Path, bagset: BagSet) -> None:
    cells = np.empty((len(bagset.bags), 3), dtype=object)
    for row, bag in enumerate(bagset.bags):
        cells[row, 0] = bag.reshape(len(bag), -1)
        cells[row, 1] = np.flatnonzero(bagset.candidates[row]).astype(np.uint16) + 1
        cells[row, 2] = np.uint16(bagset.labels[row] + 1)
    write_mat(path, {"data": cells})


def _partial_label_rows(
    instances: np.ndarray, variables: dict[str, Any], path: Path
) -> list[tuple[Any, ...]]:
    columns = []
    for name in ("partial_target", "target"):
        marks = dense(variable(variables, name, path), f"{name} in {path}")
        if marks.dtype.kind not in "buif" or marks.ndim != 2 or len(instances) not in marks.shape:
            raise HistomarkError(
                f"In {path}, {name} lacks a column of 0s and 1s for each of the {len(instances)} rows "
                "of data. Save it with a row for each class."
            )
        by_instance = marks.T if marks.shape[1] == len(instances) else marks
        columns.append([np.flatnonzero(row > 0) + 1 for row in by_instance])
    return list(zip(instances[:, None], *columns, strict=True))


def _bagset(rows: list[tuple[Any, ...]], path: Path) -> BagSet:
    names = [f"{number} of {path.name}" for number in range(1, len(rows) + 1)]
    bags: list[np.ndarray] = []
    sets, labels = [], []
    for name, (instances, candidates, label) in zip(names, rows, strict=True):
        bags.append(checked_bag(dense(instances, f"Bag {name}"), name, bags[0].shape[1] if bags else None))
        sets.append(counting_numbers(candidates, f"The candidate labels of bag {name}"))
        labels.append(counting_numbers(label, f"The true label of bag {name}"))
        if len(labels[-1]) != 1:
            raise HistomarkError(
                f"Bag {name} has {len(labels[-1])} true labels. Give it one, in the third column; "
                "the candidates go in the second."
            )
    classes = np.unique(np.concatenate(sets + labels))
    if len(classes) > MAX_CLASSES:
        raise HistomarkError(
            f"{path} names {len(classes):,} classes, and {MAX_CLASSES:,} is the most. Check its labels."
        )
    mask = checked_candidates([np.isin(classes, numbers) for numbers in sets], len(bags), names)
    return BagSet(path.stem, tuple(bags), mask, np.searchsorted(classes, np.concatenate(labels)))
