"""Aperio SVS, OME-TIFF and other TIFF files, read straight from their stored tiles."""

import logging
import math
import re
import struct
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TIFF, TiffFile, TiffPage, TiffPageSeries

from histomark.errors import HistomarkError
from histomark.slides.codecs import Decoder, decoders
from histomark.slides.levels import (
    DamagedChunkError,
    Level,
    Scan,
    cut_off,
    not_colour,
    on_white,
    unreadable,
    whole_image_level,
)

MICRONS_PER_TIFF_UNIT = {2: 25_400.0, 3: 10_000.0, 4: 1_000.0, 5: 1.0}
MICRONS_PER_UNIT = {
    "nm": 1e-3,
    "µm": 1.0,
    "μm": 1.0,
    "um": 1.0,
    "micron": 1.0,
    "mm": 1e3,
    "cm": 1e4,
    "m": 1e6,
}
SIDE_IMAGE = re.compile(r"^(label|macro|overview|thumbnail)( image| \d+x\d+|$)", re.IGNORECASE | re.MULTILINE)
LARGE_CHUNK_PIXELS = 4096**2

# Every fault that tifffile logs is reported here with the slide's name.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


def is_tiff(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def data_end(tiff: TiffFile) -> int:
    """How long the file must be to hold every tile and directory that it points to."""
    ends = [0]
    for frame in tiff.pages:
        for page in (frame.aspage(), *(frame.aspage().pages or ())):
            ends += page.subifds or ()
            if offsets := page.dataoffsets:
                last = max(offsets)
                ends.append(last + page.databytecounts[offsets.index(last)])
    return max(ends)


def _is_whole(tiff: TiffFile) -> bool:
    """tifffile passes over directories and tags that lie beyond the end, so look for their absence."""
    stream, layout = tiff.filehandle, tiff.tiff
    if not tiff.pages or any(len(page.dataoffsets) < math.prod(page.chunked) for page in tiff.pages):
        return False
    stream.seek(tiff.pages.next_page_offset or 0)
    (next_directory,) = struct.unpack(layout.offsetformat, stream.read(layout.offsetsize))
    return next_directory == 0 and data_end(tiff) <= stream.size


def open_tiff(path: Path) -> Scan:
    with ExitStack() as cleanup:
        tiff = cleanup.enter_context(TiffFile(path, _multifile=False))
        tiff.pages.cache = True
        if not _is_whole(tiff):
            raise cut_off(path)
        pyramid = _pyramid(tiff)
        base = pyramid[0][0]
        _check_colour(path, pyramid[0])
        read = partial(_read_bytes, tiff, threading.Lock())
        levels: list[Level] = []
        for planes in pyramid:
            stored, *shrunk = _levels(planes, base, read)
            # A stored level is cheaper to read than a finer one that its codec shrinks as far.
            finer = [level for level in levels if level.downsample * 1.1 < stored.downsample]
            levels = [*(finer or levels[:1]), stored, *shrunk]
        magnification = _aperio_field(base, "AppMag")
        name = "aperio" if base.is_svs else "ome-tiff" if tiff.is_ome else "tiff"
        return Scan(name, tuple(levels), _mpp(tiff, base), magnification, close=cleanup.pop_all().close)


def _pyramid(tiff: TiffFile) -> list[list[TiffPage]]:
    """For each level, largest first, its page, or its three pages if each colour has one."""
    if tiff.is_ome:
        return [_planes(level) for level in _main_series(tiff).levels]
    pages = [page.aspage() for page in tiff.pages]
    pages += [page.aspage() for page in pages[0].pages or ()]
    images = [page for page in pages if not SIDE_IMAGE.search(page.description)] or pages[:1]
    base = max(images, key=lambda page: page.imagewidth)
    smaller = {page.imagewidth: page for page in reversed(images) if _is_level_of(page, base)}
    return [[base], *([smaller[width]] for width in sorted(smaller, reverse=True))]


def _is_level_of(page: TiffPage, base: TiffPage) -> bool:
    """Scanners store levels in tiles, and label and macro images in strips of another shape."""
    ratio = page.imagewidth / base.imagewidth
    same_shape = abs(page.imagelength - base.imagelength * ratio) <= 2 + base.imagelength / base.imagewidth
    alike = page.samplesperpixel == base.samplesperpixel and page.dtype == base.dtype
    return page.is_tiled and ratio < 1 and same_shape and alike


def _main_series(tiff: TiffFile) -> TiffPageSeries:
    scans = [series for series in tiff.series if not SIDE_IMAGE.search(series.name)] or tiff.series
    return max(scans, key=lambda series: series.keyframe.imagewidth * series.keyframe.imagelength)


def _planes(series: TiffPageSeries) -> list[TiffPage]:
    count = 3 if series.axes == "CYX" and len(series) == 3 else 1
    return [page.aspage() for page in list(series)[:count] if page is not None]


def _check_colour(path: Path, planes: Sequence[TiffPage]) -> None:
    page = planes[0]
    is_ycbcr = page.photometric == PHOTOMETRIC.YCBCR and page.compression != COMPRESSION.NONE
    is_colour = page.photometric == PHOTOMETRIC.RGB or is_ycbcr or len(planes) == 3
    if not is_colour or page.dtype not in (np.uint8, np.uint16):
        raise not_colour(path)
    if page.compression not in TIFF.DECOMPRESSORS:
        raise HistomarkError(
            f"{path.name} has a compression that cannot be read ({page.compression}). "
            "Convert it to OME-TIFF with bfconvert."
        )


def _read_bytes(tiff: TiffFile, lock: threading.Lock, offset: int, count: int) -> bytes:
    try:
        with lock:
            tiff.filehandle.seek(offset)
            return tiff.filehandle.read(count)
    except OSError as error:
        raise unreadable(Path(tiff.filename), error) from error


def _levels(planes: Sequence[TiffPage], base: TiffPage, read: Callable[[int, int], bytes]) -> list[Level]:
    """A stored level, and the smaller ones that its codec gives for less work."""
    page = planes[0]
    width, height = page.imagewidth, page.imagelength
    chunk = (page.tilewidth, page.tilelength) if page.is_tiled else (width, min(page.rowsperstrip, height))
    columns, rows = math.ceil(width / chunk[0]), math.ceil(height / chunk[1])
    downsample = _downsample(page, base)

    def decode(plane_decoders: Sequence[Decoder], column: int, row: int) -> np.ndarray | None:
        parts = []
        for plane, decoder in zip(planes, plane_decoders, strict=True):
            for index in range(row * columns + column, len(plane.dataoffsets), columns * rows):
                if not plane.databytecounts[index]:
                    if base.is_svs and downsample > 1:
                        raise DamagedChunkError("Aperio's software left out a tile of a coarse level")
                    return None
                data = read(plane.dataoffsets[index], plane.databytecounts[index])
                try:
                    parts.append(decoder(data, index))
                except (ValueError, RuntimeError, IndexError) as error:
                    raise DamagedChunkError(str(error)) from error
        return _as_rgb(parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2))

    by_plane = [decoders(plane) for plane in planes]
    levels = [
        Level(
            downsample * factor,
            (width // factor, height // factor),  # a last, partial pixel would mix in the tile's padding
            (chunk[0] // factor, chunk[1] // factor),
            partial(decode, [choices[factor] for choices in by_plane]),
        )
        for factor in by_plane[0]
    ]
    if columns * rows == 1 and width * height > LARGE_CHUNK_PIXELS:
        return [whole_image_level((width, height), partial(levels[0].decode, 0, 0), downsample)]
    return levels


def _as_rgb(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype != np.uint8:
        pixels = (pixels >> 8).astype(np.uint8)
    return on_white(pixels) if pixels.shape[2] == 4 else pixels[..., :3]


def _downsample(page: TiffPage, base: TiffPage) -> float:
    """Scanners shrink by a whole factor and round the size, so the ratio of sizes is slightly off."""
    ratio = (base.imagewidth + base.imagelength) / (page.imagewidth + page.imagelength)
    for whole in (2 ** round(math.log2(ratio)), round(ratio)):
        errors = base.imagewidth / whole - page.imagewidth, base.imagelength / whole - page.imagelength
        if max(map(abs, errors)) < 1:
            return float(whole)
    return ratio


def _aperio_field(page: TiffPage, name: str) -> float | None:
    found = re.search(rf"\|\s*{name}\s*=\s*(\d*[.,]?\d+)", page.description)
    return float(found[1].replace(",", ".")) if found else None


def _mpp(tiff: TiffFile, page: TiffPage) -> tuple[float, float] | None:
    if mpp := _aperio_field(page, "MPP"):
        return mpp, mpp
    if tiff.ome_metadata and (stated := _ome_mpp(tiff.ome_metadata, page)):
        return stated
    unit = MICRONS_PER_TIFF_UNIT.get(page.resolutionunit)
    if tiff.imagej_metadata:
        unit = MICRONS_PER_UNIT.get(str(tiff.imagej_metadata.get("unit")).replace("\\u00B5", "µ"), unit)
    x, y = page.resolution
    return (unit / x, unit / y) if unit and "XResolution" in page.tags and x > 0 and y > 0 else None


def _ome_mpp(xml: str, page: TiffPage) -> tuple[float, float] | None:
    for pixels in ElementTree.fromstring(xml).iterfind(".//{*}Pixels"):
        if pixels.get("SizeX") == str(page.imagewidth) and "PhysicalSizeX" in pixels.attrib:
            x, y = (
                float(pixels.get(f"PhysicalSize{axis}", pixels.attrib["PhysicalSizeX"]))
                * MICRONS_PER_UNIT.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), math.nan)
                for axis in "XY"
            )
            return x, y
    return None
