"""Colours that readers with a colour-vision deficiency can tell apart, and that show on pink tissue."""

from collections.abc import Sequence

import numpy as np

from histomark.task.task import Task

# Okabe and Ito's set, then colours of Paul Tol's muted scheme.
DISTINCT = (
    *("#0072b2", "#e69f00", "#009e73", "#d55e00", "#56b4e9", "#cc79a7", "#f0e442", "#000000"),
    *("#332288", "#999933", "#882255", "#999999"),
)
_GRADES = ("#0072b2", "#56b4e9", "#e6b800", "#c23b00")
# (rank, colour), from ColorBrewer's RdYlBu. The stops are uneven so that only the top fifth is warm.
ATTENTION_STOPS = (
    (0.0, "#313695"),
    (0.3, "#4575b4"),
    (0.6, "#abd9e9"),
    (0.75, "#ffffbf"),
    (0.85, "#fdae61"),
    (0.94, "#d73027"),
    (1.0, "#a50026"),
)


def distinct_colours(count: int) -> tuple[str, ...]:
    """`#rrggbb` for series that have no order. Past twelve they repeat."""
    return tuple(DISTINCT[index % len(DISTINCT)] for index in range(count))


def class_colours(task: Task) -> tuple[str, ...]:
    """`#rrggbb` for each class, the same in every figure and map. Grades run from blue to red."""
    count = len(task.classes)
    if not task.ordinal:
        return distinct_colours(count)
    grades = _blend(np.linspace(0, 1, count), np.linspace(0, 1, len(_GRADES)), _GRADES)
    return tuple(f"#{colour.tobytes().hex()}" for colour in grades)


def attention_colours(ranks: np.ndarray) -> np.ndarray:
    """uint8 RGB (N, 3) for attention ranks (N,) between 0 and 1."""
    places, colours = zip(*ATTENTION_STOPS, strict=True)
    return _blend(ranks, np.array(places), colours)


def attention_gradient() -> str:
    """The same scale as a CSS background, low on the left, for a legend."""
    stops = ", ".join(f"{colour} {place:.0%}" for place, colour in ATTENTION_STOPS)
    return f"linear-gradient(to right, {stops})"


def to_rgb(colours: Sequence[str]) -> np.ndarray:
    """uint8 (N, 3) from `#rrggbb` texts."""
    return np.array([list(bytes.fromhex(colour[1:])) for colour in colours], np.uint8)


def _blend(values: np.ndarray, places: np.ndarray, colours: Sequence[str]) -> np.ndarray:
    channels = [np.interp(values, places, channel) for channel in to_rgb(colours).T]
    return np.rint(np.stack(channels, axis=-1)).astype(np.uint8)
