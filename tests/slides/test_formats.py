import io
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from slides.slide_files import damage, difference, write_dicom, write_leica

from histomark.errors import HistomarkError
from histomark.slides.slide import open_slide
from histomark.slides.synthetic import aperio_description, write_slide


def whole(path):
    with open_slide(path) as slide:
        return slide.read(0, 0, *slide.size, *slide.size)


def rgb_jpeg(rgb, streamtype):
    """As Aperio writes it: no tables in the tile, and no marker that says RGB."""
    stream = io.BytesIO()
    Image.fromarray(rgb).save(stream, "JPEG", quality=90, keep_rgb=True, streamtype=streamtype)
    data = stream.getvalue()
    if streamtype == 2:
        data = data[:2] + data[data.index(b"\xff\xc0") :]
        data = data.replace(b"R\x11\0G\x11\0B\x11", b"\0\x11\0\x01\x11\0\x02\x11", 1)
        data = data.replace(b"\x03R\0G\0B\0", b"\x03\0\0\x01\0\x02\0", 1)
    return data


def ycbcr_jpeg2000(rgb):
    ycbcr = np.asarray(Image.fromarray(rgb).convert("YCbCr"))
    return imagecodecs.jpeg2k_encode(ycbcr, codecformat="j2k", mct=False)


@pytest.mark.parametrize(
    ("encode", "tags"),
    [
        (
            lambda rgb: rgb_jpeg(rgb, 2),
            {
                "compression": "jpeg",
                "compressionargs": {"outcolorspace": "rgb"},
                "subsampling": (1, 1),
                "jpegtables": rgb_jpeg(np.zeros((8, 8, 3), np.uint8), 1),
            },
        ),
        (lambda rgb: imagecodecs.jpeg8_encode(rgb, 95), {"compression": "jpeg"}),
        (lambda rgb: imagecodecs.jpeg2k_encode(rgb, codecformat="j2k"), {"compression": 33005}),
        (ycbcr_jpeg2000, {"compression": 33003}),
    ],
    ids=["RGB JPEG with shared tables", "YCbCr JPEG", "RGB JPEG 2000", "YCbCr JPEG 2000"],
)
def test_aperio_pixels_agree_with_openslide(tmp_path, section, encode, tags):
    path = tmp_path / "a.svs"
    tiles = (encode(section[y : y + 240, x : x + 240].copy()) for y in (0, 240) for x in (0, 240))
    tags = {"description": aperio_description(470, 450, 0.5), "metadata": None, "photometric": "rgb", **tags}
    tifffile.imwrite(path, tiles, shape=(450, 470, 3), dtype=np.uint8, tile=(240, 240), **tags)
    reference = np.asarray(openslide.OpenSlide(path).read_region((0, 0), 0, (470, 450)))[..., :3]
    assert np.abs(whole(path).astype(int) - reference).max() <= 1
    assert difference(whole(path), section[:450, :470]) < 5


@pytest.mark.parametrize(
    "tags",
    [
        {},
        {"rowsperstrip": 50, "compression": "lzw", "predictor": True},
        {"tile": (64, 128), "compression": "zstd", "bigtiff": True},
        {"tile": (128, 128), "byteorder": ">"},
    ],
)
def test_plain_tiff(tmp_path, section, tags):
    tifffile.imwrite(tmp_path / "a.tif", section[:333, :301], **tags)
    assert np.array_equal(whole(tmp_path / "a.tif"), section[:333, :301])


def test_tiff_of_jpeg_strips_and_of_16_bits(tmp_path, section):
    rgb = section[:333, :301]
    tifffile.imwrite(tmp_path / "a.tif", rgb, rowsperstrip=64, compression="jpeg")
    tifffile.imwrite(tmp_path / "b.tif", rgb.astype(np.uint16) * 257)
    assert difference(whole(tmp_path / "a.tif"), rgb) < 5
    assert np.array_equal(whole(tmp_path / "b.tif"), rgb)


@pytest.mark.parametrize("layout", ["interleaved", "planar", "a page a colour"])
def test_ome_tiff_uses_its_pyramid_and_its_units_but_not_its_label(tmp_path, section, layout):
    path = tmp_path / "a.ome.tif"
    base, coarse = section, np.full((192, 256, 3), (10, 20, 30), np.uint8)
    tags = {"tile": (128, 128), "photometric": "minisblack" if layout == "a page a colour" else "rgb"}
    if layout != "interleaved":
        base, coarse = base.transpose(2, 0, 1), coarse.transpose(2, 0, 1)
    if layout == "planar":
        tags["planarconfig"] = "separate"
    sizes = {"PhysicalSizeX": 250, "PhysicalSizeY": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeYUnit": "nm"}
    with tifffile.TiffWriter(path, ome=True) as tiff:
        tiff.write(base, subifds=1, metadata=sizes, **tags)
        tiff.write(coarse, subfiletype=1, **tags)
        tiff.write(np.zeros((1000, 1100, 3), np.uint8), metadata={"Name": "label"}, compression="zlib")
    with open_slide(path) as slide:
        assert (slide.size, slide.mpp) == ((1024, 768), 0.25)
        assert (slide.thumbnail(256) == (10, 20, 30)).all()
    assert np.array_equal(whole(path), section)


def test_label_and_macro_images_are_never_read(tmp_path, section):
    path = write_slide(tmp_path / "a.svs", section[:512, :512], compression="zlib")
    for name, side in (("label", 128), ("macro", 64)):
        description = f"Aperio Image Library\n{name} {side}x{side}"
        black = np.zeros((side, side, 3), np.uint8)
        tifffile.imwrite(path, black, tile=(64, 64), description=description, metadata=None, append=True)
    with open_slide(path) as slide:
        assert difference(slide.thumbnail(64), np.asarray(Image.fromarray(section[:512, :512]).reduce(8))) < 1


def test_pictures_are_laid_on_white(tmp_path, section):
    rgba = np.dstack([section[:300, :200], np.full((300, 200), 255, np.uint8)])
    rgba[0], rgba[1] = (0, 0, 0, 0), (0, 100, 200, 51)
    Image.fromarray(rgba).save(tmp_path / "a.png")
    Image.fromarray(section).save(tmp_path / "a.jpg", quality=95)
    pixels = whole(tmp_path / "a.png")
    assert pixels[:2, 0].tolist() == [[255, 255, 255], [204, 224, 244]]
    assert np.array_equal(pixels[2:], section[2:300, :200])
    assert difference(whole(tmp_path / "a.jpg"), section) < 5


def test_bounds_and_unscanned_areas_of_a_vendor_format(tmp_path, section):
    with open_slide(write_leica(tmp_path / "a.scn", section)) as slide:
        assert (slide.format, slide.size, slide.mpp) == ("leica", (4000, 4000), 0.5)
        assert slide.bounds == (1000, 600, 1024, 768)
        pixels = slide.read(990, 590, 1044, 788, 1044, 788)
    assert np.array_equal(pixels, np.pad(section, ((10, 10), (10, 10), (0, 0)), constant_values=255))


def test_dicom_series_opens_with_all_its_levels(tmp_path, section):
    write_dicom(tmp_path / "coarse.dcm", section[:512:4, :512:4], mpp=2)
    with open_slide(write_dicom(tmp_path / "fine.dcm", section[:512, :512])) as slide:
        assert (slide.mpp, [level.downsample for level in slide.levels]) == (0.5, [1, 4])
        assert difference(slide.read(0, 0, 512, 512, 512, 512), section[:512, :512]) < 5


def test_a_marker_in_the_far_corner_keeps_its_place_at_every_scale(tmp_path):
    rgb = np.full((1203, 2051, 3), 255, np.uint8)
    rgb[1152:1184, 2016:2048] = 0
    with open_slide(write_slide(tmp_path / "a.svs", rgb)) as slide:
        for step in (1, 2, 4, 8, 16):
            rows, columns = np.nonzero(
                slide.read(1024, 256, 1280, 1280, 1280 // step, 1280 // step)[..., 1] < 128
            )
            assert (1024 + columns.min() * step, 256 + (rows.max() + 1) * step) == (2016, 1184)


def test_a_large_area_is_read_in_pieces_without_seams(tmp_path, section, monkeypatch):
    with open_slide(write_slide(tmp_path / "a.svs", section, compression="zlib")) as slide:
        at_once = slide.thumbnail(512)
        monkeypatch.setattr("histomark.slides.slide.PIECE_PIXELS", 20_000)
        assert np.array_equal(slide.thumbnail(512), at_once)


def test_a_damaged_coarse_level_is_drawn_from_the_finer(tmp_path, section):
    path = write_slide(tmp_path / "a.svs", section)
    damage(path, tile=0, page=1)
    with open_slide(path) as slide:
        pixels, damaged = slide.survey((0, 0, 1024, 768), 256, 192)
    assert not damaged
    assert difference(pixels, np.asarray(Image.fromarray(section).reduce(4))) < 8


@pytest.mark.parametrize("write", [write_slide, write_leica])
def test_threads_read_alike_even_around_damage(tmp_path, section, write):
    path = write(tmp_path / "a.tif", section)
    damage(path, tile=5)
    with open_slide(path) as slide, ThreadPoolExecutor(4) as pool:
        x, y = slide.bounds[:2]
        boxes = [(x + step * 70, y + step * 50, 200, 200, 200, 200) for step in range(12)]
        alone = [slide.read(*box) for box in boxes]
        assert np.array_equal(list(pool.map(lambda box: slide.read(*box), boxes)), alone)
    assert difference(alone[-1], section[550:750, 770:970]) < 7


WRITERS = {
    "a.svs": write_slide,
    "a.scn": write_leica,
    "a.dcm": write_dicom,
    "a.tif": tifffile.imwrite,
    "a.png": lambda path, rgb: Image.fromarray(rgb).save(path),
    "a.jpg": lambda path, rgb: Image.fromarray(rgb).save(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_cut_off_and_empty_files_are_refused_on_opening(tmp_path, section, name):
    WRITERS[name](tmp_path / name, section[:256, :256])
    data = (tmp_path / name).read_bytes()
    for length, cause in (
        (len(data) - 20, "cut off"),
        (len(data) // 2, "cut off"),
        (9, "damaged|cut|Truncated"),
        (0, "empty"),
    ):
        (tmp_path / name).write_bytes(data[:length])
        with pytest.raises(HistomarkError, match=f"{name} .*({cause})"):
            open_slide(tmp_path / name)


def test_a_cut_at_any_byte_of_a_pyramid_is_noticed(tmp_path, section):
    path = write_slide(tmp_path / "a.svs", section[:64, :64], stored_tile=16, quality=10)
    data = path.read_bytes()

    @settings(derandomize=True, max_examples=60, deadline=None, database=None)
    @given(st.integers(1, len(data) - 1))
    def check(length):
        path.write_bytes(data[:length])
        with pytest.raises(HistomarkError):
            open_slide(path)

    check()


def test_what_is_not_a_brightfield_slide_is_named(tmp_path, section):
    tifffile.imwrite(tmp_path / "grey.tif", section[..., 0])
    Image.fromarray(section[:64]).save(tmp_path / "lonely.mrxs", "JPEG")
    (tmp_path / "text.svs").write_text("not found")
    for name, cause in [
        ("grey.tif", "not an RGB image"),
        ("lonely.mrxs", "Put its folder lonely"),
        ("text.svs", "no slide format"),
        ("absent.svs", "cannot be read"),
    ]:
        with pytest.raises(HistomarkError, match=cause):
            open_slide(tmp_path / name)


@pytest.mark.parametrize(
    ("shape", "layout"),
    [((16, 2**20), {"tile": (16, 2**20)}), ((20_016, 20_016), {"tile": (20_016, 20_016)})],
)
def test_sizes_past_the_limits_are_refused_before_decoding(tmp_path, shape, layout):
    tifffile.imwrite(
        tmp_path / "a.tif", iter([b"x"]), shape=(*shape, 3), dtype=np.uint8, compression="zlib", **layout
    )
    with pytest.raises(HistomarkError, match="the limit is"):
        open_slide(tmp_path / "a.tif")
