"""Stain colours in optical density (Ruifrok and Johnston, 2001)."""

import numpy as np

HAEMATOXYLIN = np.array([0.65, 0.70, 0.29])
EOSIN = np.array([0.07, 0.99, 0.11])
_RESIDUAL = np.cross(HAEMATOXYLIN, EOSIN)

# Rows: the red, green and blue density of one unit of haematoxylin, of eosin and of what neither explains.
STAINS = np.stack([HAEMATOXYLIN, EOSIN, _RESIDUAL / np.linalg.norm(_RESIDUAL)])

# The optical density of each 8-bit value; 256 * exp(-density) - 1 undoes it.
DENSITY = -np.log(np.arange(1, 257, dtype=np.float32) / 256)


def is_pink(red: np.ndarray, green: np.ndarray, blue: np.ndarray) -> np.ndarray:
    """Whether densities have the pink to mauve of an even deposit stained with H&E."""
    light_enough = (green < 1.0) | ((green < 1.5) & (red < blue))  # a deep, even violet is a pen's
    return (green > 1.15 * red) & (green > 1.3 * blue) & (green > 0.15) & light_enough
