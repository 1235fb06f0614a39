"""Screen tiles for focus as they are read: blur of a few microns does not show in an overview."""

import math

import cv2
import numpy as np

from histomark.slides.stains import DENSITY, is_pink

JUDGED_MPP = 1.0
NOISE = 0.45  # grey levels of fine detail that a sensor and JPEG leave on bare glass
MIN_SHARPNESS = 0.42  # sharp tissue has 0.55 to 1.8; a Gaussian blur of 1.5 um brings it to about 0.38


def in_focus(pixels: np.ndarray, mpp: float) -> np.ndarray:
    """Whether (n,) each uint8 tile (n, px, px, 3) at `mpp` um/px is neither blurred nor blank."""
    shrink = max(1, round(JUDGED_MPP / mpp))
    return np.array([_is_sharp(tile, shrink) for tile in pixels], dtype=bool)


def _is_sharp(tile: np.ndarray, shrink: int) -> bool:
    """Compare fine detail with coarse, a ratio that the depth of staining leaves alone."""
    side = max(1, len(tile) // shrink)
    green = cv2.extractChannel(tile, 1)[: side * shrink, : side * shrink]
    image = cv2.resize(green, (side, side), interpolation=cv2.INTER_AREA).astype(np.float32)
    soft, softer = cv2.GaussianBlur(image, (7, 7), 1), cv2.GaussianBlur(image, (17, 17), 2.5)
    fine, coarse = cv2.norm(image, soft) / side, cv2.norm(soft, softer) / side
    if coarse < NOISE and is_pink(*(DENSITY[round(mean)] for mean in cv2.mean(tile)[:3])):
        return True  # colloid and serum have no detail to lose
    return math.sqrt(max(fine**2 - NOISE**2, 0)) > MIN_SHARPNESS * coarse
