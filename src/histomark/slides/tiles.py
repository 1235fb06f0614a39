"""Lay a grid of tiles, sized in microns, over a slide's tissue."""

import math
from dataclasses import dataclass

import numpy as np

from histomark.errors import HistomarkError
from histomark.slides.levels import MAX_ENLARGEMENT
from histomark.slides.mask import TissueMask, coverage
from histomark.slides.regions import Regions
from histomark.slides.slide import Slide

# Part of every cache key: raise it when masks, grids or tiles' pixels change.
TILING_VERSION = 1

MIN_TISSUE = 0.25
MAX_DROPPED = 0.1
MAX_UPSCALING = 4.5
MAX_GRID = 5_000_000


@dataclass(frozen=True)
class TileGrid:
    coords: np.ndarray  # int64 (N, 2): x and y of top-left corners in level-0 pixels, row by row
    size: int  # level-0 pixels


def tile_size(slide: Slide, tile_px: int, mpp: float) -> int:
    """The side, in level-0 pixels, of a tile of `tile_px` pixels at `mpp` um/px."""
    slide_mpp = slide.require_mpp()
    if slide_mpp > mpp * MAX_UPSCALING:
        raise HistomarkError(
            f"{slide.path.name} was scanned at {slide_mpp:.3g} um/px, far too coarse for tiles at {mpp:g}. "
            "Scan it again, correct its resolution in an mpp column, or raise --mpp."
        )
    shrink = mpp / slide_mpp
    # Corners then fall on whole pixels of the coarser level that the tiles are read from.
    step = 2 ** max(0, math.floor(math.log2(shrink * MAX_ENLARGEMENT)))
    return step * max(1, round(tile_px * shrink / step))


def lay_tiles(
    slide: Slide, mask: TissueMask, tile_px: int, mpp: float, regions: Regions | None = None
) -> TileGrid:
    """The tiles with tissue, on a grid from the slide's origin; HistomarkError if there is none."""
    size = tile_size(slide, tile_px, mpp)
    if size > min(slide.size):
        raise HistomarkError(
            f"{slide.path.name} ({slide.size[0]} x {slide.size[1]} pixels) is smaller than one tile "
            f"({size} pixels). Check its resolution, or lower --tile-px."
        )
    coords = _grid(slide, size)
    coords = coords[coverage(mask.tissue, mask.box, coords, size) >= MIN_TISSUE]
    coords = coords[coverage(mask.dropped, mask.box, coords, size) <= MAX_DROPPED]
    if not len(coords):
        why = f" (it {mask.note})" if mask.note else ""
        raise HistomarkError(
            f"{slide.path.name} has no tissue that fills a tile{why}. Look at the scan, or leave it out."
        )
    if regions is not None:
        coords = coords[regions.contain(coords, size)]
        if not len(coords):
            raise HistomarkError(
                f"{slide.path.name} has no tissue tile inside the regions of {regions.path.name}. "
                "Check that they were drawn on this slide and are larger than a tile."
            )
    return TileGrid(coords, size)


def _grid(slide: Slide, size: int) -> np.ndarray:
    """Corners (N, 2) of the grid's squares that touch the bounds and lie wholly on the slide."""
    x, y, width, height = slide.bounds
    columns = np.arange(max(x, 0) // size * size, min(x + width, slide.size[0] - size + 1), size)
    rows = np.arange(max(y, 0) // size * size, min(y + height, slide.size[1] - size + 1), size)
    if len(columns) * len(rows) > MAX_GRID:
        raise HistomarkError(
            f"{slide.path.name} would be cut into {len(columns) * len(rows):,} tiles, and the limit is "
            f"{MAX_GRID:,}. Raise --tile-px or --mpp."
        )
    return np.stack(np.meshgrid(columns, rows), axis=-1).reshape(-1, 2).astype(np.int64)
