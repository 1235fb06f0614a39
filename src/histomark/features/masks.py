"""A picture of which parts of a slide went into its features."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from histomark.features.store import FeatureFile
from histomark.slides.mask import TissueMask
from histomark.slides.pictures import mask_picture
from histomark.storage import atomic_path

_GRID_COLOUR = (40, 40, 40)
_SMALLEST_OUTLINED = 12  # pixels of the picture; the outlines of smaller tiles would hide them


def write_mask_picture(path: Path, mask: TissueMask, file: FeatureFile) -> None:
    """The outlined tissue, with everything but the encoded tiles faded."""
    coords, size = file.coords(), file.tile_size
    assert coords is not None and size is not None
    picture = mask_picture(mask)
    scale = np.array(picture.shape[1::-1]) / mask.box[2:]
    starts, ends = (np.rint((coords - mask.box[:2] + shift) * scale).astype(int) for shift in (0, size))
    used = np.zeros(picture.shape[:2], np.uint8)
    for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
        cv2.rectangle(used, start, end, 1, cv2.FILLED)
        if size * scale[0] >= _SMALLEST_OUTLINED:
            cv2.rectangle(picture, start, end, _GRID_COLOUR)
    picture[used == 0] = picture[used == 0] // 2 + 128
    with atomic_path(path) as partial:
        Image.fromarray(picture).save(partial, "JPEG", quality=85)
