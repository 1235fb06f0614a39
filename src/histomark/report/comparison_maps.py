"""Each model's most attended tiles, side by side and against a pathologist's regions (PLCC, Fig. 7)."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from pathlib import Path

import numpy as np
import pandas as pd

from histomark.cohort.cases import Case
from histomark.errors import HistomarkError, listing
from histomark.report.gallery import placed_tiles, slide_if_at_hand
from histomark.report.maps import backdrop, to_jpeg
from histomark.report.results import Comparison, SlideFacts
from histomark.report.tiles import most_attended
from histomark.report.wording import count
from histomark.slides.regions import Regions, match_regions, read_regions
from histomark.task.task import format_label

MOST_SLIDES, MOST_MAPS, MAP_SIDE = 4, 31, 400


@dataclass
class RegionShares:
    """The shares of the most attended tiles, and of all, that lie inside regions: by cell, then slide."""

    outlines: dict[str, list[np.ndarray]] = field(default_factory=dict)  # by slide
    top: list[list[float]] = field(default_factory=list)
    every: list[list[float]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def columns(self, cell: int) -> dict[str, float]:
        if not self.top or not self.top[cell]:
            return {}
        return {
            "top_tiles_in_regions": float(np.mean(self.top[cell])),
            "all_tiles_in_regions": float(np.mean(self.every[cell])),
        }


def region_shares(comparison: Comparison) -> RegionShares:
    """Over every held-out slide that has regions. A slide counts once, whatever its size."""
    if comparison.regions is None:
        return RegionShares()
    cells, results = comparison.cells, comparison.cells[comparison.reference].results
    shares = RegionShares(top=[[] for _ in cells], every=[[] for _ in cells])
    faults = []
    held_out = [name for case in results.predictions.cases for name in case.slides]
    for name, path in match_regions(comparison.regions, held_out).items():
        try:
            regions = _read(path, results.slides[name])
        except HistomarkError as error:
            faults.append(str(error))
            continue
        for index, cell in enumerate(cells):
            if (tiles := placed_tiles(cell.folder, name)) is not None:
                inside = pd.Series(
                    regions.contain(tiles[["x", "y"]].to_numpy(), tiles["size"].iloc[0]), tiles.index
                )
                shares.top[index].append(inside[most_attended(tiles).index].mean())
                shares.every[index].append(inside.mean())
                shares.outlines[name] = regions.outlines
    if faults:
        shares.notes.append(
            f"The regions of {count(len(faults), 'slide')} are left out. {listing(faults, 2)}"
        )
    elif not shares.outlines:
        shares.notes.append(
            f"No file in {comparison.regions.name} is named after a held-out slide with a map."
        )
    return shares


def _read(path: Path, facts: SlideFacts) -> Regions:
    with slide_if_at_hand(facts) as slide:
        if slide is None:
            raise HistomarkError(f"{path.name} can only be placed on the slide itself, which is not at hand.")
        return read_regions(path, slide)


def side_by_side(
    comparison: Comparison, names: Sequence[str], shares: RegionShares
) -> dict[str, dict[str, bytes]]:
    """JPEGs by slide and then by model, for slides chosen without a look at any prediction."""
    reference = comparison.cells[comparison.reference]
    found = {}
    for case, name in _varied_slides(reference.results.predictions.cases, shares):
        tiles = placed_tiles(reference.folder, name)
        if tiles is None:
            continue
        with slide_if_at_hand(reference.results.slides[name]) as slide:
            plain = backdrop(tiles, slide, MAP_SIDE)
        maps = {"Slide": plain} if slide else {}
        for title, cell in list(zip(names, comparison.cells, strict=True))[:MOST_MAPS]:
            if (own := placed_tiles(cell.folder, name)) is not None:
                maps[title] = plain.with_top_attention(own)
        outlines = shares.outlines.get(name, [])
        found[f"{name}, labelled {format_label(case.label)}"] = {
            title: to_jpeg(one.with_outlines(outlines).pixels) for title, one in maps.items()
        }
    return found


def _varied_slides(cases: Sequence[Case], shares: RegionShares) -> list[tuple[Case, str]]:
    """Labels take turns; where there are regions, only slides that have them."""
    by_label: dict[tuple[str, ...], list[tuple[Case, str]]] = {}
    for case in sorted(cases, key=lambda case: (len(case.label), case.name)):
        for name in case.slides:
            if not shares.outlines or name in shares.outlines:
                by_label.setdefault(case.label, []).append((case, name))
    return list(filter(None, chain.from_iterable(zip_longest(*by_label.values()))))[:MOST_SLIDES]
