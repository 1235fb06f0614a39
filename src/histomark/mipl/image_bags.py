"""CRC-MIPL's four ways to make a bag from one image, which is uint8 RGB (height, width, 3).

Bags have the published shapes, whatever the image's size. The paper does not say how it resized its images
to get them, so the sizes here are the ones that give those shapes.
"""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

from histomark.errors import HistomarkError

ROWS = 8
BLOBS = 5  # to a side; the 3 x 3 inner ones have all four neighbours
BLOCKS = 32  # of 4 x 4 pixels, to a side
SEGMENTS = range(3, 7)
UNEXPLAINED = 0.25  # segments are added until they leave at most this share of the blocks' variance
KEYPOINTS = 5  # to a side
SIFT_SIDE = 160


def row_bag(image: np.ndarray) -> np.ndarray:
    """(8, 9): a row's mean colour, less that above, less that below (Maron and Ratan 1998). Rows wrap."""
    rows = _resized(image, ROWS).mean(axis=1)
    return np.hstack([rows, rows - np.roll(rows, 1, axis=0), rows - np.roll(rows, -1, axis=0)])


def sbn_bag(image: np.ndarray) -> np.ndarray:
    """(9, 15): a blob's mean colour, and how those above, right, below and left differ from it."""
    blobs = _resized(image, BLOBS)
    centre = blobs[1:-1, 1:-1]
    around = (blobs[:-2, 1:-1], blobs[1:-1, 2:], blobs[2:, 1:-1], blobs[1:-1, :-2])
    return np.concatenate([centre, *(other - centre for other in around)], axis=2).reshape(-1, 15)


def block_features(image: np.ndarray) -> np.ndarray:
    """(blocks, 6): mean Y, Cb and Cr, and the root mean square of Y's three Haar detail bands."""
    colours = cv2.cvtColor(_resized(image, 4 * BLOCKS), cv2.COLOR_RGB2YCrCb)[..., [0, 2, 1]]
    a, b, c, d = (colours[down::2, across::2, 0] for down in (0, 1) for across in (0, 1))
    bands = np.stack([a - b + c - d, a + b - c - d, a - b - c + d], axis=2) / 2
    return np.dstack([_shrunk(colours, BLOCKS), np.sqrt(_shrunk(bands**2, BLOCKS))]).reshape(-1, 6)


def kmeans_bag(image: np.ndarray) -> np.ndarray:
    """(3 to 6, 6): the mean features of each k-means segment of the blocks (Zhang et al. 2002)."""
    blocks = block_features(image)
    spread = np.square(blocks - blocks.mean(axis=0)).sum()
    # Starting from bands of brightness leaves nothing to chance.
    ranks = blocks[:, 0].argsort(kind="stable").argsort()
    stop = (cv2.TERM_CRITERIA_MAX_ITER | cv2.TERM_CRITERIA_EPS, 30, 1e-4)
    for count in SEGMENTS:
        start = (ranks * count // len(blocks)).astype(np.int32)[:, None]
        left, _, centres = cv2.kmeans(blocks, count, start, stop, 1, cv2.KMEANS_USE_INITIAL_LABELS)
        if left <= UNEXPLAINED * spread + 1e-6:
            break
    return centres


def sift_bag(image: np.ndarray) -> np.ndarray:
    """(25, 128): an upright SIFT descriptor of each cell of a 5 x 5 grid (Lowe 2004)."""
    grey = np.rint(255 * cv2.cvtColor(_resized(image, SIFT_SIDE), cv2.COLOR_RGB2GRAY)).astype(np.uint8)
    cell = SIFT_SIDE / KEYPOINTS
    middles = (np.arange(KEYPOINTS) + 0.5) * cell
    # OpenCV's descriptor spans six times a keypoint's size.
    keypoints = [cv2.KeyPoint(x, y, cell / 6, 0) for y in middles for x in middles]
    return cv2.SIFT.create().compute(grey, keypoints)[1] / 512


GENERATORS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "row": row_bag,
    "sbn": sbn_bag,
    "kmeansseg": kmeans_bag,
    "sift": sift_bag,
}


def _resized(image: Any, side: int) -> np.ndarray:
    """float32 (side, side, 3), from 0 to 1."""
    image = np.asarray(image)
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
        raise HistomarkError(
            f"The image is {image.dtype} of shape {image.shape}. Give uint8 RGB of shape (height, width, 3)."
        )
    return _shrunk(image.astype(np.float32) / 255, side)


def _shrunk(planes: np.ndarray, side: int) -> np.ndarray:
    return cv2.resize(planes, (side, side), interpolation=cv2.INTER_AREA)
