"""Time the viewer in Chromium on a slide of 100,000 x 100,000 with 100,000 scored tiles.

    python benchmarks/viewer.py --work DIR [--data DIR]

The study lists 10,000 cases. Each repeat starts a new server and a new browser profile, so nothing is
cached but the operating system's files. The scores are random fields: only the time is of interest.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
from make_slides import write_large_slide
from openslide import OpenSlide
from openslide.deepzoom import DeepZoomGenerator
from playwright.sync_api import Browser, sync_playwright
from scipy.special import softmax

from histomark.report.finished import load_study
from histomark.report.maps import backdrop, to_jpeg
from histomark.report.qupath import slide_geojson
from histomark.report.tiles import tiles_path, write_tiles
from histomark.report.viewer.content import PATCH_PX, QUALITY, Content
from histomark.slides.painting import smooth_noise
from histomark.storage import FORMAT_VERSION, write_json
from histomark.task.task import Task

SIDE, TILES, TILE_SIZE, CASES = 100_000, 100_000, 256, 10_000
TASK = Task("her2", ("0", "1+", "2+", "3+"), ordinal=True)
SERVE = "import sys; from histomark.report.viewer.server import view; view(sys.argv[1], browser=False)"
# Every square of the image has arrived, the overlay is drawn, and a frame with both has been painted.
SHOWN = """async () => {
  const frame = () => new Promise(requestAnimationFrame), find = (css) => document.querySelector(css);
  const busy = ".loading, .leaflet-zoom-anim, .leaflet-tile:not(.leaflet-tile-loaded)";
  do await frame(); while (!find(".image img") || !find(".overlay canvas") || find(busy));
  await frame();
}"""


def scored_tiles(rng: np.random.Generator) -> tuple[np.ndarray, int, np.ndarray, np.ndarray]:
    cells = SIDE // TILE_SIZE
    grid = np.argwhere(np.ones((cells, cells)))
    kept = np.argsort(((grid - cells / 2) ** 2).sum(axis=1))[:TILES]
    fields = np.stack([smooth_noise((cells, cells), 40, rng).ravel()[kept] for _ in TASK.classes], axis=1)
    logits = 2 * fields + rng.normal(size=fields.shape)
    return grid[kept] * TILE_SIZE, TILE_SIZE, softmax(logits[:, -1]), softmax(logits, axis=1)


def write_study(work: Path, data: Path | None) -> Path:
    slide = write_large_slide(work / "large.svs", (SIDE, SIDE), tissue_share=0.66, data=data)
    rng = np.random.default_rng(0)
    write_tiles(tiles_path(work / "study", "large"), *scored_tiles(rng), TASK)
    cases = []
    for number, probabilities in enumerate(rng.dirichlet(np.ones(4), CASES)):
        name, best = f"P{number}", TASK.classes[probabilities.argmax()]
        case = {"name": name, "patient": name, "slides": ["large"], "label": rng.choice(TASK.classes)}
        case |= {"predicted": best, "probabilities": probabilities.tolist(), "label_set": best, "flags": []}
        cases.append(case)
    record = {"format_version": FORMAT_VERSION, "synthetic": True, "task": TASK.to_dict(), "cases": cases}
    record["slides"] = {"large": {"path": str(slide.resolve()), "mpp": 0.5}}
    write_json(work / "study" / "study.json", record)
    return work / "study"


def time_viewer(study: Path, browser: Browser, timed: Callable) -> None:
    page = browser.new_page(viewport={"width": 1920, "height": 1080}, reduced_motion="reduce")

    def shown_after(action: Callable) -> Callable:
        return lambda: (action(), page.evaluate(SHOWN))

    with subprocess.Popen([sys.executable, "-c", SERVE, study], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = timed("start the server", server.stdout.readline).split()[-1]
            timed("show the slide and its overlay", shown_after(lambda: page.goto(url, wait_until="commit")))
            timed("switch the overlay", shown_after(lambda: page.keyboard.press("t")))
            timed("go to a top tile", shown_after(lambda: page.keyboard.press("n")))
            timed("sort the cases", shown_after(lambda: page.select_option("#sort", "confidence")))
            timed("search the cases", shown_after(lambda: page.fill("#search", "p12")))
        finally:
            server.terminate()
    page.close()


def time_files(study: Path, timed: Callable) -> None:
    finished, scores = load_study(study), scored_tiles(np.random.default_rng(1))
    timed("write the tiles' parquet file", lambda: write_tiles(study / "spare.parquet", *scores, TASK))
    tiles = timed("read it", lambda: finished.tiles("large"))
    with finished.open("large") as slide:
        plain = timed("read an 800 px backdrop", lambda: backdrop(tiles, slide))
    timed("draw the attention map on it", lambda: plain.with_attention(tiles))
    timed("make the GeoJSON", lambda: slide_geojson(finished, "large"))

    # Four squares from the middle of the slide at each of seven zooms, by us and by OpenSlide's own tiler.
    middles = {level: SIDE // (PATCH_PX << level) // 2 for level in range(7)}
    squares = [(level, at + x, at + y) for level, at in middles.items() for x, y in np.ndindex(2, 2)]
    content = Content(finished)
    content.find("slides/0/about")
    timed("28 image squares", lambda: [content.find("slides/0/image/{}/{}/{}".format(*s)) for s in squares])
    with OpenSlide(finished.images["large"]) as slide:
        peer = DeepZoomGenerator(slide, PATCH_PX, overlap=0)
        pictures = (peer.get_tile(peer.level_count - 1 - level, (x, y)) for level, x, y in squares)
        timed("the same by openslide.deepzoom", lambda: [to_jpeg(np.asarray(p), QUALITY) for p in pictures])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--data", type=Path, help="with it, the slide shows real tissue")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--chromium", default=shutil.which("chromium"))
    options = parser.parse_args()
    study = write_study(options.work, options.data)
    seconds = defaultdict(list)

    def timed(name: str, action: Callable) -> object:
        start = time.perf_counter()
        result = action()
        seconds[name].append(time.perf_counter() - start)
        return result

    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=options.chromium, args=[offline, "--disable-gpu"]
        )
        for _ in range(options.repeats):
            time_viewer(study, browser, timed)
            time_files(study, timed)
    print("| step | median (s) | slowest (s) |\n|---|---|---|")
    for name, times in seconds.items():
        print(f"| {name} | {statistics.median(times):.3f} | {max(times):.3f} |")


if __name__ == "__main__":
    main()
