"""Pen marks and black areas, told from stains by colour and by their lack of texture."""

import cv2
import numpy as np

from histomark.slides.glass import WINDOW, Appearance
from histomark.slides.stains import is_pink

# Pens draw broader lines than this; nuclei, red cells and pigment are finer.
THINNEST_STROKE_UM = 30
RIM_UM = 20
GAP_UM = 60
MOST_PENS = 4
SMALLEST_STROKE_UM = 150


def find_ink(look: Appearance) -> np.ndarray:
    """Where (height, width) there is ink, or nothing but black."""
    strokes = _featureless(look)
    ink = _black(look) | _green(look) | _blue(look) | strokes | _continued(strokes, look)
    ink = look.morph(
        look.morph(ink, cv2.MORPH_OPEN, max(THINNEST_STROKE_UM, 4 * look.mpp)), cv2.MORPH_CLOSE, GAP_UM
    )
    return look.morph(ink, cv2.MORPH_DILATE, max(RIM_UM, 2 * look.mpp))


def _black(look: Appearance) -> np.ndarray:
    """Dark in all three colours: even crowded nuclei pass some blue, and DAB and blood some red."""
    red, green, blue = look.density
    least = np.minimum(np.minimum(red, green), blue)
    dark = (least > 1.9) | ((least > 1.0) & (look.chroma < 0.25 * least))
    # DAB over haematoxylin can be as grey and as dark, but never as even.
    core = look.morph(dark & ((least > 1.9) | (look.texture < 5)), cv2.MORPH_OPEN, max(40, 4 * look.mpp))
    return dark & look.morph(core, cv2.MORPH_DILATE, 2 * WINDOW * look.mpp)


def _green(look: Appearance) -> np.ndarray:
    """Haematoxylin, eosin and DAB all absorb green well, so nothing stained passes it best."""
    red, green, blue = look.density
    return (red - green > 0.2) & (red - green > 1.2 * (green - blue))


def _blue(look: Appearance) -> np.ndarray:
    """A deeper blue than haematoxylin's."""
    red, green, blue = look.density
    return (red - blue > 0.85) & (red > 0.9 * green)


def _featureless(look: Appearance) -> np.ndarray:
    """Even colour that is not the pink of colloid or serum: thin ink, red ink and shadows."""
    marked = (look.chroma > 0.12) | (look.density[1] > 0.6)
    even = marked & ~is_pink(*look.density) & (look.texture < 1.5 * look.flat)
    even = look.morph(even, cv2.MORPH_OPEN, max(20, 2 * look.mpp))
    return look.morph(even, cv2.MORPH_DILATE, (WINDOW + 2) * look.mpp)


def _continued(strokes: np.ndarray, look: Appearance) -> np.ndarray:
    """Follow strokes from glass onto tissue: under a pen, nothing is lighter than the pen on glass."""
    covered = np.zeros_like(strokes)
    if not strokes.any():
        return covered
    _, parts, stats, _ = cv2.connectedComponentsWithStats(strokes.view(np.uint8))
    lightest = cv2.dilate(look.rgb, np.ones((WINDOW, WINDOW), np.uint8))
    for part in 1 + np.argsort(-stats[1:, cv2.CC_STAT_AREA], kind="stable")[:MOST_PENS]:
        on_stroke = parts[::2, ::2] == part
        pen = np.quantile(look.rgb[::2, ::2][on_stroke], 0.75, axis=0)
        is_dense = pen.min() < 75 or pen.max() < 120  # any tissue could be darker than a light pen
        if is_dense and stats[part, cv2.CC_STAT_AREA] > (SMALLEST_STROKE_UM / look.mpp) ** 2:
            count, pieces = cv2.connectedComponents(cv2.inRange(lightest, np.zeros(3), pen + 12))
            touches = np.bincount(pieces[::2, ::2][on_stroke], minlength=count) > 0
            touches[0] = False
            covered |= touches[pieces]
    return covered
