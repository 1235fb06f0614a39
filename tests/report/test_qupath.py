import json

import numpy as np
import pytest
import tifffile
from report.finished_studies import box_of, marker_tiles, write_offset_slide, write_study

from histomark.errors import HistomarkError
from histomark.report.qupath import export_qupath
from histomark.slides.regions import read_regions
from histomark.slides.slide import open_slide
from histomark.slides.synthetic import write_slide
from histomark.task.task import Task


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return write_offset_slide(tmp_path_factory.mktemp("slides") / "a.scn")


def exported(study, **options):
    (path,) = export_qupath(study, **options)
    return json.loads(path.read_text())["features"]


def test_the_marker_lands_on_its_pixels_in_the_image_that_qupath_shows(tmp_path, image):
    _, marker = exported(write_study(tmp_path, {"a": (image, marker_tiles())}))
    # QuPath crops to the bounds, which leaves exactly the stored scan.
    left, top, right, bottom = box_of(tifffile.imread(image, is_scn=False)[..., 0] == 0).tolist()
    ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
    assert marker["geometry"] == {"type": "Polygon", "coordinates": [ring]}
    assert marker["properties"] == {
        "objectType": "tile",
        "classification": {"name": "19del", "color": [230, 159, 0]},
        "measurements": {
            "Attention": 0.9,
            "Attention percentile": 75,
            "P(wild type or normal)": 0.1,
            "P(19del)": 0.7,
            "P(L858R)": 0.2,
        },
    }


def test_export_and_import_use_one_frame(tmp_path, image):
    coords, *_ = marker_tiles()
    (path,) = export_qupath(write_study(tmp_path, {"a": (image, marker_tiles())}))
    # As if the user had turned the tiles into annotations.
    path.write_text(path.read_text().replace('"tile"', '"annotation"'))
    with open_slide(image) as slide:
        corners = [ring.min(axis=0).tolist() for ring in read_regions(path, slide).outlines]
    assert sorted(corners) == coords.tolist()


def test_without_a_tile_classifier_the_classes_are_by_attention(tmp_path, image):
    features = exported(write_study(tmp_path, {"a": (image, (*marker_tiles()[:3], None))}))
    names = [feature["properties"]["classification"]["name"] for feature in features]
    assert names == ["Lower attention", "Top 20% attention"]
    assert list(features[0]["properties"]["measurements"]) == ["Attention", "Attention percentile"]


def test_any_class_name_stays_text(tmp_path, image):
    task = Task("t", ('>50% "x"', "%s\\", "é{}"))
    first, _ = exported(write_study(tmp_path, {"a": (image, marker_tiles())}, task=task))
    assert first["properties"]["classification"]["name"] == '>50% "x"'
    assert list(first["properties"]["measurements"])[2:] == [f"P({name})" for name in task.classes]


def test_the_frame_is_never_guessed_without_the_image(tmp_path, image):
    study = write_study(tmp_path, {"a": (None, marker_tiles())})
    with pytest.raises(HistomarkError, match="--slides"):
        export_qupath(study)
    assert exported(study, slides=image.parent)[0]["geometry"]["coordinates"][0][0] == [0, 0]


def test_slides_that_cannot_be_exported_are_named_and_the_rest_go_on(tmp_path, image, caplog):
    small = write_slide(tmp_path / "small.svs", np.zeros((64, 64, 3), np.uint8))
    slides = {
        "good": (image, marker_tiles()),
        "placeless": (image, (None, None, np.ones(1), None)),
        "rescanned": (small, marker_tiles()),
    }
    written = export_qupath(write_study(tmp_path / "study", slides), tmp_path / "out")
    assert written == list((tmp_path / "out").iterdir()) == [tmp_path / "out" / "good.geojson"]
    assert "placeless do not say where" in caplog.text and "rescanned lie outside" in caplog.text


def test_an_export_replaces_its_own_files_but_never_a_pathologists_regions(tmp_path, image):
    study = write_study(tmp_path, {"a": (image, marker_tiles())})
    (path,) = export_qupath(study)
    assert export_qupath(study) == [path]
    drawn = '{"type":"FeatureCollection","features":[\n{"type":"Feature"}]}'
    path.write_text(drawn)
    with pytest.raises(HistomarkError, match="did not write"):
        export_qupath(study)
    assert path.read_text() == drawn
