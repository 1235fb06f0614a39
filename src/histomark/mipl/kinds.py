"""Tell bags of small images from bags of other vectors."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from histomark.errors import HistomarkError
from histomark.heads.images import SIDE

Kind = Literal["images", "vectors"]
SAMPLE = 200  # bags, and instances of each


def bag_kind(bags: Sequence[np.ndarray], asked: str = "auto") -> Kind:
    """`images` if the instances are flat 28 x 28 pictures, or as `asked`."""
    if asked not in ("auto", "images", "vectors"):
        raise HistomarkError(f"There is no kind of bag called {asked!r}. Choose auto, images or vectors.")
    fits = bags[0].shape[1] == SIDE**2
    if asked == "images" and not fits:
        raise HistomarkError(
            f"An instance has {bags[0].shape[1]} values, and a {SIDE} x {SIDE} image has "
            f"{SIDE**2}. Treat these bags as vectors."
        )
    return (
        "images"
        if asked == "images" or (asked == "auto" and fits and _look_like_pictures(bags))
        else "vectors"
    )


def _look_like_pictures(bags: Sequence[np.ndarray]) -> bool:
    """A pixel is more like those beside and below it than one half a row away, on any scale of brightness."""
    rows = np.concatenate([bag[:SAMPLE] for bag in bags[:: len(bags) // SAMPLE + 1]], dtype=np.float64)
    rows -= rows.mean(axis=0)
    beside, below, far = (np.square(rows[:, lag:] - rows[:, :-lag]).mean() for lag in (1, SIDE, SIDE // 2))
    return max(beside, below) < 0.7 * far
