"""Random views of tiles: geometry, stain, light, focus and compression.

Stains vary in optical density, as in Tellez et al. (2018).
"""

from dataclasses import dataclass

import cv2
import numpy as np
import simplejpeg

from histomark.slides.stains import DENSITY, STAINS

CONTRAST_PIVOT = 180.0  # the grey that a change of contrast leaves alone: about that of tissue


@dataclass(frozen=True)
class Augmentation:
    """The most that each property may change. An amount or a probability of 0 turns it off."""

    stain_gain: float = 0.3  # haematoxylin, eosin and the residual are each scaled by 1 +- this
    stain_offset: float = 0.03  # and shifted by +- this optical density
    brightness: float = 0.05
    contrast: float = 0.1
    turn_and_flip: bool = True
    zoom: float = 0.1
    zoom_probability: float = 0.5
    blur_sigma: float = 1.2  # pixels
    blur_probability: float = 0.3
    jpeg_quality: tuple[int, int] = (40, 90)
    jpeg_probability: float = 0.0


DEFAULT_AUGMENTATION = Augmentation()


@dataclass(frozen=True)
class Views:
    """The random choices for n tiles, which the CPU and the GPU both follow."""

    swap: np.ndarray  # bool (n,): whether x and y change places
    flip: np.ndarray  # bool (n, 2): whether x and y are then reversed
    margin: np.ndarray  # int (n,): pixels cut from each side to zoom in, or mirrored there if negative
    colour: np.ndarray  # (n, 3, 4): from density and a constant 1 to the log of the new intensity
    lift: np.ndarray  # (n,): added to that intensity
    sigma: np.ndarray  # (n,): 0 for no blur
    quality: np.ndarray  # (n,): 0 for no compression


def draw_views(count: int, side: int, rng: np.random.Generator, strength: Augmentation) -> Views:
    def within(amount: float, *shape: int) -> np.ndarray:
        return rng.uniform(-amount, amount, (count, *shape))

    def sometimes(probability: float) -> np.ndarray:
        return rng.random(count) < probability

    turns = (rng.random((count, 3)) < 0.5) & strength.turn_and_flip
    margin = np.rint(within(strength.zoom) * sometimes(strength.zoom_probability) * side / 2).astype(int)

    mixing = (np.linalg.inv(STAINS) * (1 + within(strength.stain_gain, 1, 3))) @ STAINS
    shift = within(strength.stain_offset, 3) @ STAINS
    brightness, contrast = 1 + within(strength.brightness), 1 + within(strength.contrast)
    constant = np.log(256 * brightness * contrast)[:, None] - shift
    colour = np.concatenate([-mixing.transpose(0, 2, 1), constant[:, :, None]], axis=2)
    lift = CONTRAST_PIVOT * (1 - contrast) - brightness * contrast

    sigma = rng.uniform(0.3, 1, count) * strength.blur_sigma * sometimes(strength.blur_probability)
    quality = rng.integers(*strength.jpeg_quality, count, endpoint=True) * sometimes(
        strength.jpeg_probability
    )
    return Views(turns[:, 0], turns[:, 1:], margin, colour, lift, sigma, quality)


def blur_radius(sigma: float) -> int:
    return int(np.ceil(2 * sigma))


def augment(
    tiles: np.ndarray, rng: np.random.Generator, strength: Augmentation = DEFAULT_AUGMENTATION
) -> np.ndarray:
    """One random view of each square uint8 tile (n, px, px, 3), in a new array of the same shape."""
    views = draw_views(len(tiles), tiles.shape[1], rng, strength)
    out = np.empty(tiles.shape, np.uint8)
    # Reused, since fresh float images cost more in page faults than in arithmetic.
    density, light = np.empty((2, *tiles.shape[1:]), np.float32)
    for number, (tile, view) in enumerate(zip(tiles, out, strict=True)):
        moved = _turn(_zoom(tile, int(views.margin[number])), views.swap[number], *views.flip[number])
        cv2.LUT(moved, DENSITY, density)
        cv2.exp(cv2.transform(density, views.colour[number], light), light)
        cv2.addWeighted(light, 1, light, 0, views.lift[number], view, cv2.CV_8U)
        if sigma := views.sigma[number]:
            width = 2 * blur_radius(sigma) + 1
            cv2.GaussianBlur(view, (width, width), sigma, view)
        if quality := int(views.quality[number]):
            view[:] = simplejpeg.decode_jpeg(simplejpeg.encode_jpeg(view, quality, colorsubsampling="444"))
    return out


def _zoom(tile: np.ndarray, margin: int) -> np.ndarray:
    """Cutting and resizing takes a quarter of the time of a general warp."""
    if margin > 0:
        return cv2.resize(tile[margin:-margin, margin:-margin], tile.shape[:2])
    if margin < 0:
        padded = cv2.copyMakeBorder(tile, -margin, -margin, -margin, -margin, cv2.BORDER_REFLECT)
        return cv2.resize(padded, tile.shape[:2])
    return tile


def _turn(tile: np.ndarray, swap: bool, flip_x: bool, flip_y: bool) -> np.ndarray:
    tile = cv2.transpose(tile) if swap else tile
    return cv2.flip(tile, -1 if flip_x and flip_y else int(flip_x)) if flip_x or flip_y else tile
