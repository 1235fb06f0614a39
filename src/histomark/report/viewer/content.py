"""All that the viewer can ask for. Slides go by number, so no address ever names a file."""

import json
import re
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import pandas as pd
from xstatic.pkg import leaflet

from histomark.errors import HistomarkError
from histomark.report.finished import FinishedStudy
from histomark.report.maps import extent, slide_backdrop, tile_crop, to_jpeg
from histomark.report.palette import attention_colours, attention_gradient, class_colours
from histomark.report.qupath import slide_geojson
from histomark.report.tiles import (
    BOX,
    attention_ranks,
    has_tissue,
    require_on_slide,
    require_places,
    tissue_indices,
)
from histomark.slides.slide import Slide

PATCH_PX = 512  # the side of the squares in which the image reaches the browser
OVERVIEW_PX = 384
CROP_PX = 192
OPEN_SLIDES = 4
QUALITY = 88
_STATIC = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_SLIDE_ADDRESS = re.compile(r"slides/([0-9]{1,9})/([a-z]+)((?:/[0-9]{1,9})*)")


@dataclass(frozen=True)
class Reply:
    body: bytes
    media_type: str


@dataclass(frozen=True)
class Shown:
    """What there is of one slide: either part may be missing, and `problems` then says why."""

    tiles: pd.DataFrame | None  # least attended first, the order in which they are drawn
    image: Slide | None
    problems: tuple[str, ...]


class Content:
    def __init__(self, study: FinishedStudy) -> None:
        self.study = study
        self.names = list(study.images)
        self._files = {path.name: path for path in _STATIC.iterdir() if path.suffix in _TYPES}
        self._files |= {name: Path(leaflet.BASE_DIR, name) for name in ("leaflet.js", "leaflet.css")}
        self._recent = lru_cache(OPEN_SLIDES)(self._load)
        self._loading = Lock()

    def find(self, address: str) -> Reply | None:
        if file := self._files.get(address or "index.html"):
            return Reply(file.read_bytes(), f"{_TYPES[file.suffix]}; charset=utf-8")
        if address == "study":
            return self._study()
        match = _SLIDE_ADDRESS.fullmatch(address)
        if not match or int(match[1]) >= len(self.names):
            return None
        name, numbers = self.names[int(match[1])], [int(part) for part in match[3].split("/")[1:]]
        parts: dict[tuple[str, int], Callable[..., Reply | None]] = {
            ("about", 0): self._about,
            ("scores", 0): self._scores,
            ("qupath", 0): partial(self._qupath, name),
            ("overview", 0): _overview,
            ("crop", 1): _crop,
            ("image", 3): _patch,
        }
        part = parts.get((match[2], len(numbers)))
        if part is None:
            return None
        with self._loading:
            shown = self._recent(name)
        return part(shown, *numbers)

    def _load(self, name: str) -> Shown:
        tiles, image, problems = None, None, []
        try:
            table = self.study.tiles(name)
            require_places(table, name)
            tiles = table.sort_values("attention", kind="stable", ignore_index=True)
        except HistomarkError as error:
            problems.append(str(error))
        try:
            opened = self.study.open(name)
            weakref.finalize(opened, opened.close)  # when its last reader lets go, and not before
            if tiles is not None:
                require_on_slide(tiles, opened.size, name)
            image = opened
        except HistomarkError as error:
            problems.append(str(error))
        return Shown(tiles, image, tuple(problems))

    def _study(self) -> Reply:
        task = self.study.task
        return _json(
            title=self.study.folder.resolve().name,
            task=task.name,
            synthetic=self.study.synthetic,
            classes=task.classes,
            tissueNames=task.tissue_names,
            colours=class_colours(task),
            attentionColours=attention_colours(np.linspace(0, 1, 256)).tolist(),
            attentionGradient=attention_gradient(),
            patchPx=PATCH_PX,
            cases=self.study.cases,
            slides=self.names,
            mpps=[self.study.mpps[name] for name in self.names],
        )

    def _about(self, shown: Shown) -> Reply:
        tiles, image = shown.tiles, shown.image
        return _json(
            box=image.bounds if image else None if tiles is None else extent(tiles),
            mpp=image.mpp if image else None,
            hasImage=image is not None,
            hasTissue=tiles is not None and has_tissue(tiles),
            count=0 if tiles is None else len(tiles),
            problems=shown.problems,
        )

    def _scores(self, shown: Shown) -> Reply:
        """float32 columns, end to end: x, y, size, attention, its rank, class, then each probability."""
        tiles, task = shown.tiles, self.study.task
        if tiles is None:
            return Reply(b"", "application/octet-stream")
        columns = [tiles[name] for name in (*BOX, "attention")]
        columns += [attention_ranks(tiles), tissue_indices(tiles, task)]
        if has_tissue(tiles):
            columns += [tiles[f"p_{name}"] for name in task.classes]
        return Reply(np.array(columns, "<f4").tobytes(), "application/octet-stream")

    def _qupath(self, name: str, _: Shown) -> Reply:
        return Reply(slide_geojson(self.study, name).encode(), "application/geo+json")


def _overview(shown: Shown) -> Reply | None:
    return _jpeg(slide_backdrop(shown.image, OVERVIEW_PX).pixels) if shown.image else None


def _crop(shown: Shown, tile: int) -> Reply | None:
    if shown.image is None or shown.tiles is None or tile >= len(shown.tiles):
        return None
    x, y, size = (shown.tiles.at[tile, column] for column in BOX)
    return _jpeg(tile_crop(shown.image, x, y, size, CROP_PX))


def _patch(shown: Shown, level: int, column: int, row: int) -> Reply | None:
    """A square of the image shrunk by 2 ** level, on a grid that starts at the level-0 origin."""
    if shown.image is None or level > max(shown.image.size).bit_length():
        return None
    side = PATCH_PX << level
    if column * side > shown.image.size[0] or row * side > shown.image.size[1]:
        return None
    return _jpeg(shown.image.read(column * side, row * side, side, side, PATCH_PX, PATCH_PX))


def _jpeg(pixels: np.ndarray) -> Reply:
    return Reply(to_jpeg(pixels, QUALITY), "image/jpeg")


def _json(**content: Any) -> Reply:
    return Reply(json.dumps(content, separators=(",", ":")).encode(), "application/json")
