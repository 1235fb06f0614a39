"""Time `histomark extract`, as a whole process, beside the per-tile loop, LazySlide and the encoder alone.

    python benchmarks/extraction.py speed --work DIR [--data DIR] [--peer-python PYTHON] [--device cuda]
    python benchmarks/extraction.py memory --work DIR [--data DIR]

Linux only. LazySlide is timed if --peer-python names an interpreter that has it (pip install lazyslide).
"""

import argparse
import json
import math
import os
import shutil
import sys
from pathlib import Path

import h5py
from commands import HISTOMARK, Timing, timed
from make_slides import CODECS, write_large_slide

BASELINES = Path(__file__).with_name("extraction_baselines.py")
MPP = 0.5
TISSUE_SHARE = 0.4
NAMES = {
    "loop": "the per-tile loop",
    "lazyslide": "LazySlide",
    "plain": "the encoder alone, plain torch",
    "tuned": "the encoder alone, histomark's engine",
}


def machine_cpu_seconds() -> float:
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK")


def extract(slides: Path, out: Path, encoder: object, tile_px: int, device: str) -> tuple[Timing, int]:
    shutil.rmtree(out, ignore_errors=True)
    options = ("--encoder", encoder, "--tile-px", tile_px, "--mpp", MPP, "--device", device)
    timing = timed(*HISTOMARK, "extract", slides, "--out", out, *options)
    tiles = 0
    for path in out.glob("*.h5"):
        with h5py.File(path) as file:
            tiles += len(file["coords"])
    return timing, tiles


def saved_encoder(work: Path, name: str, seed: int | None = None) -> Path:
    """In a process of its own, since a child's peak memory starts from its parent's."""
    folder = work / f"encoder-{name}"
    code = (
        "import sys, pathlib; from histomark.features.encoder import *; "
        f"save_encoder(load_encoder(EncoderChoice(sys.argv[1], None, {seed})), pathlib.Path(sys.argv[2]))"
    )
    if not folder.exists():
        timed(sys.executable, "-c", code, name, folder)
    return folder


def slide_of(options: argparse.Namespace, side: int, mpp: float, share: float = TISSUE_SHARE) -> Path:
    path = options.work / f"slide-{side}-{mpp}-{options.codec}-{share}" / "slide.svs"
    if not path.exists():
        write_large_slide(path, (side, side), mpp, options.codec, tissue_share=share, data=options.data)
    return path


def cohort_of(slide: Path, count: int) -> Path:
    folder = slide.parent.with_name(f"{slide.parent.name}-x{count}")
    folder.mkdir(exist_ok=True)
    for number in range(count):
        shutil.copyfile(slide, folder / f"S{number}.svs")
    return folder


def speed(options: argparse.Namespace) -> None:
    side = round(math.sqrt(options.tiles / TISSUE_SHARE) * options.tile_px * MPP / options.slide_mpp)
    slide, out = slide_of(options, side, options.slide_mpp), options.work / "features"
    for name in options.encoders.split(","):
        job = options.work / "job.json"
        paths = {"slide": slide, "encoder": saved_encoder(options.work, name), "features": out / "S0.h5"}
        settings = {
            "tile_px": options.tile_px,
            "mpp": MPP,
            "device": options.device,
            "slides": options.slides,
        }
        job.write_text(json.dumps(paths | settings, default=str))
        before = machine_cpu_seconds()
        ours, tiles = extract(cohort_of(slide, options.slides), out, name, options.tile_px, options.device)
        rate = tiles / ours.seconds
        print(f"\n{name}, {options.tile_px} px, {options.codec} at {options.slide_mpp} um/px\n")
        print("| | tiles | seconds | CPU seconds | tiles/s | histomark is | peak MB | load of others |")
        print("|---" * 8 + "|")
        _row("histomark extract", tiles, ours, rate, before)
        cosine = None
        for contender in options.against.split(","):
            if python := options.peer_python if contender == "lazyslide" else sys.executable:
                before = machine_cpu_seconds()
                timing = timed(python, BASELINES, contender, job)
                result = json.loads(timing.output.splitlines()[-1])
                cosine = result.get("cosine", cosine)
                _row(NAMES[contender], result["tiles"], timing, rate, before, result.get("seconds"))
        if cosine:
            print(f"\nLowest cosine with the plain model on the same pixels: {cosine:.9f}")


def _row(
    name: str, tiles: int, timing: Timing, our_rate: float, before: float, inner_seconds: float | None = None
) -> None:
    seconds = inner_seconds or timing.seconds
    cpu, memory = ("", "") if inner_seconds else (f"{timing.cpu_seconds:.1f}", f"{timing.peak_mb:,.0f}")
    rate = tiles / seconds
    cells = (name, f"{tiles:,}", f"{seconds:.1f}", cpu, f"{rate:.1f}", f"{our_rate / rate:.2f}x", memory)
    others = max(0, machine_cpu_seconds() - before - timing.cpu_seconds)  # they spoil a timing
    cells += (f"{others / timing.seconds:.1f}",)
    print("| " + " | ".join(cells) + " |", flush=True)


def memory(options: argparse.Namespace) -> None:
    """With a tiny encoder, so that all but the encoder is what is measured."""
    encoder = saved_encoder(options.work, "test_resnet", seed=0)
    cohorts = {"one slide of 100,000 x 100,000 at 0.25 um/px": slide_of(options, 100_000, 0.25).parent}
    small = slide_of(options, 1_200, MPP)
    for count in (10, 1_000):
        cohorts[f"{count:,} slides of 1,200 x 1,200"] = cohort_of(small, count)
    print("| | tiles | seconds | CPU seconds | peak MB |\n" + "|---" * 5 + "|")
    for name, folder in cohorts.items():
        run, tiles = extract(folder, options.work / "features", encoder, options.tile_px, options.device)
        print(
            f"| {name} | {tiles:,} | {run.seconds:.1f} | {run.cpu_seconds:.1f} | {run.peak_mb:,.0f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=("speed", "memory"))
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--data", type=Path, help="holds tissue/kather2016.zip; without it tissue is painted")
    parser.add_argument("--encoders", default="resnet50,resnet18,dinov2-small")
    parser.add_argument("--tiles", type=int, default=1_000, help="about, in each slide")
    parser.add_argument("--slides", type=int, default=1, help="for a GPU take 32 or so, of 5,000 tiles")
    parser.add_argument("--tile-px", type=int, default=224)
    parser.add_argument("--slide-mpp", type=float, default=0.25)
    parser.add_argument("--codec", choices=CODECS, default="jpeg-rgb")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--against", default="tuned,plain,lazyslide,loop")
    parser.add_argument("--peer-python", type=Path)
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    {"speed": speed, "memory": memory}[options.part](options)


if __name__ == "__main__":
    main()
