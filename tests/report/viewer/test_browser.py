"""The viewer as a user meets it, in Chromium."""

import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from report.finished_studies import (
    MARKER,
    MARKER_SIZE,
    box_of,
    case,
    marker_tiles,
    write_offset_slide,
    write_study,
)

from histomark.task.task import Task

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="no Chromium on PATH")
expect.set_options(timeout=30_000)

SETTLED = """() => document.querySelector("#slides button") && !document.querySelector(
    ".loading, .leaflet-zoom-anim, .leaflet-tile:not(.leaflet-tile-loaded)")"""


@pytest.fixture(scope="module")
def browser():
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=[offline, "--disable-gpu"])
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def tab(browser, request):
    density, size = getattr(request, "param", 1), {"width": 1100, "height": 700}
    with browser.new_page(viewport=size, device_scale_factor=density, reduced_motion="reduce") as page:
        yield page


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return write_offset_slide(tmp_path_factory.mktemp("slides") / "a.scn")


@pytest.fixture
def visit(tab, serve):
    """Opens a study. A script error, or anything that the page's policy had to block, fails the test."""
    errors = []

    def note(message):
        if getattr(message, "type", "error") == "error":
            errors.append(str(message))

    def start(folder):
        tab.goto(serve(folder).one_time_url())
        tab.wait_for_function(SETTLED)
        return tab

    for event in ("pageerror", "console"):
        tab.on(event, note)
    yield start
    for event in ("pageerror", "console"):
        tab.remove_listener(event, note)
    assert not errors


def stage(page):
    """What the stage shows, without the controls that float over it."""
    page.wait_for_function(SETTLED)
    page.evaluate("document.querySelectorAll('.floating, .frame').forEach(e => e.style.opacity = 0)")
    return np.array(Image.open(io.BytesIO(page.locator("#map").screenshot(scale="css"))).convert("RGB"), int)


def warm(pixels):
    return pixels[..., 0] - pixels[..., 2] > 30


def cold(pixels):
    return pixels[..., 2] - pixels[..., 0] > 30


@pytest.mark.parametrize("tab", [2, 1], indirect=True, ids=["dense screen", "plain screen"])
def test_a_top_tile_flies_to_the_marker_and_covers_it_within_a_pixel(tmp_path, image, visit):
    page = visit(write_study(tmp_path, {"a": (image, marker_tiles())}))
    page.locator("#opacity").fill("100")
    for flown in (False, True):
        if flown:
            page.locator("#top-tiles button").first.click()
        coloured = warm(stage(page))
        overlay = box_of(coloured)
        assert coloured[overlay[1::2].sum() // 2, overlay[::2].sum() // 2] != flown  # close up, only a rim
        page.keyboard.press("h")
        pixels = stage(page)
        page.keyboard.press("h")
        marker = box_of(pixels[..., 1] < 128)
        assert np.abs(overlay - marker).max() <= 1
    assert np.allclose((marker[:2] + marker[2:]) / 2, np.array(pixels.shape[1::-1]) / 2, atol=1)

    bar = page.locator("#scale-bar").bounding_box()["width"]
    microns = float(page.inner_text("#scale-text").removesuffix(" µm"))
    assert (marker[2] - marker[0]) / bar * microns == pytest.approx(MARKER_SIZE * 0.5, rel=0.01)

    page.locator("#map").hover(position={"x": int(marker[0]) - 3, "y": int(marker[1]) + 9})
    expect(page.locator("#readout")).to_be_hidden()
    page.locator("#map").hover(position={"x": int(marker[0]) + 3, "y": int(marker[1]) + 9})
    expect(page.locator("#readout span")).to_have_text(
        ["Attention rank 1 of 2", "19del (70%)", f"x {MARKER[0]}, y {MARKER[1]}"]
    )

    page.wait_for_function(
        "[...document.querySelectorAll('#strip img, #overview img')].every(i => i.naturalWidth)"
    )
    with page.expect_download() as download:
        page.click("#qupath")
    assert download.value.suggested_filename == "a.geojson"
    assert len(json.loads(download.value.path().read_text())["features"]) == 2


@pytest.mark.parametrize("move", ["#top-tiles button", "#powers [title='Zoom in']"])
def test_the_next_case_opens_whole_though_the_last_was_still_moving(tmp_path, image, visit, move):
    page = visit(write_study(tmp_path, {name: (image, marker_tiles()) for name in "ab"}))
    whole = page.locator("#scale").inner_html()
    page.emulate_media(reduced_motion="no-preference")
    page.evaluate(
        """async (move) => {
        document.querySelector(move).click();
        for (const _ of [1, 2, 3]) await new Promise(requestAnimationFrame);
        document.querySelector("#next").click();
    }""",
        move,
    )
    page.emulate_media(reduced_motion="reduce")
    page.wait_for_function(SETTLED)
    assert (page.inner_text("#case-name"), page.locator("#scale").inner_html()) == ("b", whole)


def test_overlays_follow_their_controls_even_without_the_image(tmp_path, visit):
    page = visit(write_study(tmp_path, {"a": (None, marker_tiles())}))
    expect(page.locator("#notice")).to_contain_text("--slides")
    expect(page.locator("#qupath")).to_be_hidden()
    assert cold(stage(page)).any()
    page.locator("#share").fill("50")
    pixels = stage(page)
    assert warm(pixels).any() and not cold(pixels).any()

    page.keyboard.press("t")
    expect(page.locator("#tissue-legend label")).to_have_text(
        ["wild type or normal50%", "19del50%", "L858R0%"]
    )
    page.get_by_role("checkbox").first.uncheck()
    for opacity, colour in (("100", (230, 159, 0)), ("40", (245, 217, 153))):
        page.locator("#opacity").fill(opacity)
        pixels = stage(page)
        assert np.allclose(np.median(pixels[warm(pixels)], axis=0), colour, atol=2)
        assert not cold(pixels).any()

    page.select_option("#top-by", "wild type or normal")
    expect(page.locator("#top-tiles button")).to_have_text(["80%"])


def test_ten_thousand_cases_are_sorted_searched_and_stepped_through(tmp_path, visit):
    cases = [case(f"P{number}", ["a"], "19del") for number in range(10_000, 0, -1)]
    cases[0] = case("P10000", ["a", "b"], "L858R", (0.9, 0.05, 0.05), site="Port", flags=["Unlike training."])
    slides = {"a": (None, (*marker_tiles()[:3], None)), "b": (None, (None, None, np.ones(2), None))}
    page = visit(write_study(tmp_path, slides, cases))
    names = page.locator("#rows .row > :first-child")
    assert names.count() < 100
    assert names.all_inner_texts()[8:11] == ["P9", "P10", "P11"]
    expect(page.locator("#modes [value=tissue]")).to_be_disabled()
    for key, name in (("j", "P2"), ("j", "P3"), ("k", "P2")):
        page.keyboard.press(key)
        expect(page.locator("#case-name")).to_have_text(name)
    names.nth(4).click()
    page.reload()
    expect(page.locator("#case-name")).to_have_text("P5")

    page.select_option("#sort", "confident errors first")
    expect(names.first).to_have_text("P10000")
    page.click("#columns >> text=Predicted")
    page.click("#columns >> text=Predicted")
    expect(names.first).to_have_text("P9999")

    page.keyboard.press("/")
    page.keyboard.type("port")
    expect(names).to_have_text(["P10000"])
    page.keyboard.press("Enter")
    expect(page.locator("#flags")).to_have_text("Unlike training.")
    page.keyboard.press("s")
    expect(page.locator("#notice")).to_contain_text("b do not say where their tiles lie")
    expect(page.locator("#overlay")).to_be_hidden()


def test_markup_in_names_stays_text(tmp_path, image, visit):
    name, label = "<b>é #1?&amp;%2F", "<b onclick=x>"
    task = Task("<b>task", (label, "<b>2", "<b>3"))
    record = case(name, [name], label, (0.6, 0.3, 0.1), task, site="<b>site", flags=["<b>flag"])
    page = visit(write_study(tmp_path / "<b>study", {name: (image, marker_tiles())}, [record], task))
    page.keyboard.press("t")
    page.keyboard.press("p")
    expect(page.locator("#readout")).to_contain_text(label)
    expect(page.locator("#case-name")).to_have_text(name)
    expect(page.locator("#title")).to_have_text("<b>study")
    assert page.locator("b").count() == 0
