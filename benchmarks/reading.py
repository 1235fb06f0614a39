"""Time reading, tissue detection, header checks and augmentation on one core, and score the masks.

python benchmarks/reading.py --data DIR --work DIR [--planted DIR] [--only reading tissue ...]
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable
from itertools import product
from pathlib import Path
from unittest import mock

import cv2
import known_masks
import numpy as np
import openslide
import pandas as pd
from make_slides import tissue_square, write_large_slide
from PIL import Image

from histomark.inventory import Source
from histomark.slides.augment import augment
from histomark.slides.blocks import read_tiles
from histomark.slides.focus import in_focus
from histomark.slides.probe import probe_slides
from histomark.slides.resolution import Resolution
from histomark.slides.slide import Slide, open_slide
from histomark.slides.synthetic import write_slide
from histomark.slides.tiles import TileGrid, lay_tiles
from histomark.slides.tissue import find_tissue
from histomark.slides.vendors import open_vendor_format

TILE_PX, MPP = 256, 0.5
OVERVIEWS = (4, 8, 16)  # um/px
# Codec, stored tile, um/px. Few scanners give exactly 0.5 or 0.25, and any other value costs a resize.
READING_CASES = [
    ("jpeg-rgb", 240, 0.5),
    ("jpeg-rgb", 240, 0.499),
    ("jpeg", 240, 0.5),
    ("jpeg", 256, 0.499),
    ("jpeg", 512, 0.46),
    ("jpeg-rgb", 240, 0.25),
    ("jpeg-rgb", 256, 0.2527),
    ("jpeg", 240, 0.25),
    ("jpeg", 512, 0.23),
    ("jpeg2000", 240, 0.499),
    ("jpeg2000", 240, 0.2527),
]


def cpu_seconds(*jobs: Callable[[], object], rounds: int = 3) -> list[float]:
    """Each job's least CPU time. The jobs take turns, so that a busy spell slows them alike."""
    times = np.zeros((rounds, len(jobs)))
    for turn, number in np.ndindex(times.shape):
        start = time.process_time()
        jobs[number]()
        times[turn, number] = time.process_time() - start
    return times.min(axis=0).tolist()


def tile_by_tile(path: Path, grid: TileGrid) -> list[np.ndarray]:
    with openslide.OpenSlide(path) as slide:
        tiles = (
            slide.read_region(corner, 0, (grid.size,) * 2).convert("RGB") for corner in grid.coords.tolist()
        )
        return [
            np.asarray(tile.resize((TILE_PX,) * 2, Image.Resampling.BILINEAR))[::8].copy() for tile in tiles
        ]


def in_blocks(slide: Slide, grid: TileGrid) -> list[np.ndarray]:
    return [block.pixels[:, ::8].copy() for block in read_tiles(slide, grid.coords, grid.size, TILE_PX)]


def compare_reading(title: str, slide: Slide, share: float = 1.0) -> dict:
    grid = lay_tiles(slide, find_tissue(slide), TILE_PX, MPP)
    grid = TileGrid(grid.coords[np.random.default_rng(0).random(len(grid.coords)) < share], grid.size)
    pixels = {}
    ours, theirs = cpu_seconds(
        lambda: pixels.update(ours=in_blocks(slide, grid)),
        lambda: pixels.update(theirs=tile_by_tile(slide.path, grid)),
    )
    difference = cv2.absdiff(np.concatenate(pixels["ours"]), np.stack(pixels["theirs"])).mean()
    count = len(grid.coords)
    rates = {"tiles/s": round(count / ours), "OpenSlide": round(count / theirs), "ratio": theirs / ours}
    return {"slide": title, "tiles": count, **rates, "mean difference": difference}


def reading(options: argparse.Namespace) -> list[dict]:
    rows = []
    for codec, stored, mpp in READING_CASES:
        side = round((6.2 if codec == "jpeg2000" else 16.2) * TILE_PX * MPP / mpp)
        path = options.work / f"{codec}-{stored}-{mpp}.svs"
        if not path.exists():
            write_large_slide(path, (side, side), mpp, codec, stored, 1.0, options.data)
        with open_slide(path) as slide:
            rows.append(compare_reading(f"{codec}, {stored} px, {mpp} um/px", slide))
    path = options.work / "jpeg-256-0.499.svs"
    with open_slide(path) as slide:
        rows.append(compare_reading("a random tenth of the fourth slide", slide, share=0.1))
    with Slide(path, open_vendor_format(path), Resolution(0.499, "file")) as slide:
        rows.append(compare_reading("the fourth slide, through OpenSlide in blocks", slide))
    with open_slide(options.data / "slides" / "cmu-1-small-region.svs") as slide:
        rows.append(compare_reading(slide.path.name, slide))
    return rows


def tissue(options: argparse.Namespace) -> list[dict]:
    def detect(path: Path) -> dict:
        def work() -> TileGrid:
            with open_slide(path) as slide:
                return lay_tiles(slide, find_tissue(slide), TILE_PX, MPP)

        return {"slide": path.stem, "tiles": len(work().coords), "seconds": cpu_seconds(work)[0]}

    rows = []
    for side, mpp, codec in [
        (20_000, 0.5, "jpeg-rgb"),
        (78_000, 0.25, "jpeg-rgb"),
        (100_000, 0.25, "jpeg-rgb"),
        (100_000, 0.5, "jpeg"),
        (100_000, 0.25, "jpeg2000"),
    ]:
        path = options.work / f"{side}-{mpp}-{codec}.svs"
        if not path.exists():
            write_large_slide(path, (side, side), mpp, codec, data=options.data)
        rows.append(detect(path))
    return rows


def headers(options: argparse.Namespace) -> list[dict]:
    rows = []
    for size in (20_000, 20_000), (80_000, 60_000):
        path = write_large_slide(options.work / "header.svs", size)
        sources = [Source(str(number), path) for number in range(1000)]
        (seconds,) = cpu_seconds(lambda sources=sources: probe_slides(sources), rounds=1)
        rows.append({"slides": len(sources), "size": size, "seconds": seconds})
    return rows


def augmentation(options: argparse.Namespace) -> list[dict]:
    import torch
    from torchvision import transforms

    torch.set_num_threads(1)
    rows = []
    for side in (256, 224, 128):
        square = tissue_square(8 * side, options.data)
        tiles = np.ascontiguousarray(square.reshape(8, side, 8, side, 3).swapaxes(1, 2)).reshape(
            -1, side, side, 3
        )
        out_side = min(side, 224)
        # Grill et al. (2020), appendix B, averaged over its two views; it stops short of making tensors.
        byol = transforms.Compose(
            [
                transforms.RandomResizedCrop(out_side, interpolation=transforms.InterpolationMode.BICUBIC),
                transforms.RandomHorizontalFlip(),
                transforms.RandomApply([transforms.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
                transforms.RandomGrayscale(0.2),
                transforms.RandomApply([transforms.GaussianBlur(out_side // 20 * 2 + 1)], 0.55),
                transforms.RandomSolarize(128, 0.1),
            ]
        )
        ours, theirs = cpu_seconds(
            lambda tiles=tiles: augment(tiles, np.random.default_rng(0)),
            lambda tiles=tiles, byol=byol: (torch.manual_seed(0), [byol(Image.fromarray(t)) for t in tiles]),
        )
        rates = {"views/s": round(len(tiles) / ours), "torchvision": round(len(tiles) / theirs)}
        rows.append({"px": side, **rates, "ratio": theirs / ours})
    return rows


def kept_tiles(path: Path, tile_px: int, mpp: float) -> set[tuple[int, int]]:
    """The corners of the tiles that would reach the encoder."""
    with open_slide(path) as slide:
        grid = lay_tiles(slide, find_tissue(slide), tile_px, mpp)
        blocks = read_tiles(slide, grid.coords, grid.size, tile_px)
        index = np.concatenate([block.index[in_focus(block.pixels, mpp)] for block in blocks])
    return set(map(tuple, grid.coords[index].tolist()))


def masks(options: argparse.Namespace) -> list[dict]:
    """Tiles kept, of those that are wholly of one kind. Each staining meets every pen and every ground."""
    kinds = ("glass", "tissue", "ink on glass", "ink on tissue", "blur")
    rng, kept, present = np.random.default_rng(0), Counter(), Counter()
    for turn, staining in enumerate(known_masks.STAININGS):
        mosaic = known_masks.mosaic(options.data, rng)
        for ground, pen in zip(np.roll(list(known_masks.GROUNDS), turn), known_masks.PENS, strict=True):
            rgb, truth = known_masks.compose(mosaic, staining, ground, pen, rng)
            path = write_slide(options.work / "mask.svs", rgb, known_masks.MPP)
            for overview in OVERVIEWS:
                # These slides are small, so make the overview as coarse as a large slide's.
                with mock.patch("histomark.slides.tissue.FINEST_MPP", 0.9 * overview):
                    found = kept_tiles(path, TILE_PX, known_masks.MPP)
                for x, y in product(range(0, known_masks.SIDE, TILE_PX), repeat=2):
                    square = truth[y : y + TILE_PX, x : x + TILE_PX]
                    if square.min() == square.max():
                        keys = [(overview, row, kinds[square[0, 0]]) for row in (staining, "all")]
                        present.update(keys)
                        kept.update(keys if (x, y) in found else [])
    return [
        {"overview": overview, "staining": row}
        | {kind: f"{kept[overview, row, kind]} / {present[overview, row, kind]}" for kind in kinds}
        for overview, row in product(OVERVIEWS, [*known_masks.STAININGS, "all"])
    ]


def planted(options: argparse.Namespace) -> list[dict]:
    rows = []
    for truth_file in sorted(options.planted.glob("*/truth.csv")) if options.planted else []:
        counts = Counter()
        for name, tiles in pd.read_csv(truth_file).groupby("slide"):
            found = kept_tiles(truth_file.parent / "slides" / f"{name}.svs", 150, 0.495)
            wanted = set(zip(tiles.x, tiles.y, strict=True))
            counts.update(
                {"planted": len(wanted), "kept": len(found & wanted), "glass kept": len(found - wanted)}
            )
        rows.append({"cohort": truth_file.parent.name, **counts})
    return rows


def main() -> None:
    parts = {part.__name__: part for part in (reading, tissue, headers, augmentation, masks, planted)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--planted", type=Path, help="the planted cohort's folder")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    cv2.setNumThreads(1)
    for name in options.only:
        print(f"\n{name}\n{pd.DataFrame(parts[name](options)).round(2).to_string(index=False)}", flush=True)


if __name__ == "__main__":
    main()
