"""Where a slide's tissue lies."""

from dataclasses import dataclass

import cv2
import numpy as np

from histomark.slides.levels import Box


@dataclass(frozen=True)
class TissueMask:
    """Maps of one size (height, width) that cover `box`, the slide's bounds in level-0 pixels."""

    tissue: np.ndarray  # bool
    dropped: np.ndarray  # bool: ink, black and smudges
    overview: np.ndarray  # uint8 RGB
    box: Box
    note: str = ""  # completes a sentence on the slide, if the mask is near-empty or doubtful

    @property
    def share(self) -> float:
        """The part of the scanned area that is tissue."""
        return float(self.tissue.mean())


def coverage(image: np.ndarray, box: Box, coords: np.ndarray, size: int) -> np.ndarray:
    """The share (N,) of each level-0 square at `coords` (N, 2) that a bool map of `box` marks."""
    shape = np.array(image.shape[::-1])
    scale = shape / np.array(box[2:])
    sums = cv2.integral(image.view(np.uint8))

    def marked_before(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        # Interpolating the summed-area table counts parts of pixels exactly.
        column, row = np.minimum(x.astype(int), shape[0] - 1), np.minimum(y.astype(int), shape[1] - 1)
        u, v = x - column, y - row
        upper = sums[row, column] * (1 - u) + sums[row, column + 1] * u
        lower = sums[row + 1, column] * (1 - u) + sums[row + 1, column + 1] * u
        return upper * (1 - v) + lower * v

    x0, y0 = np.clip((coords - box[:2]) * scale, 0, shape).T
    x1, y1 = np.clip((coords - box[:2] + size) * scale, 0, shape).T
    area = marked_before(x1, y1) - marked_before(x0, y1) - marked_before(x1, y0) + marked_before(x0, y0)
    return area / (size**2 * scale.prod())
