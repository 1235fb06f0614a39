"""Decoders for the stored tiles of a TIFF page."""

from collections.abc import Callable
from functools import partial

import cv2
import imagecodecs
import numpy as np
import simplejpeg
from tifffile import COMPRESSION, PHOTOMETRIC, TiffPage

Decoder = Callable[[bytes, int], np.ndarray]  # stored bytes and their index -> (height, width, samples)

START_OF_IMAGE = b"\xff\xd8"
# Adobe's marker with transform 0: the three components are R, G and B as they stand.
RGB_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


def decoders(page: TiffPage) -> dict[int, Decoder]:
    """A decoder for each factor by which the codec itself can shrink the page's chunks, 1 first."""
    plain_colour = page.shaped[-1] == 3 and page.bitspersample == 8
    if page.compression == COMPRESSION.JPEG and plain_colour:
        header = START_OF_IMAGE + (page.jpegtables or b"")[2:-2]
        if page.photometric == PHOTOMETRIC.RGB:
            header += RGB_MARKER
        height, width = page.chunks[:2]
        factors = [f for f in (1, 2, 4, 8) if f == 1 or (page.is_tiled and width % f == height % f == 0)]
        return {f: partial(_decode_jpeg, header, width // f, height // f) for f in factors}
    if page.compression == COMPRESSION.APERIO_JP2000_YCBC:
        return {1: _decode_ycbcr_jpeg2000}
    return {1: partial(_decode_any, page)}


def _decode_jpeg(header: bytes, width: int, height: int, data: bytes, index: int) -> np.ndarray:
    """Strict, since libjpeg would otherwise fill the rest of a damaged tile with grey."""
    if not data.startswith(START_OF_IMAGE):
        raise ValueError("not a JPEG stream")
    pixels = simplejpeg.decode_jpeg(header + data[2:], min_width=width, min_height=height, strict=True)
    if pixels.shape[0] > height or pixels.shape[1] > width:
        raise ValueError("the JPEG stream is larger than its tile")
    return pixels


def _decode_ycbcr_jpeg2000(data: bytes, index: int) -> np.ndarray:
    pixels = imagecodecs.jpeg2k_decode(data)
    return pixels if _is_subsampled(data) else cv2.cvtColor(pixels[..., [0, 2, 1]], cv2.COLOR_YCrCb2RGB)


def _is_subsampled(codestream: bytes) -> bool:
    """OpenJPEG takes components with halved chroma for YCbCr, and gives those back as RGB."""
    return codestream[46] > 1


def _decode_any(page: TiffPage, data: bytes, index: int) -> np.ndarray:
    pixels = page.decode(data, index, jpegtables=page.jpegtables)[0]
    assert pixels is not None
    return pixels[0]
