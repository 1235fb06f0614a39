"""One slide's features on disk, whoever wrote them. Rows are read only when asked for."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from histomark.errors import HistomarkError
from histomark.features.arrays import ALL, Rows, StoredArray, h5_array, open_h5
from histomark.features.provenance import Provenance
from histomark.storage import fingerprint

__all__ = ["FeatureFile", "Provenance"]

# The encoder's own vector, the spatial means of its earlier layers, or the first followed by the second.
Layers = Literal["last", "early", "all"]

EXTRACTION_VERSION = 3  # part of every cache key: raise it when the same tiles would give another file
RECORD = "histomark"  # the root attribute, in JSON, that marks a file as ours


@dataclass(frozen=True)
class FeatureFile:
    name: str
    provenance: Provenance
    vectors: StoredArray  # (tiles, dim)
    corners: StoredArray | None = None  # (tiles, 2), in the writer's unit
    side: float | None = None  # of a tile, in that unit
    microns_per_unit: float | None = None  # None if the unit is a level-0 pixel
    slide_mpp: float | None = None
    early: StoredArray | None = None  # (tiles, early_dim)
    slide_hash: str | None = None
    blurred_tiles: int = 0  # left out as blurred or blank
    damaged_tiles: int = 0  # left out because the slide could not be read there
    notes: tuple[str, ...] = ()  # cautions about the slide, each to follow its name
    key: str | None = None  # changes whenever the features do; None for another tool's file
    views_path: Path | None = None

    @property
    def path(self) -> Path:
        return self.vectors.path

    @property
    def tiles(self) -> int:
        return self.vectors.shape[0]

    @property
    def dim(self) -> int:
        return self.vectors.shape[1]

    @property
    def tile_size(self) -> int | None:
        """A tile's side in level-0 pixels."""
        scale = self._pixels_per_unit()
        return None if scale is None or self.side is None else round(self.side * scale)

    @property
    def early_dim(self) -> int:
        return self.early.shape[1] if self.early else 0

    def features(self, rows: Rows | None = None, layers: Layers = "last") -> np.ndarray:
        """float32 (rows, width). The cost is that of the rows asked for."""
        return _read(self.vectors, self.early, ALL if rows is None else rows, layers)

    def sample(self, count: int, seed: int) -> np.ndarray:
        """Up to `count` rows in order, which depend on no other slide. A smaller sample lies in a larger."""
        return np.sort(self.generator(seed).permutation(self.tiles)[:count])

    def generator(self, seed: int, purpose: int = 0) -> np.random.Generator:
        """Seeded by the slide's content where that is known, so that renaming it changes nothing."""
        return np.random.default_rng(
            [seed % 2**64, purpose, int(fingerprint(self.slide_hash or self.name), 16)]
        )

    def coords(self) -> np.ndarray | None:
        """Top-left corners (tiles, 2) in level-0 pixels. STAMP's microns need `with_slide_mpp` first."""
        scale = self._pixels_per_unit()
        if self.corners is None or scale is None:
            return None
        return np.rint(self.corners.read().astype(np.float64) * scale).astype(np.int64)

    def positions(self) -> np.ndarray | None:
        """Corners (tiles, 2) in tile sides, which tells neighbours apart even without the slide's mpp."""
        return None if self.corners is None or not self.side else self.corners.read() / self.side

    def views(self, layers: Layers = "last") -> tuple[np.ndarray, np.ndarray] | None:
        """Rows (m,) of a sample of tiles and the features (m, views, width) of their augmented views."""
        if self.views_path is None:
            return None
        with open_h5(self.views_path) as file:
            arrays = {name: h5_array(self.views_path, dataset) for name, dataset in file.items()}
        return arrays["rows"].read(), _read(arrays["features"], arrays.get("early"), ALL, layers)

    def with_slide_mpp(self, mpp: float | None) -> "FeatureFile":
        """The same file, told the scan's resolution if it does not record it."""
        return replace(self, slide_mpp=self.slide_mpp or mpp)

    def _pixels_per_unit(self) -> float | None:
        if self.microns_per_unit is None:
            return 1.0
        return self.microns_per_unit / self.slide_mpp if self.slide_mpp else None


def layer_columns(layers: Layers, dim: int) -> slice:
    """Where some layers lie in a row of all of them, whose first `dim` numbers are the last layer's."""
    return {"last": slice(dim), "early": slice(dim, None), "all": slice(None)}[layers]


def _read(last: StoredArray, early: StoredArray | None, rows: Rows, layers: Layers) -> np.ndarray:
    if early is None and layers == "early":
        raise HistomarkError(f"{last.path.name} holds no features of earlier layers. Use the last layer's.")
    wanted = (None if layers == "early" else last, None if layers == "last" else early)
    parts = [array.read(rows) for array in wanted if array is not None]
    return (
        parts[0].astype(np.float32, copy=False)
        if len(parts) == 1
        else np.concatenate(parts, axis=-1, dtype=np.float32)
    )
