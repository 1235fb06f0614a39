"""Slides of real tissue whose every pixel is known to be tissue, glass, ink or blur."""

import zipfile
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from histomark.slides.painting import smooth_noise
from histomark.slides.stains import DENSITY, STAINS

SIDE, SOURCE_TILE, MPP = 3072, 150, 0.495
GLASS, TISSUE, INK_ON_GLASS, INK_ON_TISSUE, BLURRED = range(5)

_UNMIX = np.linalg.inv(STAINS)
_COUNTERSTAIN, _DAB = np.array([0.70, 0.60, 0.30]), np.array([0.27, 0.57, 0.78])
# From the tissue's optical density to the slide's.
STAININGS = {
    "H&E": np.eye(3),
    "H&E at 30%": 0.3 * np.eye(3),
    "H&E at 15%": 0.15 * np.eye(3),
    "counterstain only": np.outer(_UNMIX[:, 0], 0.35 * _COUNTERSTAIN),
    "DAB": np.outer(_UNMIX[:, 0], 0.4 * _COUNTERSTAIN) + np.outer(_UNMIX[:, 1], 1.2 * _DAB),
}
GROUNDS = {"white": (244, 243, 245), "grey": (205, 205, 205), "tinted": (232, 226, 214), "black": (0, 0, 0)}
PENS = {"green": (30, 125, 80), "blue": (35, 65, 170), "black": (25, 25, 30), "red": (205, 35, 50)}


def mosaic(data: Path, rng: np.random.Generator) -> np.ndarray:
    """uint8 RGB (SIDE, SIDE, 3) of colorectal tiles, with like tissues, fat among them, side by side."""
    count = -(-SIDE // SOURCE_TILE)
    with zipfile.ZipFile(data / "tissue" / "kather2016.zip") as archive:
        names = np.sort(rng.choice(archive.namelist(), count**2)).reshape(count, count)
        rows = [np.hstack([np.asarray(Image.open(archive.open(name))) for name in row]) for row in names]
    return np.rot90(np.roll(np.vstack(rows), 8 * SOURCE_TILE, axis=0), rng.integers(4))[:SIDE, :SIDE].copy()


def compose(
    tissue: np.ndarray, staining: str, ground: str, pen: str, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A slide's pixels and their truth: a section, a blurred patch, and strokes on and beside the section."""
    truth = np.zeros((SIDE, SIDE), np.uint8)
    centre = (rng.uniform(0.39, 0.43, 2) * SIDE).astype(int).tolist()
    cv2.ellipse(truth, centre, (int(0.37 * SIDE), int(0.35 * SIDE)), rng.uniform(0, 180), 0, 360, TISSUE, -1)
    glass = np.float32(GROUNDS["white" if ground == "black" else ground])
    density = cv2.max(cv2.transform(cv2.LUT(tissue, DENSITY - DENSITY[244]), STAININGS[staining].T), 0)
    light = cv2.exp(-cv2.copyTo(density, truth))

    patch = np.s_[512:1024, 1024:1536]
    light[patch] = cv2.GaussianBlur(light[patch], (0, 0), rng.uniform(4, 8))
    truth[patch] = BLURRED

    stroke = np.zeros_like(truth)
    path = (
        np.array([[0.9, 0.05], [0.88, 0.85], [0.1, 0.9]]) * SIDE,
        np.array([[0.9, 0.55], [0.45, 0.55]]) * SIDE,
    )
    cv2.polylines(stroke, [points.astype(np.int32) for points in path], False, 1, 420)
    inked = np.nonzero(stroke)
    thickness = rng.uniform(0.6, 1.1) * (1 + 0.08 * smooth_noise(truth.shape, 200, rng)[inked])
    light[inked] *= np.exp(np.log(np.float32(PENS[pen]) / 255) * thickness[:, None])
    truth[inked] = np.where(truth[inked] == GLASS, INK_ON_GLASS, INK_ON_TISSUE)

    noise = np.tile(rng.normal(0, 1.5, (512, 512, 3)).astype(np.float32), (SIDE // 512, SIDE // 512, 1))
    rgb = cv2.add(cv2.transform(light, np.diag(glass)), noise, dtype=cv2.CV_8U)
    if ground == "black":
        rgb[truth == GLASS] = 0
    return rgb, truth
