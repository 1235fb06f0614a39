"""Pictures from a study's slides: typical tiles, maps of good calls, and the most confident errors."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from histomark.errors import HistomarkError
from histomark.report.maps import backdrop, tile_crop, to_jpeg
from histomark.report.results import Results, SlideFacts
from histomark.report.tiles import BOX, has_places, has_tissue, most_attended, read_tiles, tiles_path
from histomark.slides.slide import Slide, open_slide

# These bound the page's size, whatever the cohort's.
MOST_CLASSES, MOST_ERRORS, TILES_A_CLASS = 12, 5, 8
MAP_SIDE, TILE_SIDE = 560, 160


@dataclass(frozen=True)
class Exhibit:
    """One case, and JPEGs of its most attended slide by what they show."""

    row: int
    slide: str
    pictures: dict[str, bytes]


@dataclass(frozen=True)
class Gallery:
    tiles: dict[str, list[tuple[str, bytes]]]  # by class: a slide's name and a JPEG
    maps: list[Exhibit]
    errors: list[Exhibit]


@contextmanager
def slide_if_at_hand(facts: SlideFacts) -> Iterator[Slide | None]:
    """A slide that has moved or broken since its features were made costs a picture, not the report."""
    with ExitStack() as stack:
        slide = None
        if facts.image:
            with suppress(HistomarkError):
                slide = stack.enter_context(open_slide(facts.image, facts.mpp))
        yield slide


def placed_tiles(folder: Path, slide: str) -> pd.DataFrame | None:
    """The slide's tiles, if they were written and can be drawn."""
    path = tiles_path(folder, slide)
    tiles = read_tiles(path) if path.exists() else None
    return tiles if tiles is not None and has_places(tiles) else None


def build_gallery(out: Path, results: Results) -> Gallery:
    predictions = results.predictions
    by_confidence = np.argsort(-predictions.probabilities.max(axis=1), kind="stable")
    agrees = predictions.labels[np.arange(len(predictions.cases)), predictions.predicted]
    wrong = predictions.labels.any(axis=1) & ~agrees
    familiar = np.array([not flags for flags in predictions.flags])
    # A class's examples are the surest calls of it that nothing speaks against.
    good = by_confidence[(~wrong & familiar)[by_confidence]]
    examples = {
        name: good[predictions.predicted[good] == index][:TILES_A_CLASS]
        for index, name in enumerate(predictions.task.classes[:MOST_CLASSES])
    }
    tiles = {name: _typical_tiles(out, results, name, rows) for name, rows in examples.items()}
    shown = [rows[0] for rows in examples.values() if len(rows)] or by_confidence[:1]
    maps = [_exhibit(out, results, row) for row in shown if not wrong[row]]
    errors = by_confidence[(wrong & predictions.unseen)[by_confidence]][:MOST_ERRORS]
    return Gallery(
        {name: crops for name, crops in tiles.items() if crops},
        [exhibit for exhibit in maps if exhibit.pictures],
        [_exhibit(out, results, row) for row in errors],
    )


def _main_slide(out: Path, slides: Sequence[str]) -> tuple[str, pd.DataFrame | None]:
    placed = ((name, tiles) for name in slides if (tiles := placed_tiles(out, name)) is not None)
    return max(placed, key=lambda found: found[1]["attention"].sum(), default=(slides[0], None))


def _exhibit(out: Path, results: Results, row: int) -> Exhibit:
    name, tiles = _main_slide(out, results.predictions.cases[row].slides)
    if tiles is None:
        return Exhibit(row, name, {})
    with slide_if_at_hand(results.slides[name]) as slide:
        plain = backdrop(tiles, slide, MAP_SIDE)
    maps = {"Slide": plain} if slide else {}
    maps["Attention"] = plain.with_attention(tiles)
    if has_tissue(tiles):
        maps["Tissue"] = plain.with_tissue(tiles, results.predictions.task)
    return Exhibit(row, name, {title: to_jpeg(one.pixels) for title, one in maps.items()})


def _typical_tiles(out: Path, results: Results, name: str, rows: np.ndarray) -> list[tuple[str, bytes]]:
    """Of each case's most attended tiles, those most like the class; from as many cases as there are."""
    crops: list[tuple[str, bytes]] = []
    for place, row in enumerate(rows):
        slide_name, tiles = _main_slide(out, results.predictions.cases[row].slides)
        if tiles is None:
            continue
        best = most_attended(tiles)
        if has_tissue(tiles):
            best = best.sort_values(f"p_{name}", ascending=False, kind="stable")
        wanted = len(range(place, TILES_A_CLASS, len(rows)))
        with slide_if_at_hand(results.slides[slide_name]) as slide:
            if slide is None:
                continue
            for x, y, size in best[BOX].to_numpy()[:wanted]:
                crops.append((slide_name, to_jpeg(tile_crop(slide, x, y, size, TILE_SIDE), 85)))
    return crops
