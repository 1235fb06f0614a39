"""Refuse bags and candidate sets that nothing can be learnt from, naming the bag. No torch here."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from histomark.errors import HistomarkError, listing


def checked_bag(bag: Any, name: object, dim: int | None = None) -> np.ndarray:
    """The bag as finite float32 (instances, dim); images, (instances, height, width), are flattened."""
    try:
        with np.errstate(over="ignore"):
            array = np.asarray(bag, dtype=np.float32)
    except (TypeError, ValueError) as error:
        raise HistomarkError(
            f"Bag {name} is not a table of numbers. Give one row an instance, all of one length."
        ) from error
    if array.size == 0:
        raise HistomarkError(f"Bag {name} is empty. Leave it out, or give it at least one instance.")
    if array.ndim < 2:
        raise HistomarkError(
            f"Bag {name} has shape {array.shape}, not (instances, features). "
            "For a bag of one instance, give a table of one row."
        )
    array = array.reshape(len(array), -1)
    if dim is not None and array.shape[1] != dim:
        raise HistomarkError(
            f"Bag {name} has {array.shape[1]} features an instance, where {dim} are expected. "
            "Describe all bags with the same features."
        )
    if not (np.isfinite(array.min()) and np.isfinite(array.max())):
        rows = np.flatnonzero(~np.isfinite(array).all(axis=1))
        raise HistomarkError(
            f"Bag {name} holds NaN or infinity (instance {listing(rows)}). Drop or fill in those instances."
        )
    return array


def checked_candidates(candidates: Any, bags: int, names: Sequence[object] | None = None) -> np.ndarray:
    """The candidate sets as bool (bags, classes), with at least one class a bag."""
    mask = np.array(candidates, dtype=bool)
    if bags == 0:
        raise HistomarkError("There are no bags. Give at least one.")
    if mask.ndim != 2 or len(mask) != bags:
        raise HistomarkError(f"There are {bags} bags but {len(mask)} labels. Give one label for each bag.")
    empty = [row if names is None else names[row] for row in np.flatnonzero(~mask.any(axis=1)).tolist()]
    if empty:
        raise HistomarkError(
            f"Bag {listing(empty)} has no candidate label. Give it at least one, or leave it out."
        )
    if mask.shape[1] < 2:
        raise HistomarkError("The labels name only one class. Learning needs at least two.")
    return mask
