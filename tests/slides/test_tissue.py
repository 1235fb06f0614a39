import cv2
import numpy as np
import pytest

from histomark.inventory import Source
from histomark.slides.focus import in_focus
from histomark.slides.pictures import DROPPED_COLOUR, TISSUE_COLOUR, mask_picture, write_contact_sheet
from histomark.slides.slide import open_slide
from histomark.slides.synthetic import write_slide
from histomark.slides.tiles import lay_tiles
from histomark.slides.tissue import find_tissue

# A slide of 1024 x 768 pixels at 1 um/px whose left half is tissue, as seen in its mask at 4 um/px.
INSIDE, OUTSIDE = np.s_[:, :124], np.s_[:, 132:]
STAININGS = {
    "H&E": np.eye(3),
    "pale H&E": 0.12 * np.eye(3),
    "counterstain": np.outer([1, 0, 0], [0.35, 0.3, 0.15]),
    "DAB": np.outer([0, 1, 0], [0.6, 1.1, 1.4]),
    "blood": np.outer([0, 1, 0], [0.3, 2.2, 2.0]),
    "crowded nuclei": np.outer([0, 1, 0], [2.0, 2.8, 1.3]),
}


def half_covered(section, staining="H&E", glass=(243, 243, 243)):
    density = np.maximum(-np.log((section[:, :512] + 1.0) / 245), 0) @ STAININGS[staining]
    return np.uint8(np.pad(np.exp(-density), ((0, 0), (0, 512), (0, 0)), constant_values=1) * glass)


def mask_of(tmp_path, rgb, mpp=1.0):
    with open_slide(write_slide(tmp_path / "a.svs", rgb, mpp)) as slide:
        return find_tissue(slide)


@pytest.mark.parametrize("staining", STAININGS)
@pytest.mark.parametrize("glass", [(255, 255, 255), (200, 200, 200), (235, 225, 212)])
def test_every_staining_is_kept_on_every_glass(tmp_path, section, staining, glass):
    mask = mask_of(tmp_path, half_covered(section, staining, glass))
    assert mask.tissue[INSIDE].mean() > 0.98
    assert mask.tissue[OUTSIDE].mean() < 0.02
    assert not mask.note


@pytest.mark.parametrize("padding", [0, 12, 255])
def test_unscanned_areas_are_not_tissue(tmp_path, section, padding):
    rgb = half_covered(section, "pale H&E", (238, 232, 238))
    rgb[:, 768:] = padding
    mask = mask_of(tmp_path, rgb)
    assert mask.tissue[INSIDE].mean() > 0.98
    assert mask.tissue[OUTSIDE].mean() < 0.02


@pytest.mark.parametrize("pen", [(30, 130, 80), (30, 60, 170), (20, 20, 20), (205, 35, 50), (110, 30, 150)])
@pytest.mark.parametrize("opacity", [1.0, 0.85])
def test_a_stroke_is_dropped_on_glass_and_on_tissue(tmp_path, section, pen, opacity):
    rgb = half_covered(section)
    rgb[256:448] = rgb[256:448] * (1 - opacity) + np.multiply(pen, opacity)
    mask = mask_of(tmp_path, rgb)
    assert mask.dropped[65:111].mean() > 0.98
    assert mask.tissue[65:111].mean() < 0.02
    assert mask.tissue[124:][INSIDE].mean() > 0.98


@pytest.mark.parametrize("ground", [0, 90, 150])
def test_tiles_that_border_a_dark_ground_are_kept(tmp_path, section, ground):
    rgb = np.pad(section[:450, :600], ((150, 150), (150, 150), (0, 0)), constant_values=ground)
    with open_slide(write_slide(tmp_path / "a.svs", rgb)) as slide:
        grid = lay_tiles(slide, find_tissue(slide), 150, 0.5)
    assert grid.coords.tolist() == [[x, y] for y in (150, 300, 450) for x in (150, 300, 450, 600)]


def test_a_narrow_translucent_stroke_is_followed_across_tissue(tmp_path, section):
    stroke = cv2.line(np.zeros((768, 1024), np.uint8), (0, 200), (1023, 500), 1, 60) > 0
    rgb = half_covered(section)
    rgb[stroke] = rgb[stroke] * np.array([0.35, 0.45, 0.8])
    dropped, stroke = mask_of(tmp_path, rgb).dropped, stroke[2::4, 2::4]
    assert dropped[stroke].mean() > 0.8
    assert dropped[~stroke].mean() < 0.02


def test_fat_is_tissue_but_dust_and_a_coverslips_edge_are_not(tmp_path):
    rgb = np.full((768, 1024, 3), 243, np.uint8)
    for y in range(0, 800, 70):
        for x in range(y % 140 // 2, 480, 76):
            cv2.circle(rgb, (x, y), 40, (215, 160, 205), 2)
    rgb[100:120, 700:720] = (120, 90, 110)
    rgb[:, 880:920] = np.random.default_rng(0).integers(90, 200, (192, 40, 1)).repeat(4, axis=0)
    mask = mask_of(tmp_path, rgb)
    assert mask.tissue[10:-10, 10:112].mean() > 0.98
    assert not mask.tissue[:, 140:].any()


@pytest.mark.parametrize("staining", ["H&E", "pale H&E", "counterstain"])
def test_tissue_from_edge_to_edge(tmp_path, section, staining):
    with open_slide(write_slide(tmp_path / "a.svs", half_covered(section, staining)[:, :512], 1.0)) as slide:
        assert len(lay_tiles(slide, find_tissue(slide), 256, 0.5).coords) == 4 * 6


def test_doubtful_masks_are_flagged(tmp_path, section):
    crumb = np.full((768, 1024, 3), 243, np.uint8)
    crumb[300:400, 300:400] = section[:100, :100]
    assert "nearly empty, with 0.01 mm2" in mask_of(tmp_path, crumb).note
    assert "blue or green stain" in mask_of(tmp_path, half_covered(section)[..., [1, 0, 2]].copy()).note
    fluorescence = mask_of(tmp_path, (255 - half_covered(section)) * np.uint8([0, 1, 0]))
    assert "fluorescence" in fluorescence.note
    assert fluorescence.share == 0


@pytest.mark.parametrize("staining", ["H&E", "pale H&E"])
def test_focus_is_judged_apart_from_the_depth_of_stain(section, staining):
    tile = half_covered(section, staining)[:256, :256]
    tiles = [tile, *(cv2.GaussianBlur(tile, (0, 0), sigma) for sigma in (1, 5, 12))]
    assert in_focus(np.stack(tiles), 0.5).tolist() == [True, True, False, False]


def test_blank_tiles_are_dropped_but_colloid_is_not():
    tiles = np.uint8([(243, 243, 243), (150, 170, 220), (230, 150, 200)])[:, None, None] * np.ones(
        (64, 64, 1), np.uint8
    )
    assert in_focus(tiles, 0.5).tolist() == [False, False, True]


def test_the_picture_outlines_tissue_and_ink(tmp_path, section):
    rgb = half_covered(section)
    rgb[:, 768:] = (30, 130, 80)
    row = mask_picture(mask_of(tmp_path, rgb), 512)[192]
    assert np.flatnonzero((row == TISSUE_COLOUR).all(axis=1)).max() == pytest.approx(256, abs=8)
    assert np.flatnonzero((row == DROPPED_COLOUR).all(axis=1)).min() == pytest.approx(384, abs=12)


def test_the_contact_sheet_puts_doubts_first_and_keeps_names_as_text(tmp_path, section):
    good = Source("<b>good", write_slide(tmp_path / "good.svs", section))
    write_contact_sheet(tmp_path / "masks.html", [good, Source("lost", tmp_path / "lost.svs")])
    page = (tmp_path / "masks.html").read_text()
    assert page.count("data:image/jpeg") == 1
    assert page.index("lost.svs cannot be read") < page.index("&lt;b&gt;good")
