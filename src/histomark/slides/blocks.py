"""Stream tiles in blocks, decoding each stored chunk once."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from histomark.slides.levels import WHITE, Box, DamagedChunkError, Level, best_level, resample
from histomark.slides.slide import Slide

BLOCK_BYTES = 6 * 2**20


@dataclass(frozen=True)
class TileBlock:
    index: np.ndarray  # int64 (n,): rows of the coordinates that were asked for
    pixels: np.ndarray  # uint8 (n, tile_px, tile_px, 3), the caller's to keep


def read_tiles(slide: Slide, coords: np.ndarray, size: int, tile_px: int) -> Iterator[TileBlock]:
    """The squares of `size` level-0 pixels at `coords` (N, 2), as `tile_px` pixels, from the top row down.

    A tile that touches damaged data is left out: count those by the indices that never come.
    Memory holds one block and about one row of stored chunks.
    """
    level = best_level(slide.levels, size / tile_px)
    side = max(1, round(size / level.downsample))
    corners = np.rint(np.reshape(coords, (-1, 2)) / level.downsample).astype(np.int64)
    order = np.lexsort(corners.T)
    boxes = [(x, y, side, side) for x, y in corners[order].tolist()]
    cutter = _Cutter(level, boxes)
    canvas = np.empty((side, side, 3), np.uint8)
    step = max(1, BLOCK_BYTES // (3 * tile_px**2))
    for start in range(0, len(boxes), step):
        batch = boxes[start : start + step]
        pixels = np.empty((len(batch), tile_px, tile_px, 3), np.uint8)
        kept: list[int] = []
        for number, box in enumerate(batch, start):
            tile = pixels[len(kept)]
            if cutter.cut(box, tile if side == tile_px else canvas):
                if side != tile_px:
                    resample(canvas, tile_px, tile_px, tile)
                kept.append(number)
        if kept:
            yield TileBlock(order[kept], pixels[: len(kept)])


class _Cutter:
    """Cuts known boxes from a level, keeping each chunk from its first use to its last."""

    def __init__(self, level: Level, boxes: list[Box]) -> None:
        self.level = level
        self.uses_left = Counter(place for box in boxes for place in level.chunks_under(box))
        self.chunks: dict[tuple[int, int], np.ndarray | None] = {}
        self.damaged: set[tuple[int, int]] = set()
        wanted = sum(width * height for _, _, width, height in boxes)
        self.is_sparse = 1.5 * wanted < len(self.uses_left) * math.prod(level.chunk_size)

    def cut(self, box: Box, canvas: np.ndarray) -> bool:
        """Fill the canvas; False if the box touches a damaged chunk."""
        if self.is_sparse and self.level.read_box:
            with suppress(DamagedChunkError):
                canvas[:] = self.level.read_box(box)
                return True
            return False
        canvas.fill(WHITE)
        whole = True
        for place in self.level.chunks_under(box):
            if (chunk := self._take(place)) is not None:
                self.level.paste(canvas, box, place, chunk)
            elif place in self.damaged:
                whole = False
        return whole

    def _take(self, place: tuple[int, int]) -> np.ndarray | None:
        if place not in self.chunks:
            try:
                self.chunks[place] = self.level.decode(*place)
            except DamagedChunkError:
                self.chunks[place] = None
                self.damaged.add(place)
        self.uses_left[place] -= 1
        return self.chunks[place] if self.uses_left[place] else self.chunks.pop(place)
