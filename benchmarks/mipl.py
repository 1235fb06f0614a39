"""Every bag learner on rebuilt MNIST-, FMNIST- and Birdsong-MIPL, with 1, 2 and 3 false labels a bag.

python benchmarks/mipl.py --data DIR --work DIR [--heads A,B] [--seconds N]

Each (method, cell, split) is kept in --work, so the command can be stopped and run again.
"""

import argparse
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from histomark.heads.classifier import BagClassifier
from histomark.heads.registry import HEADS
from histomark.heads.settings import DEFAULT_HEAD
from histomark.heads.shallow.names import SHALLOW_HEADS
from histomark.mipl.builders import build_bags, build_disjoint, load_birdsong, load_fmnist, load_mnist
from histomark.mipl.folder import content_key, run_or_recall
from histomark.mipl.splits import read_splits, stratified_splits
from histomark.storage import write_text
from histomark.terminal import aligned

SETS = ("MNIST", "FMNIST", "Birdsong")
FALSE_LABELS = (1, 2, 3)
SEED = 0  # of the reported sets; settings were chosen on seeds from 100 up


class Row(NamedTuple):
    head: str
    splits: int = 1
    loss: str | None = None
    disjoint: bool = False

    @property
    def name(self):
        loss = f" --loss {self.loss}" if self.loss else ""
        return self.head + loss + (", no instance shared" if self.disjoint else "")

    @property
    def sets(self):
        # Fashion-MNIST is large enough that its bags share no instance anyway.
        return ("Birdsong", "MNIST") if self.disjoint else SETS


ROWS = [
    Row(DEFAULT_HEAD, 10),
    Row("demipl", 3),
    Row(DEFAULT_HEAD, 3, disjoint=True),
    *(Row(head) for head in (*SHALLOW_HEADS, *reversed(HEADS)) if head not in (DEFAULT_HEAD, "demipl")),
    *(Row("demipl", loss=loss) for loss in ("cdl", "cdl-cn", "neighbours")),
    Row(DEFAULT_HEAD, loss="momentum"),
]


@cache
def source(name, data, fashion):
    if name == "FMNIST":
        return load_fmnist(fashion)
    return load_mnist(data / "bags/mnist") if name == "MNIST" else load_birdsong(data / "bags/birdsong")


@lru_cache(1)
def cell(name, false_labels, data, fashion):
    bagset = build_bags(source(name, data, fashion), false_labels, SEED)
    if name == "MNIST":
        return bagset, read_splits(data / "bags/mnist-mipl-splits", len(bagset.bags))
    return bagset, stratified_splits(bagset.labels, seed=SEED)


def measure(options, deadline, job):
    row, name, false_labels, number = job
    if time.time() > deadline:
        return None
    if row.disjoint:
        instances = source(name, options.data, options.fashion_mnist)
        bagset, split = build_disjoint(instances, false_labels, SEED + number)
    else:
        bagset, splits = cell(name, false_labels, options.data, options.fashion_mnist)
        split = splits[number]
    regime = "vectors" if name == "Birdsong" else "images"
    classifier = BagClassifier(row.head, loss=row.loss, regime=regime, device="cpu")
    return run_or_recall(options.work / bagset.name, {"data": content_key(bagset)}, bagset, split, classifier)


def tables(rows, results):
    cells = [(name, false_labels) for name in SETS for false_labels in FALSE_LABELS]
    accuracy = [("method", "splits", *(f"{name} {false_labels}" for name, false_labels in cells), "mean")]
    seconds = [("CPU s a split", *SETS)]
    for row in rows:
        found = {key: [results.get((row, *key, number)) for number in range(row.splits)] for key in cells}
        done = {key: own for key, own in found.items() if all(own)}
        scores = {key: np.array([result.accuracy for result in own]) for key, own in done.items()}
        mean = f"{np.mean(list(scores.values())):.3f}" if len(done) == len(cells) else ""
        accuracy.append((row.name, str(row.splits), *(spread(scores.get(key)) for key in cells), mean))
        times = [[r.cpu_seconds for key, own in done.items() if key[0] == name for r in own] for name in SETS]
        seconds.append((row.name, *(f"{np.mean(own):.1f}" if own else "" for own in times)))
    return f"{aligned(accuracy)}\n\n{aligned(seconds)}\n"


def spread(scores):
    if scores is None:
        return ""
    return f"{scores.mean():.3f}" + (f" ± {scores.std():.3f}" if len(scores) > 1 else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--fashion-mnist", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--heads", type=lambda text: text.split(","), help="default: all")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=np.inf, help="start no split after so long")
    options = parser.parse_args()

    rows = [row for row in ROWS if not options.heads or row.head in options.heads]
    jobs = [
        (row, name, false_labels, number)
        for row in rows
        for name in row.sets
        for false_labels in FALSE_LABELS
        for number in range(row.splits)
    ]
    # The headline rows first; then one cell of every other method before a second cell of any.
    jobs.sort(key=lambda job: 0 if job[0].splits > 1 else (1, 3, 2).index(job[2]) + 1)
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn")) as pool:
        results = list(pool.map(partial(measure, options, time.time() + options.seconds), jobs))
    text = tables(rows, dict(zip(jobs, results, strict=True)))
    write_text(options.work / "mipl.md", text)
    print(f"{text}\n{results.count(None)} of {len(jobs)} splits are still to run.")


if __name__ == "__main__":
    main()
