"""Time and peak memory of a head on cohorts far larger than memory.

python benchmarks/heads_memory.py --work DIR [--head NAME]
"""

import argparse
import resource
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from histomark.heads.settings import DEFAULT_HEAD, HeadSettings
from histomark.heads.trainer import train_head

TILES, DIM, CLASSES = 10_000, 1024, 4


class BagsOnDisk(Sequence):
    """Every bag is read whole at every visit. To spare the disk, the bags of a class are one file."""

    def __init__(self, paths, count):
        self.paths, self.count = paths, count

    def __len__(self):
        return self.count

    def __getitem__(self, number):
        return np.load(self.paths[number % CLASSES])


def report(what, start):
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{what}: {time.process_time() - start:.1f} CPU s, peak so far {peak:.2f} GiB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--head", default=DEFAULT_HEAD)
    options = parser.parse_args()

    rng = np.random.default_rng(0)
    options.work.mkdir(parents=True, exist_ok=True)
    paths = [options.work / f"bag{label}.npy" for label in range(CLASSES)]
    for path in paths:
        np.save(path, rng.random((TILES, DIM), dtype=np.float32))
    for count in (250, 1000):
        start, labels = time.process_time(), np.eye(CLASSES, dtype=bool)[np.arange(count) % CLASSES]
        head = train_head(BagsOnDisk(paths, count), labels, HeadSettings(options.head, epochs=1))
        report(f"standardising and one epoch, {count} bags of {TILES} x {DIM}", start)
    large = rng.random((10 * TILES, DIM), dtype=np.float32)
    start = time.process_time()
    head.predict([large])
    report(f"predicting one bag of {len(large)} x {DIM}", start)


if __name__ == "__main__":
    main()
