"""An overview of a slide, measured against the slide's own glass."""

from dataclasses import dataclass

import cv2
import numpy as np

from histomark.slides.stains import DENSITY

WINDOW = 5  # pixels over which texture is measured
FLAT, NOISIEST_FLAT = 0.8, 2.5  # deviation in grey levels
MIN_GLASS_SHARE = 0.02


@dataclass(frozen=True)
class Appearance:
    """Maps (height, width) of an overview."""

    mpp: float
    rgb: np.ndarray
    density: tuple[np.ndarray, ...]  # red, green and blue optical density above the glass's
    chroma: np.ndarray  # how far the three densities differ: 0 for glass and for any grey
    texture: np.ndarray  # fine detail in grey levels, which slow changes of shade do not add to
    flat: float  # the texture that glass stays under

    def disc(self, microns: float) -> np.ndarray:
        """A structuring element of about this diameter."""
        side = int(microns / self.mpp) // 2 * 2 + 1
        return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))

    def morph(self, marked: np.ndarray, operation: int, microns: float) -> np.ndarray:
        return cv2.morphologyEx(marked.view(np.uint8), operation, self.disc(microns)).view(bool)


def measure(rgb: np.ndarray, mpp: float) -> Appearance:
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    detail = cv2.subtract(grey, cv2.boxFilter(grey, cv2.CV_32F, (3, 3)), dtype=cv2.CV_32F)
    texture = np.sqrt(np.abs(cv2.sqrBoxFilter(detail, cv2.CV_32F, (WINDOW, WINDOW))))
    glass, flat = _find_glass(rgb[::3, ::3].reshape(-1, 3), texture[::3, ::3].ravel())
    channels = cv2.split(rgb)
    density = tuple(cv2.LUT(c, DENSITY - DENSITY[level]) for c, level in zip(channels, glass, strict=True))
    # Tinted glass often lies beside neutral padding, and neither may count as coloured.
    chroma = np.minimum(_spread(*density), _spread(*(cv2.LUT(channel, DENSITY) for channel in channels)))
    return Appearance(mpp, rgb, density, chroma, texture, flat)


def _spread(red: np.ndarray, green: np.ndarray, blue: np.ndarray) -> np.ndarray:
    most, least = np.maximum(red, green), np.minimum(red, green)
    return np.subtract(np.maximum(most, blue, out=most), np.minimum(least, blue, out=least), out=most)


def _find_glass(pixels: np.ndarray, texture: np.ndarray) -> tuple[np.ndarray, float]:
    """The colour (3,) of what is even, light and nearly grey, and the texture that it stays under.

    Where tissue runs from edge to edge, its lightest gaps stand in for the glass.
    """
    darkest = np.minimum(np.minimum(*pixels.T[:2]), pixels[:, 2])
    tint = _spread(*pixels.T)
    # Pale tissue is tinted and nearly even, so glass may be noisy or tinted, but not both.
    even = ((tint < 5) & (texture < NOISIEST_FLAT)) | ((tint < 30) & (texture < 0.6 * FLAT))
    # Pure white is a scanner's padding, or glass that needs no correction.
    clear = even & (darkest > 100) & (darkest < 254)
    if clear.mean() < MIN_GLASS_SHARE:
        return np.full(3, max(200, int(np.quantile(darkest, 0.995)))), FLAT
    flat = float(np.clip(2 * np.quantile(texture[clear], 0.1), FLAT, NOISIEST_FLAT))
    return np.median(pixels[clear & (texture <= flat)], axis=0).astype(int), flat
