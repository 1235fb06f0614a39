"""Every tile method under CLAM and TransMIL on the planted cohort: one `histomark compare` for each seed.

python benchmarks/planted_methods.py --cohort DIR --work DIR [--seeds 3]
"""

import argparse
from pathlib import Path

import pandas as pd
from commands import HISTOMARK, side_by_side, timed
from planted import TILING, mean, tile_scores

from histomark.terminal import aligned

HEADS, METRICS = ("clam", "transmil"), ("accuracy", "macro_auc", "macro_f1")


def one_comparison(folder, cohort, seed):
    study, tiling = (
        cohort / "study",
        [f"--{name.replace('_', '-')}={value}" for name, value in TILING.items()],
    )
    inputs = study / "slides", study / "labels.csv", "--task", cohort / "task.toml", "--seed", seed
    grid = "--methods", "all", "--heads", ",".join(HEADS)
    places = "--out", folder / "out", "--feature-dir", folder.parent / "features"
    timing = timed(*HISTOMARK, "compare", *inputs, *grid, *places, *tiling)
    rows = pd.read_csv(folder / "out" / "comparison.csv")[["method", "head", *METRICS]].to_dict("records")
    for row in rows:
        cell = folder / "out" / "cells" / f"resnet18_{row['method']}_{row['head']}"
        row["tiles"] = tile_scores(cell, study / "truth.csv")[0]
    return {"timing": str(timing), "rows": rows}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohort", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    jobs = {args.work / f"compare-{seed}": (args.cohort, seed) for seed in range(args.seeds)}
    runs = side_by_side(one_comparison, jobs).values()
    cells = [row for run in runs for row in run["rows"]]

    def averaged(method, head, key):
        return mean([cell[key] for cell in cells if (cell["method"], cell["head"]) == (method, head)])

    rows = [["method", *(f"{head}: {key}" for head in HEADS for key in METRICS), "tiles, balanced"]]
    for method in dict.fromkeys(cell["method"] for cell in cells):
        figures = [averaged(method, head, key) for head in HEADS for key in METRICS]
        rows.append([method, *figures, averaged(method, HEADS[0], "tiles")])
    print(aligned(rows), *(run["timing"] for run in runs), sep="\n")


if __name__ == "__main__":
    main()
