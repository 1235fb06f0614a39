"""One slide of any format, addressed in level-0 pixels."""

import math
from pathlib import Path
from typing import Self

import numpy as np
from openslide import OpenSlide

from histomark.errors import HistomarkError
from histomark.slides.levels import (
    WHITE,
    Box,
    DamagedChunkError,
    Level,
    Scan,
    best_level,
    resample,
    unreadable,
)
from histomark.slides.plain import open_picture
from histomark.slides.resolution import Resolution, resolve
from histomark.slides.tiff import is_tiff, open_tiff
from histomark.slides.vendors import open_vendor_format

MAX_SIDE = 1_000_000
MAX_UNTILED_PIXELS = 20_000**2
PIECE_PIXELS = 4096**2

Area = tuple[float, float, float, float]  # x, y, width, height in level-0 pixels


class Slide:
    """Made by `open_slide`. Reading is safe from several threads at once."""

    def __init__(self, path: Path, scan: Scan, resolution: Resolution) -> None:
        self.path = path
        self.format = scan.format
        self.levels = scan.levels
        self.size = scan.levels[0].size
        self.bounds: Box = scan.bounds or (0, 0, *self.size)
        self.magnification = scan.magnification
        self.resolution = resolution
        self.mpp = resolution.mpp
        self.close = scan.close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def require_mpp(self) -> float:
        if self.mpp is None:
            fallback = ", or give --slide-mpp" if self.resolution.origin == "none" else ""
            raise HistomarkError(
                f"{self.path.name} {self.resolution.note}. Add an mpp column to the label table{fallback}."
            )
        return self.mpp

    def read(
        self, x: float, y: float, width: float, height: float, out_width: int, out_height: int
    ) -> np.ndarray:
        """A level-0 box as uint8 RGB (out_height, out_width, 3); white where unscanned or damaged."""
        return self.survey((x, y, width, height), out_width, out_height)[0]

    def survey(self, area: Area, out_width: int, out_height: int) -> tuple[np.ndarray, list[Area]]:
        """The pixels that `read` gives, and the level-0 boxes among them that are damaged at every level."""
        out = np.empty((out_height, out_width, 3), np.uint8)
        return out, _draw(out, self.levels, area)

    def thumbnail(self, max_side: int) -> np.ndarray:
        """The whole of `size`, from the origin, shrunk to fit `max_side`."""
        scale = min(1.0, max_side / max(self.size))
        width, height = (max(1, round(side * scale)) for side in self.size)
        return self.read(0, 0, *self.size, width, height)


def _draw(out: np.ndarray, levels: tuple[Level, ...], area: Area) -> list[Area]:
    """Draw a level-0 area on `out`, in halves while it is too large to hold. Returns the damaged parts."""
    (x, y, width, height), (rows, columns) = area, out.shape[:2]
    level = best_level(levels, min(width / columns, height / rows))
    scale = level.downsample
    if width * height / scale**2 > PIECE_PIXELS and rows > 1:
        upper = height * (rows // 2) / rows
        damaged = _draw(out[: rows // 2], levels, (x, y, width, upper))
        return damaged + _draw(out[rows // 2 :], levels, (x, y + upper, width, height - upper))
    left, top, right, bottom = (round(edge / scale) for edge in (x, y, x + width, y + height))
    box = left, top, max(1, right - left), max(1, bottom - top)
    canvas = np.full((box[3], box[2], 3), WHITE, np.uint8)
    damaged = []
    for place in level.chunks_under(box):
        try:
            chunk = level.decode(*place)
        except DamagedChunkError:
            chunk, lost = _redraw(levels, level, place)
            damaged += lost
        if chunk is not None:
            level.paste(canvas, box, place, chunk)
    resample(canvas, columns, rows, out)
    return damaged


def _redraw(
    levels: tuple[Level, ...], level: Level, place: tuple[int, int]
) -> tuple[np.ndarray | None, list[Area]]:
    """A damaged chunk from the finer levels: at a coarse one, it would hide much sound tissue."""
    width, height = (side * level.downsample for side in level.chunk_size)
    area = place[0] * width, place[1] * height, width, height
    finer = tuple(other for other in levels if other.downsample < level.downsample)
    if not finer:
        return None, [area]
    chunk = np.empty((*level.chunk_size[::-1], 3), np.uint8)
    return chunk, _draw(chunk, finer, area)


def open_slide(path: Path | str, mpp: float | None = None, fallback_mpp: float | None = None) -> Slide:
    """Read a slide's header. `mpp` overrides its resolution; `fallback_mpp` serves if it records none."""
    path = Path(path)
    try:
        scan = _open_scan(path)
    except HistomarkError:
        raise
    except OSError as error:
        raise unreadable(path, error) from error
    except Exception as error:  # a damaged header fails inside the format libraries in any number of ways
        raise HistomarkError(f"{path.name} is damaged or cut off ({error}). Copy it again.") from error
    try:
        _check_size(path, scan)
        return Slide(path, scan, resolve(path.name, scan.mpp, scan.magnification, mpp, fallback_mpp))
    except HistomarkError:
        scan.close()
        raise


def _open_scan(path: Path) -> Scan:
    if path.stat().st_size == 0:
        raise HistomarkError(f"{path.name} is empty (0 bytes). Copy it again.")
    vendor = OpenSlide.detect_format(path)
    if vendor in (None, "aperio", "generic-tiff") and is_tiff(path):
        return open_tiff(path)
    if vendor is not None:
        return open_vendor_format(path)
    if path.suffix.lower() == ".mrxs":  # by itself it is only a small JPEG preview
        raise HistomarkError(
            f"{path.name} lacks its data. Put its folder {path.stem}, with Slidedat.ini in it, beside it."
        )
    if picture := open_picture(path):
        return picture
    raise HistomarkError(
        f"{path.name} is damaged, or in no slide format that is known here. "
        "Copy it again, or export it from the scanner's software as SVS or OME-TIFF."
    )


def _check_size(path: Path, scan: Scan) -> None:
    width, height = scan.levels[0].size
    if not 0 < min(width, height) <= max(width, height) <= MAX_SIDE:
        raise HistomarkError(
            f"{path.name} claims {width:,} x {height:,} pixels, and the limit is {MAX_SIDE:,} a side. "
            "Export the part that holds tissue."
        )
    if math.prod(scan.levels[0].chunk_size) > MAX_UNTILED_PIXELS:
        raise HistomarkError(
            f"{path.name} has {width:,} x {height:,} pixels in one piece, and the limit is "
            f"{MAX_UNTILED_PIXELS:,}. Convert it with: vips tiffsave IN OUT.tif --tile --pyramid --bigtiff"
        )
