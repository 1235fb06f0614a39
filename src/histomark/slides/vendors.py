"""Scanners' own formats (NDPI, MRXS, SCN, Philips, BIF, DICOM, CZI, ...), read through OpenSlide."""

import math
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
from openslide import OpenSlide, OpenSlideError
from tifffile import TiffFile

from histomark.slides import dicom
from histomark.slides.levels import Box, DamagedChunkError, Level, Scan, cut_off, on_white, unreadable
from histomark.slides.tiff import data_end, is_tiff

BLOCK_PX = 512


class _Handle:
    """An OpenSlide handle that outlives errors: after one, the library's own fails for ever."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.slide = OpenSlide(path)

    def read(self, level: int, downsample: float, box: Box) -> np.ndarray:
        corner = round(box[0] * downsample), round(box[1] * downsample)
        try:
            block = self.slide.read_region(corner, level, box[2:])
        except OpenSlideError:
            # The fault may be another thread's, so only a handle that no one else holds can tell.
            self.slide = self._reopen()
            try:
                with self._reopen() as private:
                    block = private.read_region(corner, level, box[2:])
            except OpenSlideError as error:
                raise DamagedChunkError(str(error)) from error
        return on_white(np.asarray(block))

    def _reopen(self) -> OpenSlide:
        try:
            return OpenSlide(self.path)
        except OpenSlideError as error:
            raise unreadable(self.path, error) from error

    def close(self) -> None:
        self.slide.close()


def open_vendor_format(path: Path) -> Scan:
    if _is_cut_off(path):
        raise cut_off(path)
    handle = _Handle(path)
    slide, properties = handle.slide, handle.slide.properties
    levels = tuple(_level(handle, number) for number in range(slide.level_count))
    x, y = _number(properties, "mpp-x"), _number(properties, "mpp-y")
    return Scan(
        properties["openslide.vendor"],
        levels,
        mpp=(x, y or x) if x else None,
        magnification=_number(properties, "objective-power"),
        bounds=_bounds(properties, slide.dimensions),
        close=handle.close,
    )


def _level(handle: _Handle, number: int) -> Level:
    downsample = handle.slide.level_downsamples[number]
    read = partial(handle.read, number, downsample)
    return Level(
        downsample,
        handle.slide.level_dimensions[number],
        (BLOCK_PX, BLOCK_PX),
        lambda column, row: read((column * BLOCK_PX, row * BLOCK_PX, BLOCK_PX, BLOCK_PX)),
        # At a fractional scale OpenSlide interpolates, so pixels depend on where a box starts.
        read_box=read if downsample.is_integer() else None,
    )


def _is_cut_off(path: Path) -> bool:
    """OpenSlide would notice only on reaching the missing tiles."""
    if dicom.is_dicom(path):
        return dicom.is_cut_off(path)
    if is_tiff(path):
        with TiffFile(path) as tiff:
            return data_end(tiff) > tiff.filehandle.size
    return False


def _number(properties: Mapping[str, str], name: str) -> float | None:
    value = float(properties.get(f"openslide.{name}", "nan"))
    return value if math.isfinite(value) else None


def _bounds(properties: Mapping[str, str], size: tuple[int, int]) -> Box:
    x, y, width, height = (
        int(_number(properties, f"bounds-{part}") or 0) for part in ("x", "y", "width", "height")
    )
    return x, y, width or size[0] - x, height or size[1] - y
