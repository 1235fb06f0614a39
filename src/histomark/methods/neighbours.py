"""Which tiles touch which."""

import numpy as np
from scipy.spatial import KDTree


def pick_neighbours(positions: np.ndarray | None, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each of `rows`, one of the up to eight tiles around it, or itself if none is known.

    `positions` (tiles, 2) are in tile sides.
    """
    if positions is None:
        return rows
    # Corner to corner is 1.41 tiles, and the next ring starts at 2.
    _, near = KDTree(positions).query(positions[rows], k=9, distance_upper_bound=1.5)
    touches = (near < len(positions)) & (near != rows[:, None])
    choice = (rng.random(near.shape) * touches).argmax(axis=1)
    return np.where(touches.any(axis=1), near[np.arange(len(rows)), choice], rows)
