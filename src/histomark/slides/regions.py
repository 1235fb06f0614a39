"""Regions drawn in QuPath (GeoJSON) or ASAP (XML)."""

import json
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from histomark.errors import HistomarkError, listing
from histomark.inventory import walk
from histomark.slides.discover import slide_stem
from histomark.slides.mask import coverage
from histomark.slides.slide import Slide

REGION_ENDINGS = (".geojson", ".json", ".xml")
MAX_BYTES = 200 * 2**20
MAX_COORDINATE = 1e7
RASTER_SIDE = 8192
SAMPLES = 8  # points along a tile's side
# QuPath's own class for what is to be left out, and CAMELYON's and CLAM's ASAP groups for holes.
EXCLUDING = {"ignore*", "ignore", "exclude", "exclusion", "_2"}

Polygon = tuple[np.ndarray, ...]  # the outline (n, 2), then its holes


@dataclass(frozen=True)
class Regions:
    """Polygons in level-0 pixels of the uncropped slide."""

    path: Path
    polygons: tuple[Polygon, ...]
    excluded: tuple[Polygon, ...] = ()

    @property
    def outlines(self) -> list[np.ndarray]:
        """Every ring (n, 2), for drawing."""
        return [ring for polygon in self.polygons + self.excluded for ring in polygon]

    def share_inside(self, coords: np.ndarray, size: int) -> np.ndarray:
        """The share (N,) of each tile at `coords` (N, 2) that lies inside."""
        if not len(coords):
            return np.zeros(0)
        corner = coords.min(axis=0)
        extent = coords.max(axis=0) + size - corner
        step = max(size / SAMPLES, extent.max() / RASTER_SIDE)
        width, height = np.ceil(extent / step).astype(int)
        inside = np.full((height, width), not self.polygons, np.uint8)
        for value, polygons in ((1, self.polygons), (0, self.excluded)):
            for polygon in polygons:
                _paint(inside, [(ring - corner) / step for ring in polygon], value)
        box = (*corner, width * step, height * step)
        return coverage(inside.view(bool), box, coords, size)

    def contain(self, coords: np.ndarray, size: int) -> np.ndarray:
        """Whether (N,) at least half of each tile lies inside."""
        return self.share_inside(coords, size) >= 0.5


def _paint(image: np.ndarray, rings: list[np.ndarray], value: int) -> None:
    """Set the pixels whose centres lie in a polygon, by the even-odd rule along each row."""
    start, end = np.concatenate(rings), np.concatenate([np.roll(ring, -1, axis=0) for ring in rings])
    heights = np.sort(np.stack([start[:, 1], end[:, 1]]), axis=0)
    first, last = np.clip(np.ceil(heights - 0.5), 0, image.shape[0]).astype(int)
    counts = last - first
    edge = np.repeat(np.arange(len(start)), counts)
    row = first[edge] + np.arange(len(edge)) - np.repeat(counts.cumsum() - counts, counts)
    (x0, y0), (x1, y1) = start[edge].T, end[edge].T
    crossing = x0 + (row + 0.5 - y0) * (x1 - x0) / (y1 - y0)
    column = np.clip(np.ceil(crossing - 0.5), 0, image.shape[1]).astype(int)
    order = np.lexsort((column, row))
    for y, (left, right) in zip(row[order][::2].tolist(), column[order].reshape(-1, 2).tolist(), strict=True):
        image[y, left:right] = value


def match_regions(folder: Path, slide_names: Iterable[str]) -> dict[str, Path]:
    """For each slide that has one, its file in `folder`: `S1.geojson`, `S1.svs.geojson` or `S1.xml`."""
    if not folder.is_dir():
        raise HistomarkError(f"{folder} is not a folder. Give the folder of GeoJSON or XML regions.")
    files = defaultdict(list)
    for path in walk(folder):
        if path.suffix.lower() in REGION_ENDINGS:
            files[_fold(slide_stem(path.stem))].append(path)
    matches = {name: files[_fold(name)] for name in slide_names if _fold(name) in files}
    for name, found in matches.items():
        if len(found) > 1:
            raise HistomarkError(f"{name} has several files of regions: {listing(found)}. Keep one.")
    return {name: found[0] for name, found in matches.items()}


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def read_regions(path: Path, slide: Slide) -> Regions:
    if path.stat().st_size > MAX_BYTES:
        raise HistomarkError(f"{path.name} is over {MAX_BYTES >> 20} MB. Export annotations without cells.")
    try:
        if path.suffix.lower() == ".xml":
            shapes = list(_asap_shapes(ElementTree.parse(path).getroot()))
        else:
            # QuPath measures from the corner of the slide's bounds.
            shapes = list(_geojson_shapes(json.loads(path.read_bytes()), np.array(slide.bounds[:2]), ""))
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, SyntaxError) as error:
        raise HistomarkError(
            f"{path.name} is not QuPath GeoJSON or ASAP XML ({error}). Export the annotations again."
        ) from error
    if not shapes:
        raise HistomarkError(
            f"{path.name} holds no area annotation. Draw polygons, rectangles or ellipses, and export "
            "them as GeoJSON from QuPath or as XML from ASAP."
        )
    kept = tuple(polygon for name, polygon in shapes if name.casefold() not in EXCLUDING)
    return Regions(path, kept, tuple(polygon for name, polygon in shapes if name.casefold() in EXCLUDING))


def _ring(points: Any) -> np.ndarray:
    ring = np.array([(point[0], point[1]) for point in points], dtype=float)
    if len(ring) < 3 or not (np.abs(ring) < MAX_COORDINATE).all():
        raise ValueError("a polygon has under three points, or points that lie on no slide")
    return ring


def _geojson_shapes(node: Any, offset: np.ndarray, name: str) -> Iterator[tuple[str, Polygon]]:
    """Class name and polygon of each annotation. Cells and other detections are not regions."""
    if isinstance(node, list):
        for child in node:
            yield from _geojson_shapes(child, offset, name)
    elif node["type"] in ("FeatureCollection", "GeometryCollection"):
        yield from _geojson_shapes(node.get("features", node.get("geometries")), offset, name)
    elif node["type"] == "Feature":
        properties = node.get("properties") or {}
        kind = properties.get("objectType", properties.get("object_type"))
        if node["geometry"] and kind not in ("detection", "cell", "tile", "root"):
            label = properties.get("classification") or ""
            name = label.get("name", "") if isinstance(label, dict) else label
            yield from _geojson_shapes(node["geometry"], offset, str(name))
    elif node["type"] in ("Polygon", "MultiPolygon"):
        for rings in node["coordinates"] if node["type"] == "MultiPolygon" else [node["coordinates"]]:
            if rings:
                yield name, tuple(_ring(ring) + offset for ring in rings)


def _asap_shapes(root: ElementTree.Element) -> Iterator[tuple[str, Polygon]]:
    for annotation in root.iter("Annotation"):
        points = sorted(annotation.iter("Coordinate"), key=lambda point: int(point.attrib["Order"]))
        if annotation.get("Type") in ("Polygon", "Spline", "Rectangle") and len(points) >= 3:
            # ASAP writes numbers in the computer's locale.
            ring = _ring([[point.attrib[axis].replace(",", ".") for axis in "XY"] for point in points])
            yield annotation.get("PartOfGroup", ""), (ring,)
