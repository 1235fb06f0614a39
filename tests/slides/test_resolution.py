import pytest
import tifffile

from histomark.errors import HistomarkError
from histomark.inventory import Source
from histomark.slides.probe import probe_slides
from histomark.slides.resolution import resolve
from histomark.slides.slide import open_slide
from histomark.slides.synthetic import write_slide


@pytest.mark.parametrize(
    ("recorded", "magnification", "given", "mpp", "note"),
    [
        ((0.265, 0.265), 40, {}, 0.265, ""),
        ((0.25, 0.25), 40, {"fallback_mpp": 0.5}, 0.25, ""),
        ((0.25, 0.25), 40, {"mpp": 0.5}, 0.5, "records 0.25 um/px, but the given 0.5"),
        (None, 20, {}, None, "records no resolution (its 20x suggests about 0.5)"),
        (None, None, {"fallback_mpp": 0.5}, 0.5, ""),
        (None, 40, {"fallback_mpp": 0.5}, 0.5, "40x suggests about 0.25"),
        ((0.025, 0.025), 40, {}, None, "implausible resolution of 0.025"),
        ((352.8, 352.8), None, {"fallback_mpp": 0.5}, 0.5, "implausible resolution of 353"),
        ((0.21, 0.21), 20, {}, 0.21, "20x suggests about 0.5"),
        ((0.25, 0.5), None, {"fallback_mpp": 0.5}, None, "not square"),
        ((0.49, 0.51), None, {}, 0.4999, ""),
    ],
)
def test_which_resolution_is_believed(recorded, magnification, given, mpp, note):
    resolution = resolve("a.svs", recorded, magnification, **given)
    assert resolution.mpp == pytest.approx(mpp, abs=1e-4)
    assert note in resolution.note if note else not resolution.note


@pytest.mark.parametrize("mpp", [0, -1, 20, 0.025, float("nan")])
def test_an_implausible_given_resolution_is_refused(mpp):
    with pytest.raises(HistomarkError, match="microns per pixel"):
        resolve("a.svs", (0.5, 0.5), None, mpp)


@pytest.mark.parametrize(
    ("tags", "mpp"),
    [
        ({"resolution": (40_000, 40_000), "resolutionunit": "centimeter"}, 0.25),
        ({"resolution": (50_800, 50_800), "resolutionunit": "inch"}, 0.5),
        ({"resolution": (72, 72), "resolutionunit": "inch"}, None),
        ({"resolution": (2, 2), "imagej": True, "metadata": {"unit": "um"}}, 0.5),
        ({"description": "Aperio Image Library\n|AppMag = 40|MPP = 0,2527", "metadata": None}, 0.2527),
        ({}, None),
    ],
)
def test_resolution_from_tiff_tags(tmp_path, section, tags, mpp):
    tifffile.imwrite(tmp_path / "a.tif", section[:32, :32], **tags)
    with open_slide(tmp_path / "a.tif") as slide:
        assert slide.mpp == pytest.approx(mpp)


def test_probing_gives_every_slide_its_facts_or_its_reason(tmp_path, section):
    recorded = {"a": 0.5, "b": 0.25, "c": 0.5, "coarse": 2.0, "unknown": None, "given": None, "empty": 0.5}
    sources = [
        Source(
            name,
            write_slide(tmp_path / f"{name}.svs", section[:100, :200], mpp),
            0.5 if name == "given" else None,
        )
        for name, mpp in recorded.items()
    ]
    (tmp_path / "empty.svs").write_bytes(b"")
    probes = probe_slides(sources)
    assert (probes["a"].size, probes["a"].area_mm2) == ((200, 100), pytest.approx(0.005))
    assert [probe.mpp for probe in probes.values()] == [0.5, 0.25, 0.5, 2.0, None, 0.5, None]
    assert [name for name, probe in probes.items() if probe.notes] == ["coarse"]
    assert probes["unknown"].problem.startswith("unknown.svs records no resolution. Add an mpp column")
    assert "is empty" in probes["empty"].problem
    assert probe_slides(sources, fallback_mpp=0.25)["unknown"].mpp == 0.25
