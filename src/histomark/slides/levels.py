"""What every file format is reduced to: pyramid levels, each a grid of chunks that decode one by one."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import cv2
import numpy as np

from histomark.errors import HistomarkError

WHITE = 255
# A level may be this much coarser than asked for, so that 40x scans of 0.25 to 0.267 um/px are read halved.
MAX_ENLARGEMENT = 1.07

Box = tuple[int, int, int, int]  # x, y, width, height


class DamagedChunkError(Exception):
    """A chunk's stored bytes cannot be decoded."""


def cut_off(path: Path) -> HistomarkError:
    return HistomarkError(f"{path.name} is cut off: it ends before its image does. Copy it again.")


def unreadable(path: Path, error: Exception) -> HistomarkError:
    cause = getattr(error, "strerror", None) or error
    return HistomarkError(
        f"{path.name} cannot be read ({cause}). Check the file, its disk or what it links to."
    )


def not_colour(path: Path) -> HistomarkError:
    return HistomarkError(
        f"{path.name} is not an RGB image: it may be fluorescence or a mask. Give brightfield scans."
    )


@dataclass(frozen=True)
class Level:
    """The slide at one scale. `decode(column, row)` gives uint8 RGB, or None where nothing was scanned."""

    downsample: float
    size: tuple[int, int]
    chunk_size: tuple[int, int]
    decode: Callable[[int, int], np.ndarray | None]
    read_box: Callable[[Box], np.ndarray] | None = None  # if the format gives the same pixels for any box

    def chunks_under(self, box: Box) -> Iterator[tuple[int, int]]:
        """Column and row of every chunk that a box of this level's pixels touches."""
        x, y, width, height = box
        columns = _span(x, width, self.size[0], self.chunk_size[0])
        rows = _span(y, height, self.size[1], self.chunk_size[1])
        return ((column, row) for row, column in product(rows, columns))

    def paste(self, canvas: np.ndarray, box: Box, place: tuple[int, int], chunk: np.ndarray) -> None:
        """Copy the part of a chunk that lies in both the level and `box` to a canvas that shows `box`."""
        x, y, width, height = box
        left, top = place[0] * self.chunk_size[0], place[1] * self.chunk_size[1]
        x0, x1 = max(x, left), min(x + width, left + chunk.shape[1], self.size[0])
        y0, y1 = max(y, top), min(y + height, top + chunk.shape[0], self.size[1])
        if x0 < x1 and y0 < y1:
            canvas[y0 - y : y1 - y, x0 - x : x1 - x] = chunk[y0 - top : y1 - top, x0 - left : x1 - left]


@dataclass(frozen=True)
class Scan:
    """An open file: its levels, finest first, and what its header says."""

    format: str
    levels: tuple[Level, ...]
    mpp: tuple[float, float] | None = None
    magnification: float | None = None
    bounds: Box | None = None
    close: Callable[[], None] = field(default=lambda: None)


def _span(start: int, length: int, limit: int, step: int) -> range:
    first, end = max(start, 0), min(start + length, limit)
    return range(first // step, (end - 1) // step + 1) if first < end else range(0)


def best_level(levels: tuple[Level, ...], downsample: float) -> Level:
    """The coarsest level with enough detail."""
    fine_enough = [level for level in levels if level.downsample <= downsample * MAX_ENLARGEMENT]
    return max(fine_enough or levels[:1], key=lambda level: level.downsample)


def whole_image_level(
    size: tuple[int, int], load: Callable[[], np.ndarray | None], downsample: float = 1.0
) -> Level:
    """A level that only decodes whole, and so is kept in memory from its first use."""
    lock = threading.Lock()
    loaded: list[np.ndarray | None] = []

    def decode(column: int, row: int) -> np.ndarray | None:
        with lock:
            if not loaded:
                loaded.append(load())
        return loaded[0]

    return Level(downsample, size, size, decode)


def on_white(rgba: np.ndarray) -> np.ndarray:
    """RGB of an image with straight alpha, laid on white."""
    rgb, alpha = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), cv2.extractChannel(rgba, 3)
    if alpha.min() == 255:
        return rgb
    return WHITE - cv2.multiply(WHITE - rgb, cv2.merge([alpha] * 3), scale=1 / 255)


def resample(rgb: np.ndarray, width: int, height: int, out: np.ndarray | None = None) -> np.ndarray:
    """Average areas to shrink; near the same size that would only blur, so interpolate."""
    shrinks = max(rgb.shape[1] / width, rgb.shape[0] / height) > 1.25
    return cv2.resize(rgb, (width, height), out, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC)
