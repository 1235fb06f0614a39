import io

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from report.finished_studies import BOUNDS, MARKER, MARKER_SIZE, TASK, box_of, write_offset_slide

from histomark.report.maps import SlideMap, backdrop, tile_crop, to_jpeg, to_png
from histomark.report.palette import attention_colours, class_colours, to_rgb
from histomark.report.tiles import attention_ranks
from histomark.slides.slide import open_slide


def table(rows):
    return pd.DataFrame(rows, columns=["x", "y", "size", "attention", "tissue"][: len(rows[0])])


def white(width, height, box, blank=True):
    return SlideMap(np.full((height, width, 3), 255, np.uint8), box, blank)


def test_a_marker_in_the_far_corner_of_an_offset_slide_lands_within_a_pixel(tmp_path):
    tiles = table([(*MARKER, MARKER_SIZE, 1.0)])
    with open_slide(write_offset_slide(tmp_path / "a.scn")) as slide:
        assert slide.bounds == BOUNDS
        for side in (333, 800, BOUNDS[2]):
            plain = backdrop(tiles, slide, side)
            marker = box_of(plain.pixels[..., 0] < 128)
            drawn = box_of((plain.with_attention(tiles).pixels != plain.pixels).any(axis=2))
            assert np.abs(drawn - marker).max() <= (side < BOUNDS[2])
            assert marker[2] > 0.95 * side
        assert tile_crop(slide, *MARKER, MARKER_SIZE, 32).max() == 0


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.lists(st.tuples(st.integers(-100, 400), st.integers(-100, 300), st.integers(7, 150)), min_size=1),
)
def test_each_pixel_shows_the_most_attended_tile_that_holds_its_centre(boxes):
    tiles = table([(*box, -number) for number, box in enumerate(boxes)])
    x, y = np.meshgrid(20 + 7 * (np.arange(40) + 0.5), 10 + 7 * (np.arange(30) + 0.5))
    expected = np.full((30, 40, 3), 255, np.uint8)
    colours = attention_colours(attention_ranks(tiles))
    for (left, top, size), colour in reversed(list(zip(boxes, colours, strict=True))):
        expected[(left < x) & (x < left + size) & (top < y) & (y < top + size)] = colour
    assert np.array_equal(white(40, 30, (20, 10, 280, 210)).with_attention(tiles).pixels, expected)


def test_a_tile_smaller_than_a_pixel_still_shows():
    pixels = white(10, 10, (0, 0, 10_000, 10_000)).with_attention(table([(9100, 2100, 50, 1.0)])).pixels
    assert box_of((pixels != 255).any(axis=2)).tolist() == [9, 2, 10, 3]


def test_tissue_takes_its_class_colour_blended_with_the_slide():
    tiles = table([(0, 0, 1, 0.5, "L858R"), (1, 0, 1, 0.5, "wild type"), (2, 0, 1, 0.5, None)])
    pixels = white(3, 1, (0, 0, 3, 1), blank=False).with_tissue(tiles, TASK, opacity=0.25).pixels[0]
    assert np.allclose(pixels[:2], 0.75 * 255 + 0.25 * to_rgb(class_colours(TASK))[[2, 0]], atol=0.5)
    assert pixels[2].tolist() == [255] * 3


def test_only_the_top_fifth_is_coloured():
    tiles = table([(x, 0, 1, (3 * x) % 10) for x in range(10)])
    pixels = white(10, 1, (0, 0, 10, 1)).with_top_attention(tiles).pixels[0]
    assert np.flatnonzero(np.ptp(pixels, axis=1)).tolist() == [3, 6]


def test_without_a_slide_the_map_frames_the_tiles():
    tiles = table([(5000, 9000, 100, 0.2), (5200, 9000, 100, 0.8)])
    pixels = backdrop(tiles, None, 400).with_attention(tiles).pixels
    assert pixels.shape == (200, 400, 3)
    assert box_of((pixels != 255).any(axis=2)).tolist() == [50, 50, 350, 150]


def test_outlines_follow_level_0_points_and_leave_the_backdrop_alone():
    plain = white(100, 100, (1000, 2000, 1000, 1000))
    ring = np.array([[1205, 2305], [1805, 2305], [1805, 2705], [1205, 2705]])
    dark = plain.with_outlines([ring]).pixels[..., 0] < 128
    assert box_of(dark).tolist() == [20, 30, 81, 71]
    assert not dark[50, 50] and plain.pixels.min() == 255


def test_pictures_keep_their_channel_order():
    pixels = np.full((16, 16, 3), (200, 30, 90), np.uint8)
    assert np.array_equal(Image.open(io.BytesIO(to_png(pixels))), pixels)
    assert np.allclose(np.array(Image.open(io.BytesIO(to_jpeg(pixels))), int), pixels, atol=3)
