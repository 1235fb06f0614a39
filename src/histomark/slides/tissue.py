"""Tell tissue from glass, by colour and by texture, in an overview of the slide."""

import math

import cv2
import numpy as np

from histomark.slides.glass import Appearance, measure
from histomark.slides.ink import find_ink
from histomark.slides.levels import best_level
from histomark.slides.mask import TissueMask
from histomark.slides.slide import Area, Slide

FINEST_MPP = 3.5
MAX_PIXELS = 6_000_000
USUAL_MPP = 0.5  # only to size the filters for a slide of unknown resolution

STRONG_CHROMA, FAINT_CHROMA = 0.1, 0.03
MIN_TINT = 0.1  # chroma per unit of density, under which a whole object is grey dirt
HALO = 0.08
INK_RIM_UM = 25
SPECK_UM = 16
FAT_CELL_UM = 90
LARGEST_HOLE_UM = 160
SMALLEST_PIECE_UM = 50
TISSUE_TEXTURE = 5.0
NEAR_EMPTY_MM2, NEAR_EMPTY_SHARE = 1.0, 0.02


def find_tissue(slide: Slide) -> TissueMask:
    width, height = slide.bounds[2:]
    scale = _overview_scale(slide)
    rgb, damaged = slide.survey(slide.bounds, max(1, round(width / scale)), max(1, round(height / scale)))
    if _is_dark_field(rgb):
        nothing = np.zeros(rgb.shape[:2], bool)
        return TissueMask(nothing, ~nothing, rgb, slide.bounds, "is dark, like a fluorescence scan")
    look = measure(rgb, scale * (slide.mpp or USUAL_MPP))
    tissue, dropped = segment(look)
    note = _doubt(tissue, dropped, look)
    _mark(tissue, damaged, slide)
    return TissueMask(tissue, dropped, rgb, slide.bounds, note)


def _overview_scale(slide: Slide) -> float:
    """A whole multiple of one level's downsample, which is much the quickest to shrink to."""
    least = max(1, FINEST_MPP / (slide.mpp or USUAL_MPP), math.sqrt(math.prod(slide.bounds[2:]) / MAX_PIXELS))
    stored = best_level(slide.levels, 1.3 * least).downsample
    return stored * math.ceil(least / stored)


def _is_dark_field(rgb: np.ndarray) -> bool:
    sample = rgb[::5, ::5]
    lit, light = np.mean(sample.max(axis=2) > 30), np.mean(sample.min(axis=2) > 100)
    return bool(lit < 0.8 and light <= 0.01 * lit)


def segment(look: Appearance) -> tuple[np.ndarray, np.ndarray]:
    """Bool maps of tissue and of what was dropped as ink or black."""
    ink = find_ink(look)
    inky = look.morph(ink, cv2.MORPH_DILATE, max(INK_RIM_UM, 4 * look.mpp))
    coloured = (look.chroma > STRONG_CHROMA) | ((look.chroma > FAINT_CHROMA) & (look.texture > look.flat))
    seen = (coloured | _fine_detail(look)) & ~inky & ~_halo(look)
    tissue = _bridged(_without_specks(seen, SPECK_UM / look.mpp), look)
    tissue |= _holes(tissue, LARGEST_HOLE_UM / look.mpp)
    tissue = look.morph(tissue & ~ink, cv2.MORPH_OPEN, max(20, 2 * look.mpp))
    return _without_dirt(tissue, look), ink


def _fine_detail(look: Appearance) -> np.ndarray:
    """Thin things darker than their surroundings: faint nuclei and the walls of fat cells, but no edges."""
    depth = cv2.morphologyEx(cv2.extractChannel(look.rgb, 1), cv2.MORPH_BLACKHAT, np.ones((5, 5), np.uint8))
    return depth > 4 * look.flat


def _halo(look: Appearance) -> np.ndarray:
    """What is so much fainter than something near it that it may be the ringing of JPEG compression."""
    density = np.maximum(look.density[0], look.density[1])
    return density < HALO * np.minimum(cv2.dilate(density, np.ones((11, 11), np.uint8)), 1.5)


def _without_specks(marked: np.ndarray, side: float) -> np.ndarray:
    _, parts, stats, _ = cv2.connectedComponentsWithStats(marked.view(np.uint8))
    return marked & (stats[:, cv2.CC_STAT_AREA] >= side**2).take(np.asarray(parts, np.int32))


def _bridged(marked: np.ndarray, look: Appearance) -> np.ndarray:
    """Fill gaps up to a fat cell's width, but not those between tissue and the slide's edge."""
    pad = len(look.disc(FAT_CELL_UM))
    return look.morph(np.pad(marked, pad), cv2.MORPH_CLOSE, FAT_CELL_UM)[pad:-pad, pad:-pad].copy()


def _holes(tissue: np.ndarray, side: float) -> np.ndarray:
    """Gaps smaller than a square of `side` pixels, with tissue all around them."""
    _, parts, stats, _ = cv2.connectedComponentsWithStats((~tissue).view(np.uint8), connectivity=4)
    is_hole = stats[:, cv2.CC_STAT_AREA] < side**2
    is_hole[np.r_[0, parts[0], parts[-1], parts[:, 0], parts[:, -1]]] = False
    return is_hole.take(np.asarray(parts, np.int32))


def _without_dirt(tissue: np.ndarray, look: Appearance) -> np.ndarray:
    """Drop specks, and objects without any tint: dust, bubbles and the edge of the coverslip."""
    count, parts = cv2.connectedComponents(tissue.view(np.uint8))
    part = parts[tissue]
    area, chroma, density = (
        np.bincount(part, weights, count) for weights in (None, look.chroma[tissue], look.density[1][tissue])
    )
    is_tissue = (area >= (SMALLEST_PIECE_UM / look.mpp) ** 2) & (chroma > MIN_TINT * np.abs(density))
    return is_tissue.take(np.asarray(parts, np.int32))


def _doubt(tissue: np.ndarray, dropped: np.ndarray, look: Appearance) -> str:
    count = np.count_nonzero(tissue)
    if (
        np.count_nonzero(dropped & (look.chroma > STRONG_CHROMA) & (look.texture > TISSUE_TEXTURE))
        > count / 2
    ):
        return "lost much of its coloured area as ink, which may be a blue or green stain"
    area = count * (look.mpp / 1000) ** 2
    if area < NEAR_EMPTY_MM2 and count < NEAR_EMPTY_SHARE * tissue.size:
        return f"is nearly empty, with {area:.2f} mm2 of tissue"
    return ""


def _mark(tissue: np.ndarray, areas: list[Area], slide: Slide) -> None:
    """Count damaged areas as tissue, so that their tiles are tried, and reported when they fail."""
    scale = np.array(tissue.shape[::-1]) / slide.bounds[2:]
    for area in areas:
        corner = np.subtract(area[:2], slide.bounds[:2])
        (left, top), (right, bottom) = np.rint(np.maximum([corner, corner + area[2:]], 0) * scale).astype(int)
        tissue[top:bottom, left:right] = True
