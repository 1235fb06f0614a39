"""Recipes on the planted cohort: slide accuracy on its test and external slides, and tile accuracy.

    python benchmarks/planted.py --cohort DIR --work DIR [--recipes default,clam] [--seeds 3]

docs/benchmarks/planted.md describes the cohort's folder. `--timed` instead times one cold `histomark run`.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from commands import HISTOMARK, side_by_side, timed
from sklearn.metrics import f1_score, recall_score

import histomark
from histomark.terminal import aligned

TILING = {"encoder": "resnet18", "tile_px": 150, "mpp": 0.495}
# The same tiles shrunk to 64 px, and a schedule that two cores manage.
FULL = {"tune": "full", "tile_px": 64, "mpp": 0.495 * 150 / 64, "tile_steps": 150, "batch_size": 64}
RECIPES = {
    "default": {},
    "last-layer": {"layers": "last"},
    "no-views": {"views": 0},
    "plcc": {"method": "plcc"},
    "pseudo-label": {"method": "pseudo-label"},
    "mixture-alone": {"head": "mixture", "blend": True},
    "clam-alone": {"head": "clam", "blend": True},
    "no-blend": {"blend": False},
    "one-member": {"members": 1},
    "no-task": {"task": None},
    "plcc-clam": {"method": "plcc", "head": "clam"},
    "early-clam": {"method": "frozen", "head": "clam", "layers": "early"},
    "clam": {"method": "frozen", "head": "clam"},
    **{f"full-{name}": FULL | {"method": name, "head": "clam"} for name in ("plcc", "pseudo-label", "byol")},
}
USUAL = [name for name in RECIPES if not name.startswith("full")]


def tile_scores(out, truth):
    """Balanced accuracy and macro F1 over the planted tiles of held-out slides. A missed tile is wrong."""
    found = pd.concat(pd.read_parquet(path).assign(slide=path.stem) for path in (out / "tiles").iterdir())
    if found.tissue.isna().all():
        return None, None
    truth = pd.read_csv(truth)
    both = truth[truth.slide.isin(found.slide)].merge(
        found, "left", ["slide", "x", "y"], suffixes=("", "_said")
    )
    said, classes = both.tissue_said.fillna("missed"), sorted(set(truth.tissue))
    return recall_score(both.tissue, said, labels=classes, average="macro"), f1_score(
        both.tissue, said, labels=classes, average="macro"
    )


def scores(outputs, truth):
    table, metrics = outputs.predictions, outputs.metrics
    return {
        "right": (table.label == table.predicted).tolist(),
        "tiles": tile_scores(outputs.folder, truth),
        "flagged": float(table["flags"].str.contains("unlike").mean()),
        "coverage_by_class": [own["coverage"]["value"] for own in metrics["by_class"].values()],
        **{name: metrics[name]["value"] for name in ("macro_auc", "brier", "coverage", "set_size")},
    }


def one_study(folder, cohort, recipe, seed):
    study, external, shared = (
        cohort / "study",
        cohort / "external",
        {"feature_dir": folder.parent / "features"},
    )
    options = {"task": cohort / "task.toml", "seed": seed, **TILING, **shared, **RECIPES[recipe]}
    start = time.process_time()
    outputs = histomark.run(
        study / "slides", study / "labels.csv", folder / "study", overwrite=True, **options
    )
    result = {"cpu_seconds": time.process_time() - start, "test": scores(outputs, study / "truth.csv")}
    if not recipe.startswith("full"):
        inputs = external / "slides", folder / "external", external / "labels.csv"
        outputs = histomark.predict(folder / "study", *inputs, overwrite=True, **shared)
        result["external"] = scores(outputs, external / "truth.csv")
    return result


def right(runs, part):
    """For each slide, the share of seeds that got it right."""
    return np.mean([run[part]["right"] for run in runs], axis=0)


def paired(runs, reference, part):
    """The difference in accuracy, with a 95% interval from resampling slides."""
    gaps = right(runs, part) - right(reference, part)
    low, high = np.quantile(
        np.random.default_rng(0).choice(gaps, (5000, len(gaps))).mean(axis=1), [0.025, 0.975]
    )
    return f"{gaps.mean():+.2f} ({low:+.2f} to {high:+.2f})"


def mean(values):
    return "-" if None in values else f"{np.mean(values):.3f}"


def show(results):
    first = next(iter(results.values()))
    parts = [part for part in ("test", "external") if all(part in runs[0] for runs in results.values())]
    columns = ("accuracy", "against the first", "tiles, balanced", "tiles, F1")
    rows = [["recipe", *(f"{part}: {column}" for part in parts for column in columns), "CPU s"]]
    for name, runs in results.items():
        rows.append([name])
        for part in parts:
            rows[-1] += [f"{right(runs, part).mean():.3f}", paired(runs, first, part)]
            rows[-1] += [mean([run[part]["tiles"][which] for run in runs]) for which in (0, 1)]
        rows[-1].append(f"{np.median([run['cpu_seconds'] for run in runs]):.0f}")
    print(aligned(rows))
    for part in parts:
        for key in ("macro_auc", "brier", "coverage", "set_size", "coverage_by_class", "flagged"):
            print(
                f"First recipe, {part}, {key}:", np.mean([run[part][key] for run in first], axis=0).round(3)
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cohort", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--recipes", default=",".join(USUAL), help=", ".join(RECIPES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--timed", action="store_true")
    args = parser.parse_args()
    if args.timed:
        study, tiling = args.cohort / "study", [f"--{k.replace('_', '-')}={v}" for k, v in TILING.items()]
        places = "--out", args.work / "timed", "--feature-dir", args.work / "features"
        if (args.work / "features").exists():
            parser.error("--timed needs a --work folder with no cached features")
        inputs = study / "slides", study / "labels.csv", "--task", args.cohort / "task.toml"
        print(timed(*HISTOMARK, "run", *inputs, *places, *tiling))
        return
    recipes, seeds = args.recipes.split(","), range(args.seeds)
    jobs = {args.work / f"{name}-{seed}": (args.cohort, name, seed) for name in recipes for seed in seeds}
    found = side_by_side(one_study, jobs)
    show({name: [found[args.work / f"{name}-{seed}"] for seed in seeds] for name in recipes})


if __name__ == "__main__":
    main()
