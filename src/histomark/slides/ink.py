"""Pen marks and black areas, told from stains by colour and by their lack of texture."""

import cv2
import numpy as np

from histomark.slides.glass import WINDOW, Appearance
from histomark.slides.stains import is_pink

# Pens draw broader lines than this; nuclei, red cells and pigment are finer.
THINNEST_STROKE_UM = 30
GAP_UM = 60
MOST_STROKES = 8
BAND_ROWS = 64
SMALLEST_STROKE_UM = 60


def find_ink(look: Appearance) -> np.ndarray:
    """Where (height, width) there is ink, or nothing but black."""
    strokes = _featureless(look)
    ink = _black(look) | _green(look) | _blue(look) | strokes | _continued(strokes, look)
    ink = look.morph(ink, cv2.MORPH_OPEN, max(THINNEST_STROKE_UM, 4 * look.mpp))
    return look.morph(ink, cv2.MORPH_CLOSE, GAP_UM)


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
    marked = ((look.chroma > 0.12) | (look.density[1] > 0.6)) & ~is_pink(*look.density)
    even = marked.copy()
    for top in range(0, len(even), BAND_ROWS):  # bands stay in the cache, and most hold nothing to judge
        if (band := even[top : top + BAND_ROWS]).any():
            margin = min(top, WINDOW)
            rgb = look.rgb[top - margin : top + BAND_ROWS + WINDOW]
            band &= _is_even(rgb, look.flat)[margin : margin + len(band)]
    even = look.morph(even, cv2.MORPH_OPEN, max(20, 4 * look.mpp))
    return marked & look.morph(even, cv2.MORPH_DILATE, 4 * look.mpp)


def _is_even(rgb: np.ndarray, flat: float) -> np.ndarray:
    """Without change in at least one direction, as a stroke is even at its edges.

    The structure tensor's determinant over its trace is close to its lesser eigenvalue.
    """
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    dx, dy = (cv2.Scharr(grey, cv2.CV_32F, x, 1 - x, scale=1 / 32) for x in (1, 0))
    xx, xy, yy = (cv2.blur(a * b, (WINDOW, WINDOW)) for a, b in ((dx, dx), (dx, dy), (dy, dy)))
    trace = xx + yy
    return xx * yy - xy * xy <= trace * ((0.5 * flat) ** 2 + 0.01 * trace)


def _continued(strokes: np.ndarray, look: Appearance) -> np.ndarray:
    """Follow strokes from glass onto tissue: under a pen, nothing is lighter than the pen on glass."""
    if not strokes.any():
        return strokes
    # Every second pixel is enough for lines as broad as a pen's.
    seeds, rgb = strokes[::2, ::2].astype(np.uint8), look.rgb[::2, ::2]
    lightest = cv2.dilate(look.rgb, np.ones((3, 3), np.uint8))[::2, ::2].copy()
    _, parts, stats, _ = cv2.connectedComponentsWithStats(seeds)
    depth, covered = _depth(seeds), np.zeros_like(seeds)
    for part in 1 + np.argsort(-stats[1:, cv2.CC_STAT_AREA], kind="stable")[:MOST_STROKES]:
        if stats[part, cv2.CC_STAT_AREA] < (SMALLEST_STROKE_UM / 2 / look.mpp) ** 2:
            break
        stroke = parts == part
        pen = np.quantile(rgb[stroke & (depth >= depth[stroke].max() / 2)], 0.75, axis=0)
        if pen.min() > 110:
            continue  # ordinary tissue is as dark as so faint a stroke
        darker = cv2.inRange(lightest, np.zeros(3), pen + 12)
        covered |= _touching(_narrow(darker, 1.5 * depth[stroke].max() + 1), stroke)
    height, width = strokes.shape
    return cv2.resize(covered, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)[:height, :width] > 0


def _depth(marked: np.ndarray) -> np.ndarray:
    return cv2.distanceTransform(marked, cv2.DIST_L2, 3)


def _narrow(marked: np.ndarray, radius: float) -> np.ndarray:
    """What is left once every disc of this radius is gone: dark tissue is broader than the stroke."""
    far_from_a_centre = _depth((_depth(marked) < radius).view(np.uint8)) > 2 * radius
    return (marked > 0) & far_from_a_centre


def _touching(marked: np.ndarray, seed: np.ndarray) -> np.ndarray:
    count, pieces = cv2.connectedComponents(marked.view(np.uint8))
    touches = np.bincount(pieces[seed & marked], minlength=count) > 0
    return touches.take(np.asarray(pieces, np.int32))
