"""Write large Aperio slides for benchmarks, in about a second each.

    python benchmarks/make_slides.py OUT.svs --size 100000 100000 --mpp 0.25 --codec jpeg-rgb [--data DIR]

One square of tissue repeats over an ellipse. Each distinct tile is encoded and stored once, and the TIFF
directory points at it many times: a reader decodes as much as in a real scan, but from a small file.
"""

import argparse
import io
import math
import zipfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from histomark.slides.painting import COARSE, GLASS, paint
from histomark.slides.synthetic import aperio_description, draw_layout
from histomark.storage import atomic_path

CODECS = ("jpeg", "jpeg-rgb", "jpeg2000")
QUALITY = 70
PERIOD = 8  # tiles after which the tissue repeats
DOWNSAMPLES = (1, 4, 16, 32)


def write_large_slide(
    path: Path,
    size: tuple[int, int],
    mpp: float = 0.5,
    codec: str = "jpeg-rgb",
    stored_tile: int = 240,
    tissue_share: float = 0.4,
    data: Path | None = None,
) -> Path:
    """`jpeg` is YCbCr 4:2:0; `jpeg-rgb` is what Aperio scanners write. A `tissue_share` of 1 leaves no glass.

    The tissue is real if `data` holds tissue/kather2016.zip, and painted otherwise.
    """
    side = PERIOD * stored_tile
    motif = cv2.resize(
        tissue_square(round(side * mpp / 0.5), data), (side, side), interpolation=cv2.INTER_CUBIC
    )
    layout = _ellipse(math.ceil(size[0] / stored_tile), math.ceil(size[1] / stored_tile), tissue_share)
    encode, tags = _codec(codec)
    downsamples = [d for d in DOWNSAMPLES if d == 1 or min(size) // d >= 500]
    with atomic_path(path) as partial:
        first_uses = []
        with tifffile.TiffWriter(partial, bigtiff=True) as tiff:
            for downsample in downsamples:
                width, height = size[0] // downsample, size[1] // downsample
                grid = math.ceil(height / stored_tile), math.ceil(width / stored_tile)
                tiles, first_use = _encode_level(motif, layout, downsample, grid, encode)
                first_uses.append(first_use)
                tiff.write(
                    iter(tiles),
                    shape=(height, width, 3),
                    dtype=np.uint8,
                    tile=(stored_tile, stored_tile),
                    description=aperio_description(*size, mpp),
                    metadata=None,
                    **tags,
                )
        with tifffile.TiffFile(partial, mode="r+") as tiff:
            for page, first_use in zip(tiff.pages, first_uses, strict=True):
                for name in ("TileOffsets", "TileByteCounts"):
                    page.tags[name].overwrite(np.array(page.tags[name].value)[first_use].tolist())
    return path


@cache
def tissue_square(side: int, data: Path | None) -> np.ndarray:
    """uint8 RGB (side, side, 3) at 0.5 um/px, tissue from edge to edge."""
    rng = np.random.default_rng(0)
    if data is None:
        return paint(draw_layout(2, rng, (side + COARSE, side + COARSE), 1.0), rng)[:side, :side]
    count = math.ceil(side / 150)
    with zipfile.ZipFile(data / "tissue" / "kather2016.zip") as archive:
        names = rng.choice(sorted(n for n in archive.namelist() if "adipose" not in n), (count, count))
        rows = [np.hstack([np.asarray(Image.open(archive.open(name))) for name in row]) for row in names]
    return np.vstack(rows)[:side, :side]


def _ellipse(columns: int, rows: int, share: float) -> np.ndarray:
    x, y = np.meshgrid(np.linspace(-1, 1, columns), np.linspace(-1, 1, rows))
    return x**2 + y**2 <= np.quantile(x**2 + y**2, share)


def _encode_level(
    motif: np.ndarray,
    layout: np.ndarray,
    downsample: int,
    grid: tuple[int, int],
    encode: Callable[[np.ndarray], bytes],
) -> tuple[list[bytes], list[int]]:
    """Each tile's bytes (none for a repeat), and the index of the tile that holds them."""
    tile = len(motif) // PERIOD
    shrunk = cv2.resize(motif, (len(motif) // downsample,) * 2, interpolation=cv2.INTER_AREA)
    repeated = np.tile(shrunk, (math.ceil(tile / len(shrunk)),) * 2 + (1,))
    layout = np.pad(layout, (0, downsample)).view(np.uint8)
    seen: dict[object, int] = {}
    tiles, first_use = [], []
    for index, (row, column) in enumerate(np.ndindex(grid)):
        part = layout[row * downsample :, column * downsample :][:downsample, :downsample]
        y, x = row * tile % len(repeated), column * tile % len(repeated)
        first_use.append(seen.setdefault((y, x, part.tobytes()), index))
        if first_use[-1] == index:
            is_tissue = cv2.resize(part, (tile, tile), interpolation=cv2.INTER_NEAREST)[..., None]
            tiles.append(encode(np.where(is_tissue, repeated[y : y + tile, x : x + tile], np.uint8(GLASS))))
        else:
            tiles.append(b"")
    return tiles, first_use


def _codec(name: str) -> tuple[Callable[[np.ndarray], bytes], dict]:
    """The encoder of a tile, and the TIFF tags that go with it."""
    if name == "jpeg2000":
        return (
            lambda rgb: imagecodecs.jpeg2k_encode(rgb, level=36, codecformat="j2k", reversible=False),
            {"compression": 33005, "photometric": "rgb"},
        )
    if name == "jpeg":
        return _jpeg, {"compression": "jpeg", "photometric": "ycbcr", "subsampling": (2, 2)}
    tables = _jpeg(np.zeros((8, 8, 3), np.uint8), keep_rgb=True, streamtype=1)
    return (
        lambda rgb: _jpeg(rgb, keep_rgb=True, streamtype=2),
        {
            "compression": "jpeg",
            "compressionargs": {"outcolorspace": "rgb"},
            "photometric": "rgb",
            "subsampling": (1, 1),
            "jpegtables": tables,
        },
    )


def _jpeg(rgb: np.ndarray, **options: object) -> bytes:
    stream = io.BytesIO()
    Image.fromarray(rgb).save(stream, "JPEG", quality=QUALITY, **options)
    return stream.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("path", type=Path)
    parser.add_argument("--size", type=int, nargs=2, default=(20_000, 20_000))
    parser.add_argument("--mpp", type=float, default=0.5)
    parser.add_argument("--codec", choices=CODECS, default="jpeg-rgb")
    parser.add_argument("--stored-tile", type=int, default=240)
    parser.add_argument("--tissue-share", type=float, default=0.4)
    parser.add_argument("--data", type=Path)
    print(write_large_slide(**vars(parser.parse_args())))


if __name__ == "__main__":
    main()
