"""CRC-MIPL's four kinds of bag, made from the Kather 2016 tiles, under DEMIPL and its baselines.

python benchmarks/image_bags.py --data DIR --work DIR

The tiles have one label each, so the candidate sets are simulated: the true tissue and one other at random.
"""

import argparse
import zipfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from PIL import Image

from histomark.heads.settings import DEFAULT_HEAD
from histomark.heads.shallow.names import SHALLOW_HEADS
from histomark.mipl.bagset import BagSet
from histomark.mipl.benchmark import run_benchmark
from histomark.mipl.builders import draw_candidates
from histomark.mipl.files import write_bagset
from histomark.mipl.image_bags import GENERATORS
from histomark.terminal import aligned


def read_tiles(archive, per_class, rng):
    tiles, labels = [], []
    with zipfile.ZipFile(archive) as files:
        names = sorted(name for name in files.namelist() if name.endswith(".jpg"))
        for label, tissue in enumerate(sorted({name.split("/")[0] for name in names})):
            for name in rng.permutation([name for name in names if name.startswith(f"{tissue}/")])[
                :per_class
            ]:
                tiles.append(np.asarray(Image.open(files.open(name)).convert("RGB")))
                labels.append(label)
    return tiles, np.array(labels)


def run_generator(name, options):
    rng = np.random.default_rng(0)
    tiles, labels = read_tiles(options.data / "tissue/kather2016.zip", options.per_class, rng)
    bags = tuple(map(GENERATORS[name], tiles))
    path = options.work / f"kather-{name}.mat"
    write_bagset(path, BagSet(path.stem, bags, draw_candidates(labels, labels.max() + 1, 1, rng), labels))
    metrics = run_benchmark(path, options.work / name, options.heads, splits=options.splits, overwrite=True)
    shape = f"{np.mean([len(bag) for bag in bags]):.3g} x {bags[0].shape[1]}"
    return f"{name} ({shape})", metrics["heads"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--per-class", type=int, default=200)
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--heads", nargs="+", default=[DEFAULT_HEAD, "demipl", *SHALLOW_HEADS])
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        columns = dict(pool.map(run_generator, GENERATORS, [options] * len(GENERATORS)))
    rows = [
        (head, *("{value:.3f} ± {std:.3f}".format(**column[head]["accuracy"]) for column in columns.values()))
        for head in options.heads
    ]
    print(aligned([("head", *columns), *rows]))


if __name__ == "__main__":
    main()
