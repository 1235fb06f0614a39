"""PNG and JPEG pictures as slides of one level."""

from functools import partial
from pathlib import Path

import numpy as np
from PIL import ImageFile, JpegImagePlugin, PngImagePlugin

from histomark.errors import HistomarkError
from histomark.slides.levels import Scan, cut_off, not_colour, on_white, whole_image_level

# Named directly, since Image.open refuses sizes that are ordinary for a slide.
READERS: dict[bytes, type[ImageFile.ImageFile]] = {
    b"\x89PN": PngImagePlugin.PngImageFile,
    b"\xff\xd8\xff": JpegImagePlugin.JpegImageFile,
}
END_MARKS = {"PNG": b"IEND", "JPEG": b"\xff\xd9"}
TAIL_BYTES = 65_536
BAND_ROWS = 256


def open_picture(path: Path) -> Scan | None:
    """None if the file is neither PNG nor JPEG. A picture's dpi is a printer's, so it is not used."""
    with path.open("rb") as stream:
        reader = READERS.get(stream.read(3))
        stream.seek(max(0, path.stat().st_size - TAIL_BYTES))
        tail = stream.read()
    if reader is None:
        return None
    with reader(path) as image:
        kind, size, mode = str(image.format), image.size, image.mode
    if END_MARKS[kind] not in tail:
        raise cut_off(path)
    if mode not in ("RGB", "RGBA", "P", "CMYK"):
        raise not_colour(path)
    return Scan(kind.lower(), (whole_image_level(size, partial(_load, reader, path)),))


def _load(reader: type[ImageFile.ImageFile], path: Path) -> np.ndarray:
    try:
        with reader(path) as image:
            rgb = np.empty((image.height, image.width, 3), np.uint8)
            for top in range(0, image.height, BAND_ROWS):
                band = image.crop((0, top, image.width, min(top + BAND_ROWS, image.height)))
                rgb[top : top + BAND_ROWS] = on_white(np.asarray(band.convert("RGBA")))
    except (OSError, SyntaxError, ValueError) as error:
        raise HistomarkError(f"{path.name} is damaged ({error}). Copy or export it again.") from error
    return rgb
