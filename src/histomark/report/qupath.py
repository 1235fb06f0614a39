"""Tiles as GeoJSON for QuPath, with classes and measurements."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from histomark.errors import HistomarkError, listing
from histomark.progress import log, track
from histomark.report.finished import FinishedStudy, load_study
from histomark.report.palette import attention_colours, class_colours, to_rgb
from histomark.report.tiles import (
    BOX,
    TOP_SHARE,
    attention_ranks,
    has_tissue,
    most_attended,
    require_on_slide,
    require_places,
    tissue_indices,
)
from histomark.storage import write_text
from histomark.task.task import Task

_OPENING = '{"type":"FeatureCollection","features":[\n'
# Filling in text is several times faster than building a hundred thousand nested objects.
_FEATURE_START = (
    '{"type":"Feature","geometry":{"type":"Polygon","coordinates":'
    "[[[%d,%d],[%d,%d],[%d,%d],[%d,%d],[%d,%d]]]},"
    '"properties":{"objectType":"tile","classification":%s,"measurements":{'
)


def export_qupath(study: Path, out: Path | None = None, slides: Path | None = None) -> list[Path]:
    """Write `<slide>.geojson` for each slide of a finished study, by default into its `qupath/`."""
    finished = load_study(Path(study), Path(slides) if slides else None)
    folder = Path(out) if out else finished.folder / "qupath"
    paths = {name: folder / f"{name}.geojson" for name in finished.images}
    # Regions drawn in QuPath go by the very same names.
    if foreign := [path.name for path in paths.values() if path.exists() and not _is_ours(path)]:
        raise HistomarkError(
            f"{folder} holds {listing(foreign)}, which histomark did not write. Give another --out."
        )
    written, problems = [], []
    for name in track(finished.images, "Exporting for QuPath"):
        try:
            text = slide_geojson(finished, name)
        except HistomarkError as error:
            problems.append(str(error))
            continue
        written.append(paths[name])
        write_text(written[-1], text)
    if problems and not written:
        raise HistomarkError(f"No slide could be exported. {problems[0]}")
    for problem in problems:
        log.warning("Not exported: %s", problem)
    return written


def _is_ours(path: Path) -> bool:
    with path.open(encoding="utf-8", errors="replace") as stream:
        return stream.readline(100) == _OPENING and '"Attention percentile"' in stream.readline(10_000)


def slide_geojson(study: FinishedStudy, name: str) -> str:
    """Needs the image: only it knows the bounds to which QuPath crops, and a guess would shift the tiles."""
    tiles = study.tiles(name)
    require_places(tiles, name)
    with study.open(name) as slide:
        require_on_slide(tiles, slide.size, name)
        return to_geojson(tiles, study.task, slide.bounds[:2])


def to_geojson(tiles: pd.DataFrame, task: Task, origin: tuple[int, int]) -> str:
    """A FeatureCollection in QuPath's frame, whose (0, 0) is `origin`: the corner of the slide's bounds."""
    x, y, size = tiles[BOX].to_numpy(np.int64).T
    left, top = x - origin[0], y - origin[1]
    right, bottom = left + size, top + size
    ring = [corner.tolist() for corner in (left, top, right, top, right, bottom, left, bottom, left, top)]
    measurements = _measurements(tiles, task)
    fields = ",".join(json.dumps(name).replace("%", "%%") + ":%.5g" for name in measurements)
    template = _FEATURE_START + fields + "}}}"
    rows = zip(*ring, _classifications(tiles, task), *measurements.values(), strict=True)
    features = [template % row for row in rows]
    return _OPENING + ",\n".join(features) + "\n]}\n"


def _classifications(tiles: pd.DataFrame, task: Task) -> list[str]:
    """The tissue class, or without a tile classifier whether the tile is among the most attended."""
    if has_tissue(tiles):
        names, colours = list(task.tissue_names), to_rgb(class_colours(task))
        chosen = tissue_indices(tiles, task)
    else:
        names = ["Lower attention", f"Top {TOP_SHARE:.0%} attention"]
        colours = attention_colours(np.array([0.3, 0.95]))
        chosen = tiles.index.isin(most_attended(tiles).index).astype(int)
    texts = [
        json.dumps({"name": name, "color": colour})
        for name, colour in zip(names, colours.tolist(), strict=True)
    ]
    return [texts[index] for index in chosen.tolist()]


def _measurements(tiles: pd.DataFrame, task: Task) -> dict[str, list[float]]:
    columns = {"Attention": tiles["attention"], "Attention percentile": 100 * attention_ranks(tiles)}
    if has_tissue(tiles):
        pairs = zip(task.tissue_names, task.classes, strict=True)
        columns |= {f"P({shown})": tiles[f"p_{name}"] for shown, name in pairs}
    return {name: column.tolist() for name, column in columns.items()}
