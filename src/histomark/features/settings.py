"""What to extract, and where to run it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from histomark.errors import HistomarkError
from histomark.slides.augment import Augmentation

TILE_PX_RANGE = (16, 4096)
MPP_RANGE = (0.05, 100.0)


@dataclass(frozen=True)
class Views:
    """Augmented views of a sample of each slide's tiles, for learning from tiles at adapter depth."""

    tiles: int = 64  # at most, a slide
    count: int = 3  # of each tile
    seed: int = 0
    strength: Augmentation = field(default_factory=Augmentation)

    def __post_init__(self) -> None:
        if min(self.tiles, self.count) < 1:
            raise HistomarkError(f"{self.count} views of {self.tiles} tiles are none. Ask for at least one.")


@dataclass(frozen=True)
class ExtractSettings:
    tile_px: int | None = None  # None for the encoder's own
    mpp: float | None = None
    slide_mpp: float | None = None  # the resolution of slides that record none
    regions: Path | None = None  # a folder of GeoJSON or ASAP files that restrict the tiles
    layout: Literal["trident", "stamp"] = "trident"
    masks: Path | None = None  # a folder for a picture of each slide's tissue and tiles
    overwrite: bool = False  # replace files of other settings, other slides or other tools
    subfolder: bool = False  # write into a subfolder named for the settings, so that they never clash
    device: str = "auto"
    cluster: str | None = None  # the address of a Dask scheduler

    def __post_init__(self) -> None:
        for option, value, (low, high) in (
            ("--tile-px", self.tile_px, TILE_PX_RANGE),
            ("--mpp", self.mpp, MPP_RANGE),
        ):
            if value is not None and not low <= value <= high:
                raise HistomarkError(f"{option} is {value}. Give a value from {low:g} to {high:g}.")
