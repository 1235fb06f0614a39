"""Candidate sets as users write them: plain labels, collections of labels, or a 0/1 matrix."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from histomark.errors import HistomarkError


def encode_candidates(candidates: Any, classes: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The classes (the sorted labels found, unless given) and the sets as bool (bags, classes).

    Rows of one length, two or more, that hold only 0 and 1 are a matrix; its columns are the classes.
    """
    entries = [_labels_of(entry) for entry in _rows(candidates)]
    if _is_matrix(entries):
        return _from_matrix(candidates, np.array(entries, dtype=bool), classes)
    sets = [[label for label in entry if not pd.isna(label)] for entry in entries]
    if classes is None:
        classes = _sorted_classes({label for entry in sets for label in entry})
    mask = [[label in entry for label in classes.tolist()] for entry in sets]
    return classes, np.array(mask, dtype=bool).reshape(len(sets), len(classes))


def _rows(candidates: Any) -> list[Any]:
    if not _is_collection(candidates):
        raise HistomarkError(
            f"The labels are {candidates!r}. Give one label, or one set of labels, for each bag."
        )
    return list(candidates.to_numpy() if isinstance(candidates, pd.DataFrame) else candidates)


def _is_collection(value: Any) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str | bytes)


def _labels_of(entry: Any) -> Any:
    entry = entry.tolist() if hasattr(entry, "tolist") else entry
    return entry if _is_collection(entry) else [entry]


def _is_matrix(entries: list[Any]) -> bool:
    if len({len(entry) for entry in entries}) != 1 or len(entries[0]) < 2:
        return False
    return all(isinstance(entry, list | tuple) and set(entry) <= {0, 1} for entry in entries)


def _from_matrix(given: Any, mask: np.ndarray, classes: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    if classes is None:
        named = isinstance(given, pd.DataFrame)
        return np.array(given.columns.tolist()) if named else np.arange(mask.shape[1]), mask
    if mask.shape[1] != len(classes):
        raise HistomarkError(
            f"The label matrix has {mask.shape[1]} columns for {len(classes)} classes. Give one a class."
        )
    return classes, mask


def _sorted_classes(labels: set[Any]) -> np.ndarray:
    try:
        return np.array(sorted(labels))
    except TypeError as error:
        raise HistomarkError(
            "The labels mix text and numbers. Write them all as one or the other."
        ) from error
