"""Pictures of a slide with what the model saw drawn over it.

Every tile is drawn from its own level-0 box, so tiles need not lie on one lattice and nothing
drifts towards the far corner.
"""

import io
from collections.abc import Iterable
from dataclasses import dataclass, replace

import cv2
import numpy as np
import pandas as pd
from PIL import Image

from histomark.report.palette import attention_colours, class_colours, to_rgb
from histomark.report.tiles import BOX, TOP_SHARE, attention_ranks, most_attended, tissue_indices
from histomark.slides.slide import Slide
from histomark.task.task import Task

Box = tuple[int, int, int, int]  # x, y, width and height in level-0 pixels

OPACITY = 0.6
_OUTLINE = (0, 60, 30)


@dataclass(frozen=True)
class SlideMap:
    """A picture of a level-0 box. Each `with_...` returns a new map, so one backdrop serves several."""

    pixels: np.ndarray  # uint8 (height, width, 3)
    box: Box
    blank: bool = False  # no slide lies beneath, so colours are laid on at full strength

    def with_attention(self, tiles: pd.DataFrame, opacity: float = OPACITY) -> "SlideMap":
        return self._painted(tiles, attention_colours(attention_ranks(tiles)), opacity)

    def with_top_attention(
        self, tiles: pd.DataFrame, share: float = TOP_SHARE, opacity: float = OPACITY
    ) -> "SlideMap":
        """Only the most attended tiles are coloured (PLCC, Fig. 7); the rest of the tissue fades."""
        faded = np.full((len(tiles), 3), 225 if self.blank else 255, np.uint8)
        top = most_attended(tiles, share)
        hot = attention_colours(np.full(len(top), 0.95))
        return self._painted(tiles, faded, opacity / 2)._painted(top, hot, opacity)

    def with_tissue(self, tiles: pd.DataFrame, task: Task, opacity: float = OPACITY) -> "SlideMap":
        classes = tissue_indices(tiles, task)
        known = classes >= 0
        return self._painted(tiles[known], to_rgb(class_colours(task))[classes[known]], opacity)

    def with_outlines(self, rings: Iterable[np.ndarray]) -> "SlideMap":
        """Closed outlines, each (points, 2) in level-0 pixels."""
        pixels = self.pixels.copy()
        lines = [np.rint(self._to_picture(ring) - 0.5).astype(np.int32) for ring in rings]
        cv2.polylines(pixels, lines, True, _OUTLINE, max(1, max(pixels.shape) // 400), cv2.LINE_AA)
        return replace(self, pixels=pixels)

    def _to_picture(self, points: np.ndarray) -> np.ndarray:
        x, y, width, height = self.box
        rows, columns = self.pixels.shape[:2]
        return (points - np.array([x, y])) * np.array([columns / width, rows / height])

    def _painted(self, tiles: pd.DataFrame, colours: np.ndarray, opacity: float) -> "SlideMap":
        # Where tiles overlap or share a pixel, the more attended one shows.
        order = np.argsort(tiles["attention"].to_numpy(), kind="stable")
        boxes = tiles[BOX].to_numpy(np.float64)[order]
        starts, ends = self._to_picture(boxes[:, :2]), self._to_picture(boxes[:, :2] + boxes[:, 2:])
        rows, columns = self.pixels.shape[:2]
        owners = _last_box_at_each_pixel(starts, ends, columns, rows)
        covered = owners >= 0
        weight = np.float32(1 if self.blank else opacity)
        pixels = self.pixels.copy()
        pixels[covered] = np.rint((1 - weight) * pixels[covered] + weight * colours[order][owners[covered]])
        return replace(self, pixels=pixels)


def backdrop(tiles: pd.DataFrame, slide: Slide | None, max_side: int = 800) -> SlideMap:
    """The slide's scanned area, or white around the tiles when there is no slide."""
    if slide is not None:
        return slide_backdrop(slide, max_side)
    box = extent(tiles)
    width, height = _fitted(box, max_side)
    return SlideMap(np.full((height, width, 3), 255, np.uint8), box, blank=True)


def slide_backdrop(slide: Slide, max_side: int = 800) -> SlideMap:
    return SlideMap(slide.read(*slide.bounds, *_fitted(slide.bounds, max_side)), slide.bounds)


def _fitted(box: Box, max_side: int) -> tuple[int, int]:
    width, height = (max(1, round(side * max_side / max(box[2:]))) for side in box[2:])
    return width, height


def extent(tiles: pd.DataFrame) -> Box:
    """The level-0 box around all the tiles, with a margin of half a tile."""
    size = int(tiles["size"].max())
    x, y = (int(tiles[axis].min()) - size // 2 for axis in "xy")
    return x, y, int(tiles["x"].max()) + size + size // 2 - x, int(tiles["y"].max()) + size + size // 2 - y


def tile_crop(slide: Slide, x: int, y: int, size: int, side: int = 128) -> np.ndarray:
    """One tile's pixels, uint8 (side, side, 3)."""
    return slide.read(int(x), int(y), int(size), int(size), side, side)


def to_jpeg(pixels: np.ndarray, quality: int = 80) -> bytes:
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "JPEG", quality=quality)
    return stream.getvalue()


def to_png(pixels: np.ndarray) -> bytes:
    """Smaller and sharper than JPEG for a map on white."""
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "PNG")
    return stream.getvalue()


def _last_box_at_each_pixel(starts: np.ndarray, ends: np.ndarray, width: int, height: int) -> np.ndarray:
    """(height, width): which of the boxes, given by corners (N, 2) in picture pixels, lies on top, or -1.

    A box owns the pixels whose centres it holds, and at least the pixel at its own centre.
    """
    first, last = np.floor(starts + 0.5), np.floor(ends + 0.5)
    thin = last <= first
    first[thin] = np.floor((starts + ends) / 2)[thin]
    last[thin] = first[thin] + 1
    (left, top), (right, bottom) = (
        np.clip(corner, 0, (width, height)).astype(np.int64).T for corner in (first, last)
    )
    # One entry for each pixel of each box's top row, moved down a row at a time.
    widths = right - left
    boxes = np.repeat(np.arange(len(widths)), widths)
    places = (top * width + left - (np.cumsum(widths) - widths))[boxes] + np.arange(len(boxes))
    heights = (bottom - top)[boxes]
    owners = np.full(height * width, -1)
    for row in range(heights.max(initial=0)):
        inside = heights > row
        np.maximum.at(owners, places[inside] + row * width, boxes[inside])
    return owners.reshape(height, width)
