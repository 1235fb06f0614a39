"""One slide's features on disk, whoever wrote them. Rows are read only when asked for."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from histomark.features.arrays import ALL, Rows, StoredArray, h5_array, open_h5
from histomark.features.provenance import Provenance
from histomark.storage import fingerprint

__all__ = ["FeatureFile", "Provenance"]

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
    def fingerprint(self) -> str:
        """Changes whenever the features may have."""
        return self.key or fingerprint([self.vectors.shape, self.vectors.modified, self.path.stat().st_size])

    @property
    def tile_size(self) -> int | None:
        """A tile's side in level-0 pixels."""
        scale = self._pixels_per_unit()
        return None if scale is None or self.side is None else round(self.side * scale)

    def features(self, rows: Rows = ALL) -> np.ndarray:
        """float32 (rows, dim). The cost is that of the rows asked for."""
        return self.vectors.read(rows).astype(np.float32, copy=False)

    def coords(self) -> np.ndarray | None:
        """Top-left corners (tiles, 2) in level-0 pixels. STAMP's microns need `with_slide_mpp` first."""
        scale = self._pixels_per_unit()
        if self.corners is None or scale is None:
            return None
        return np.rint(self.corners.read().astype(np.float64) * scale).astype(np.int64)

    def positions(self) -> np.ndarray | None:
        """Corners (tiles, 2) in tile sides, which tells neighbours apart even without the slide's mpp."""
        return None if self.corners is None or not self.side else self.corners.read() / self.side

    def views(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Rows (m,) of a sample of tiles and the features (m, views, dim) of their augmented views."""
        if self.views_path is None:
            return None
        with open_h5(self.views_path) as file:
            rows, vectors = (h5_array(self.views_path, file[name]) for name in ("rows", "features"))
        return rows.read(), vectors.read()

    def with_slide_mpp(self, mpp: float | None) -> "FeatureFile":
        """The same file, told the scan's resolution if it does not record it."""
        return replace(self, slide_mpp=self.slide_mpp or mpp)

    def _pixels_per_unit(self) -> float | None:
        if self.microns_per_unit is None:
            return 1.0
        return self.microns_per_unit / self.slide_mpp if self.slide_mpp else None
