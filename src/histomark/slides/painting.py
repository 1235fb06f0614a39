"""Paint H&E-like tissue: amounts of haematoxylin and eosin, turned into light by Beer and Lambert's law."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

MPP = 0.5
GLASS = np.array([244, 243, 245])
# The density of a full dose (255) of each stain, in red, green and blue.
DYES = np.array([[1.45, 1.95, 0.85], [0.16, 1.25, 0.62]])
COARSE = 8  # regions are laid out on a grid this many pixels wide
SUBPIXEL = 4


@dataclass(frozen=True)
class Pattern:
    """How one kind of tissue looks. Lengths are pixels at 0.5 um/px; doses run from 0 to 255."""

    spacing: float  # between cells, or between glands
    radius: float  # of a nucleus
    elongation: float
    nucleus: int  # dose of haematoxylin
    cytoplasm: tuple[int, int]  # doses of haematoxylin and eosin
    cell_radius: float = 0  # 0 for bare nuclei among fibres
    gland_radius: float = 0  # 0 for cells that form no glands
    nucleolus: bool = False


STROMA = Pattern(30, 2.6, 2.8, 170, (12, 80))
GLANDS = Pattern(82, 3.8, 1.5, 175, (38, 85), cell_radius=9, gland_radius=27)
LARGE_PALE = Pattern(25, 7.5, 1.2, 105, (26, 140), cell_radius=13, nucleolus=True)
SMALL_DARK = Pattern(11.5, 4.1, 1.1, 225, (45, 45), cell_radius=6)
CLEAR_CELLS = Pattern(26, 4.6, 1.15, 205, (4, 12), cell_radius=12)
PATTERNS = (STROMA, GLANDS, LARGE_PALE, SMALL_DARK, CLEAR_CELLS)


def smooth_noise(shape: tuple[int, ...], scale: float, rng: np.random.Generator) -> np.ndarray:
    """A float32 field (height, width) of about unit spread, with bumps `scale` pixels wide."""
    seeds = rng.standard_normal((int(shape[0] / scale) + 3, int(shape[1] / scale) + 3), np.float32)
    return cv2.resize(seeds, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


def paint(layout: np.ndarray, rng: np.random.Generator, gains: Sequence[float] = (1.0, 1.0)) -> np.ndarray:
    """uint8 RGB, COARSE times as large as `layout`, whose values index PATTERNS; -1 is glass.

    `gains` scale haematoxylin and eosin, as another laboratory's staining would.
    """
    height, width = (side * COARSE for side in layout.shape)
    flow = smooth_noise(layout.shape, 45, rng) * 50 + rng.uniform(0, 180)  # degrees
    doses = np.full((height, width, 2), STROMA.cytoplasm, np.uint8)
    _draw_fibres(doses, flow, rng)
    nuclei = np.zeros((height, width), np.uint8)
    for kind, pattern in enumerate(PATTERNS):
        _draw_cells(doses, nuclei, pattern, _scatter(layout == kind, pattern.spacing, rng), flow, rng)
    grain = 1 + 0.13 * smooth_noise((height, width), 2.5, rng)
    section = cv2.resize(cv2.blur((layout >= 0).astype(np.float32), (2, 2)), (width, height)) > 0.5
    haematoxylin = np.maximum(doses[..., 0], nuclei) * grain * section
    eosin = np.where(nuclei > 60, np.uint8(35), doses[..., 1]) * grain * section
    amounts = cv2.GaussianBlur(cv2.merge([haematoxylin, eosin]), (3, 3), 0.7)
    dyes = DYES.T * np.asarray(gains) / 255
    light = cv2.exp(cv2.transform(amounts, np.column_stack([-dyes, np.log(GLASS)])))
    return cv2.convertScaleAbs(light)


def _scatter(where: np.ndarray, spacing: float, rng: np.random.Generator) -> np.ndarray:
    """Points (n, 2) of a shaken honeycomb that fall on a coarse bool map."""
    limit = np.array(where.shape[::-1]) * COARSE
    x, y = np.meshgrid(np.arange(0.0, limit[0], spacing), np.arange(0, limit[1], spacing * 0.87))
    x[::2] += spacing / 2
    points = np.stack([x.ravel(), y.ravel()], axis=1) + rng.normal(0, spacing * 0.13, (x.size, 2))
    points = points[((points >= 0) & (points < limit)).all(axis=1)]
    return points[_at(where, points)]


def _at(field: np.ndarray, points: np.ndarray) -> np.ndarray:
    columns, rows = np.clip(points // COARSE, 0, np.array(field.shape[::-1]) - 1).astype(int).T
    return field[rows, columns]


def _draw_fibres(doses: np.ndarray, flow: np.ndarray, rng: np.random.Generator) -> None:
    """Wavy collagen along the flow, with a few pale clefts."""
    for dose, thickness, spacing in (((16, 125), 3, 26), ((4, 28), 2, 34), ((20, 160), 1, 30)):
        path = [_scatter(np.ones(flow.shape, bool), spacing, rng)]
        for _ in range(6):
            angle = np.radians(_at(flow, path[-1]) + rng.normal(0, 16, len(path[0])))
            path.append(path[-1] + 9 * np.stack([np.cos(angle), np.sin(angle)], axis=1))
        cv2.polylines(doses, list(np.stack(path, axis=1).astype(np.int32)), False, dose, thickness)


def _draw_cells(
    doses: np.ndarray,
    nuclei: np.ndarray,
    pattern: Pattern,
    centres: np.ndarray,
    flow: np.ndarray,
    rng: np.random.Generator,
) -> None:
    lumina: list[np.ndarray] = []
    if pattern.gland_radius:
        radii = pattern.gland_radius * rng.uniform(0.75, 1.15, len(centres))
        turns = rng.uniform(0, 180, len(centres))
        lumina = _ellipses(centres, radii * 0.62, 1.4, turns, rng)
        rings = np.reshape(_ellipses(centres, radii, 1.3, turns, rng, corners=16), (-1, 16, 2)) / 2**SUBPIXEL
        outward = (rings - centres[:, None]).reshape(-1, 2)
        centres, angles = rings.reshape(-1, 2), np.degrees(np.arctan2(outward[:, 1], outward[:, 0]))
    elif pattern.cell_radius:
        angles = rng.uniform(0, 180, len(centres))
    else:
        centres = centres + rng.normal(0, pattern.spacing / 4, centres.shape)
        angles = _at(flow, centres) + rng.normal(0, 10, len(centres))
    sizes, shades = rng.uniform(0.78, 1.22, (2, len(centres)))
    if pattern.cell_radius:
        bodies = _ellipses(centres, pattern.cell_radius * (1 + sizes) / 2, 1.15, angles, rng)
        for body, shade in zip(bodies, shades.tolist(), strict=True):
            cv2.fillConvexPoly(doses, body, [dose * shade for dose in pattern.cytoplasm], shift=SUBPIXEL)
        if not pattern.gland_radius:
            cv2.polylines(doses, bodies, True, (34, 105), shift=SUBPIXEL)
    for lumen in lumina:
        cv2.fillConvexPoly(doses, lumen, (0, 5), shift=SUBPIXEL)
    outlines = _ellipses(centres, pattern.radius * sizes, pattern.elongation, angles, rng)
    for outline, shade in zip(outlines, shades.tolist(), strict=True):
        cv2.fillConvexPoly(nuclei, outline, min(255, pattern.nucleus * shade), shift=SUBPIXEL)
    if pattern.nucleolus:
        cv2.polylines(nuclei, outlines, True, 180, shift=SUBPIXEL)
        for spot in _ellipses(centres + rng.normal(0, 1.5, centres.shape), 1.5 * sizes, 1, angles, rng):
            cv2.fillConvexPoly(nuclei, spot, 240, shift=SUBPIXEL)


def _ellipses(
    centres: np.ndarray,
    radii: np.ndarray,
    elongation: float,
    degrees: np.ndarray,
    rng: np.random.Generator,
    corners: int = 10,
) -> list[np.ndarray]:
    """Slightly ragged outlines (corners, 2), in OpenCV's fixed point."""
    around = np.linspace(0, 2 * np.pi, corners, endpoint=False)
    shape = np.cos(around) * elongation**0.5 + 1j * np.sin(around) / elongation**0.5
    ragged = rng.uniform(0.92, 1.08, (len(centres), corners))
    points = shape * ragged * (radii * np.exp(1j * np.radians(degrees)))[:, None]
    outlines = np.stack([points.real, points.imag], axis=2) + centres[:, None]
    return list((outlines * 2**SUBPIXEL).astype(np.int32))
