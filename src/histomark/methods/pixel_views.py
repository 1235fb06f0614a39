"""Views at full depth: tiles are cut from the slides once, kept as JPEG, and augmented afresh each step."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import simplejpeg
import torch
from torch import Tensor

from histomark.errors import HistomarkError
from histomark.slides.augment import augment
from histomark.slides.augment_gpu import augment_gpu
from histomark.slides.blocks import read_tiles
from histomark.slides.slide import Slide
from histomark.storage import atomic_path

QUALITY = 95


def store_tiles(path: Path, slide: Slide, coords: np.ndarray, size: int, tile_px: int) -> None:
    """Write the tiles' byte offsets as a NumPy array, and their JPEG streams after it."""
    distinct, which = np.unique(coords, axis=0, return_inverse=True)
    encoded = {
        int(number): simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), QUALITY, colorsubsampling="444")
        for block in read_tiles(slide, distinct, size, tile_px)
        for number, pixels in zip(block.index, block.pixels, strict=True)
    }
    if len(encoded) < len(distinct):
        raise HistomarkError(f"Tiles of {slide.path.name} that were read before now fail. Check its disk.")
    streams = [encoded[number] for number in which.ravel().tolist()]
    with atomic_path(path) as partial, partial.open("wb") as file:
        np.save(file, np.cumsum([0, *map(len, streams)]))
        file.writelines(streams)


class PixelViews:
    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths
        places = []
        for number, path in enumerate(paths):
            with path.open("rb") as file:
                offsets = np.load(file)
                starts = offsets[:-1] + file.tell()
            places.append(np.c_[np.full(len(starts), number), starts, np.diff(offsets)])
        self.places = np.concatenate(places)  # (tile, 3): file, first byte, length

    def __call__(
        self, index: np.ndarray, count: int, rng: np.random.Generator, device: torch.device
    ) -> tuple[Tensor, ...]:
        tiles = np.stack([self._read(*place) for place in self.places[index].tolist()])
        if device.type == "cpu":
            return tuple(torch.from_numpy(augment(tiles, rng)) for _ in range(count))
        on_device = torch.from_numpy(tiles).to(device)
        return tuple(augment_gpu(on_device, rng) for _ in range(count))

    def _read(self, number: int, start: int, length: int) -> np.ndarray:
        with self.paths[number].open("rb", buffering=0) as file:
            file.seek(start)
            return simplejpeg.decode_jpeg(file.read(length))
