import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.path import Path as Outline
from slides.slide_files import write_leica

from histomark.errors import HistomarkError
from histomark.slides.regions import Regions, match_regions, read_regions
from histomark.slides.slide import open_slide
from histomark.slides.tiles import lay_tiles
from histomark.slides.tissue import find_tissue


@pytest.fixture(scope="module")
def slide(tmp_path_factory, section):
    with open_slide(write_leica(tmp_path_factory.mktemp("regions") / "a.scn", section, (1024, 512))) as slide:
        yield slide


def ring(x0, y0, x1, y1):
    return [[x0, y0], [x1, y0], [x1, y1], [x0, y1], [x0, y0]]


def feature(*rings, **properties):
    return {
        "type": "Feature",
        "geometry": {"type": "Polygon", "coordinates": rings},
        "properties": properties,
    }


def corners_within(slide, path, content):
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8-sig")
    grid = lay_tiles(slide, find_tissue(slide), 256, 0.5, read_regions(path, slide))
    return (grid.coords - (1024, 512)).tolist()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda f: f,
        lambda f: [f],
        lambda f: {"type": "FeatureCollection", "features": [f]},
        lambda f: f["geometry"],
    ],
)
def test_qupath_regions_are_measured_from_the_bounds(slide, tmp_path, wrap):
    content = wrap(feature(ring(200, 0, 700, 300)))
    assert corners_within(slide, tmp_path / "a.geojson", content) == [[256, 0], [512, 0]]
    assert read_regions(tmp_path / "a.geojson", slide).outlines[0][0].tolist() == [1224, 512]


def test_holes_ignored_areas_and_cells_are_left_out_and_overlaps_are_not(slide, tmp_path):
    content = [
        feature(ring(0, 0, 1024, 256), ring(256, 0, 512, 256)),
        feature(ring(0, 0, 256, 256)),
        feature(ring(768, 0, 1024, 256), classification={"name": "Ignore*", "color": [0, 0, 0]}),
        feature(ring(0, 512, 256, 768), objectType="detection"),
        {"type": "Feature", "geometry": {"type": "Point", "coordinates": [5, 600]}, "properties": None},
    ]
    assert corners_within(slide, tmp_path / "a.geojson", content) == [[0, 0], [512, 0]]


def test_asap_regions_are_uncropped_and_follow_their_order(slide, tmp_path):
    points = [(2, "1536", "768"), (0, "1024,5", "512"), (3, "1024", "768"), (1, "1536.25", "512")]
    rows = "".join(f'<Coordinate Order="{n}" X="{x}" Y="{y}"/>' for n, x, y in points)
    xml = f'<ASAP_Annotations><Annotation Type="Polygon">{rows}</Annotation></ASAP_Annotations>'
    assert corners_within(slide, tmp_path / "a.xml", xml) == [[0, 0], [256, 0]]
    assert read_regions(tmp_path / "a.xml", slide).outlines[0][:, 0].tolist() == [1024.5, 1536.25, 1536, 1024]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.geojson", "{", "not QuPath GeoJSON"),
        ("a.geojson", {"a": 1}, "not QuPath GeoJSON"),
        ("a.geojson", feature(ring(0, 0, float("nan"), 5)), "not QuPath GeoJSON"),
        ("a.xml", "<a>", "or ASAP XML"),
        ("a.geojson", [], "no area annotation"),
        ("a.geojson", feature(ring(5000, 5000, 6000, 6000)), "no tissue tile inside"),
    ],
)
def test_unusable_regions_say_why(slide, tmp_path, name, content, message):
    with pytest.raises(HistomarkError, match=message):
        corners_within(slide, tmp_path / name, content)


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.integers(0, 2**32))
def test_share_inside_agrees_with_testing_points(seed):
    polygon = np.random.default_rng(seed).uniform(-100, 356, (6, 2))
    coords = np.array([(x, y) for y in range(0, 256, 64) for x in range(0, 256, 64)])
    points = coords[:, None] + np.mgrid[4:64:8, 4:64:8].reshape(2, -1).T
    expected = Outline(polygon).contains_points(points.reshape(-1, 2)).reshape(16, -1).mean(axis=1)
    assert Regions(None, ((polygon,),)).share_inside(coords, 64) == pytest.approx(expected)


def test_files_are_matched_to_whole_names(tmp_path):
    for name in ("s1.GeoJSON", "S10.svs.geojson", "T.A.xml", "twice.xml", "twice.json"):
        (tmp_path / name).touch()
    matches = match_regions(tmp_path, ["S1", "S10", "S100", "T.A", "T"])
    assert {name: path.name for name, path in matches.items()} == {
        "S1": "s1.GeoJSON",
        "S10": "S10.svs.geojson",
        "T.A": "T.A.xml",
    }
    with pytest.raises(HistomarkError, match="several files"):
        match_regions(tmp_path, ["twice"])
