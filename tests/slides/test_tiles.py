from collections import Counter
from dataclasses import replace

import cv2
import numpy as np
import openslide
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from slides.slide_files import damage, difference, tiles_by_index, write_leica

from histomark.errors import HistomarkError
from histomark.slides.mask import coverage
from histomark.slides.slide import open_slide
from histomark.slides.synthetic import write_slide
from histomark.slides.tiles import lay_tiles
from histomark.slides.tissue import find_tissue


def grid_of(slide, tile_px=128, mpp=0.5):
    return lay_tiles(slide, find_tissue(slide), tile_px, mpp)


def count_decodes(slide):
    counts = Counter()

    def counted(level):
        return lambda *place: counts.update([(level.downsample, *place)]) or level.decode(*place)

    slide.levels = tuple(replace(level, decode=counted(level)) for level in slide.levels)
    return counts


@pytest.mark.parametrize(
    ("scan_mpp", "size"), [(0.5, 128), (0.25, 256), (0.265, 242), (0.2527, 254), (1.0, 64)]
)
def test_tiles_are_sized_in_microns_on_a_grid_from_the_origin(tmp_path, section, scan_mpp, size):
    with open_slide(write_slide(tmp_path / "a.svs", section, scan_mpp)) as slide:
        grid = grid_of(slide)
    assert (grid.size, grid.coords.dtype) == (size, np.int64)
    assert grid.coords.tolist() == [
        [x * size, y * size] for y in range(768 // size) for x in range(1024 // size)
    ]


def test_the_grid_keeps_to_the_origin_and_within_the_bounds(tmp_path, section):
    with open_slide(write_leica(tmp_path / "a.scn", section, offset=(1010, 630))) as slide:
        grid = grid_of(slide)
        tiles = tiles_by_index(slide, grid.coords, 128, 128)
    assert grid.coords.tolist() == [[x, y] for y in range(640, 1400, 128) for x in range(1024, 2000, 128)]
    assert np.array_equal(tiles[0], section[10:138, 14:142])


@pytest.mark.parametrize(
    ("mpp", "blank", "tile_px", "message"),
    [
        (None, False, 128, "a.svs records no resolution. Add an mpp column"),
        (4.0, False, 128, "far too coarse"),
        (0.5, True, 128, "a.svs has no tissue"),
        (0.5, False, 512, "smaller than one tile"),
    ],
)
def test_a_slide_without_tiles_says_why(tmp_path, section, mpp, blank, tile_px, message):
    rgb = np.full((300, 300, 3), 240, np.uint8) if blank else section[:300, :300]
    with (
        open_slide(write_slide(tmp_path / "a.svs", rgb, mpp)) as slide,
        pytest.raises(HistomarkError, match=message),
    ):
        grid_of(slide, tile_px)


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.integers(-30, 70), st.integers(-30, 70), st.integers(1, 40))
def test_coverage_equals_counting_pixels(x, y, size):
    marked = np.random.default_rng(0).random((12, 16)) < 0.5
    full_size = np.pad(np.kron(marked, np.ones((3, 3))), 100)
    expected = full_size[y + 93 : y + 93 + size, x + 95 : x + 95 + size].mean()
    assert coverage(marked, (5, 7, 48, 36), np.array([[x, y]]), size) == pytest.approx([expected])


@pytest.mark.parametrize(("size", "tolerance"), [(128, 0), (129, 2), (200, 3), (256, 4)])
def test_tiles_agree_with_openslide(tmp_path, section, size, tolerance):
    path = write_slide(
        tmp_path / "a.svs", cv2.resize(section, None, fx=size / 128, fy=size / 128)[:768, :768]
    )
    coords = [(size, size), (0, 2 * size)]
    with open_slide(path) as slide, openslide.OpenSlide(path) as reference:
        for index, tile in tiles_by_index(slide, coords, size, 128).items():
            expected = reference.read_region(coords[index], 0, (size, size)).convert("RGB")
            assert difference(expected.resize((128, 128), Image.Resampling.BICUBIC), tile) <= tolerance


@pytest.mark.parametrize(("size", "level"), [(100, 1), (197, 2), (400, 4)])
def test_each_stored_tile_is_decoded_once_at_the_cheapest_scale(tmp_path, section, size, level):
    coords = [(x, y) for x in range(0, 1024 - size, size // 2) for y in range(0, 768 - size, size // 2)]
    with open_slide(write_slide(tmp_path / "a.svs", section, stored_tile=240)) as slide:
        counts = count_decodes(slide)
        assert sorted(tiles_by_index(slide, coords, size, 100)) == list(range(len(coords)))
    assert set(counts.values()) == {1}
    assert {downsample for downsample, *_ in counts} == {level}


def test_a_sparse_subset_decodes_only_what_it_touches(tmp_path, section):
    with open_slide(write_slide(tmp_path / "a.svs", section)) as slide:
        counts = count_decodes(slide)
        assert len(tiles_by_index(slide, [(800, 600), (200, 0)], 100, 100)) == 2
        assert not tiles_by_index(slide, [], 100, 100)
    assert set(counts) == {(1, 3, 2), (1, 0, 0), (1, 1, 0)}


def test_a_tile_is_the_same_whatever_is_read_with_it(tmp_path, section, monkeypatch):
    monkeypatch.setattr("histomark.slides.blocks.BLOCK_BYTES", 40_000)
    corner = st.tuples(st.integers(-100, 1100), st.integers(-100, 800))
    with open_slide(write_slide(tmp_path / "a.svs", section, stored_tile=240)) as slide:

        @settings(derandomize=True, max_examples=20, deadline=None, database=None)
        @given(st.lists(corner, min_size=1, max_size=8), st.integers(50, 300))
        def check(coords, size):
            together = tiles_by_index(slide, coords, size, 64)
            for index, place in enumerate(coords):
                assert np.array_equal(together[index], tiles_by_index(slide, [place], size, 64)[0])

        check()


@pytest.mark.parametrize("part", [(0, 1), (0.4, 0.6), (0.7, 1)])
@pytest.mark.parametrize("compression", ["jpeg", "zlib"])
def test_tiles_on_damaged_data_are_laid_but_never_delivered(tmp_path, section, compression, part):
    path = write_slide(tmp_path / "a.svs", section[:, :768], compression=compression)
    damage(path, tile=4, part=part)
    with open_slide(path) as slide:
        grid = grid_of(slide)
        lost = np.delete(grid.coords, list(tiles_by_index(slide, grid.coords, 128, 128)), axis=0)
    assert lost.tolist() == [[256, 256], [384, 256], [256, 384], [384, 384]]


def test_openslide_gives_a_lone_tile_the_pixels_it_has_in_a_block(tmp_path, section):
    coords = [(x, y) for y in range(512, 1280, 128) for x in range(1024, 2048, 128)]
    with open_slide(write_leica(tmp_path / "a.scn", section, offset=(1024, 512))) as slide:
        counts = count_decodes(slide)
        alone = tiles_by_index(slide, coords[11:12], 128, 100)[0]
        assert not counts
        assert np.array_equal(tiles_by_index(slide, coords, 128, 100)[11], alone)
        assert list(counts.values()) == [1] * 4


def test_openslide_reads_on_after_damage(tmp_path, section):
    path = write_leica(tmp_path / "a.scn", section, offset=(1024, 512))
    damage(path, tile=0)
    with open_slide(path) as slide:
        tiles = tiles_by_index(slide, [(1024, 512), (1792, 1024)], 128, 128)
    assert list(tiles) == [1]
    assert np.array_equal(tiles[1], section[512:640, 768:896])
