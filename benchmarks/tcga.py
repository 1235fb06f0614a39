"""The default recipe on TCGA's HER2 and EGFR features, beside a linear model on the same folds.

    python benchmarks/tcga.py --data DIR --work DIR [--studies her2-patient,...] [--seeds 3]

`--timed` instead times one `histomark run` on HER2.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from commands import HISTOMARK, side_by_side, timed

import histomark
from histomark.evaluation.bootstrap import Bootstrap, estimate
from histomark.evaluation.metrics import headline
from histomark.terminal import aligned

STUDIES = {
    "her2-patient": {},
    "her2-site": {},
    "egfr-patient": {},
    "egfr-site": {},
    "her2-patient-shuffled": {},
    "her2-patient-plcc": {"method": "plcc", "head": "clam"},
    "her2-patient-clam": {"method": "frozen", "head": "clam"},
    "her2-patient-nosets": {},
    "her2-patient-clam-nosets": {"method": "frozen", "head": "clam"},
}


def table_for(name, source, folder, seed):
    table = pd.read_csv(source / "labels.csv", dtype=str)
    if name.endswith("shuffled"):
        labels = table.groupby("patient").label.first()
        shuffled = np.random.default_rng(seed).permutation(labels.to_numpy())
        table["label"] = table.patient.map(dict(zip(labels.index, shuffled, strict=True)))
    if name.endswith("nosets"):
        # The very folds of the study with the sets, so that the two can be paired.
        checked = histomark.check(source / "features", source / "labels.csv", **fold_options(name, seed))
        cases = checked.survey.cohort.cases
        folds = {cases[i].patient: fold.name for fold in checked.plan.folds for i in fold.test}
        table = table.assign(fold=table.patient.map(folds))[~table.label.str.contains("|", regex=False)]
    folder.mkdir(parents=True, exist_ok=True)
    table.to_csv(folder / "labels.csv", index=False)
    return folder / "labels.csv"


def fold_options(name, seed):
    task, by, *_ = name.split("-")
    return {"task": task, "folds_by": by, "seed": seed}


def one_study(folder, data, name, seed):
    options = fold_options(name, seed) | STUDIES[name]
    source, start = data / "tcga" / options["task"], time.process_time()
    outputs = histomark.run(
        source / "features", table_for(name, source, folder, seed), folder / "out", **options
    )
    table, classes = outputs.predictions.sort_values("patient"), outputs.metrics["classes"]
    scored = table[table.label.isin(classes)]
    return {
        "cpu_seconds": time.process_time() - start,
        "metrics": outputs.metrics,
        "finding": outputs.finding,
        "patients": scored.patient.tolist(),
        "truth": [classes.index(label) for label in scored.label],
        "probabilities": scored[[f"p_{name}" for name in classes]].to_numpy().tolist(),
    }


def auc_draws(runs):
    """The mean macro AUC over seeds, in the same resamples of the patients for every study of a task."""

    def statistic(weights):
        each = [headline(np.array(r["truth"]), np.array(r["probabilities"]), weights, False) for r in runs]
        return {"auc": np.mean([own["macro_auc"] for own in each], axis=0)}

    return Bootstrap(runs[0]["patients"]).draw(statistic)["auc"]


def averaged(runs, *keys):
    estimates = [run["metrics"] for run in runs]
    for key in keys:
        estimates = [own[key] for own in estimates]
    return {name: np.mean([own[name] for own in estimates]) for name in ("value", "low", "high")}


def show(results):
    plain, signed = "{value:.3f}", "{value:+.3f} ({low:+.3f} to {high:+.3f})"
    columns = {
        "macro AUC": ("{value:.3f} ({low:.3f} to {high:.3f})", "macro_auc"),
        "linear": (plain, "baselines", "linear", "macro_auc"),
        "lead": (signed, "baselines", "linear", "model_minus_baseline", "macro_auc"),
        "mean over folds": (plain, "fold_mean_auc"),
        "linear, likewise": (plain, "baselines", "linear", "fold_mean_auc"),
        "calibration error": (plain, "calibration_error"),
        "coverage": (plain, "coverage"),
        "set size": (plain, "set_size"),
    }
    rows = [["study", *columns, "CPU s"]]
    for name, runs in results.items():
        figures = (form.format(**averaged(runs, *keys)) for form, *keys in columns.values())
        rows.append([name, *figures, f"{np.median([run['cpu_seconds'] for run in runs]):.0f}"])
    print(aligned(rows))
    for name, runs in results.items():
        print(f"{name}:", " / ".join(run["finding"].splitlines()[0] for run in runs))
        if without := results.get(f"{name}-nosets"):
            print(
                "  set-labelled patients add", signed.format(**estimate(auc_draws(runs) - auc_draws(without)))
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--studies", default=",".join(STUDIES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--timed", action="store_true")
    args = parser.parse_args()
    if args.timed:
        her2, out = args.data / "tcga" / "her2", args.work / f"timed-{time.time_ns()}"
        options = "--task", "her2", "--folds-by", "patient", "--out", out
        print(timed(*HISTOMARK, "run", her2 / "features", her2 / "labels.csv", *options))
        return
    names, seeds = args.studies.split(","), range(args.seeds)
    found = side_by_side(one_study, {args.work / f"{n}-{s}": (args.data, n, s) for n in names for s in seeds})
    show({name: [found[args.work / f"{name}-{seed}"] for seed in seeds] for name in names})


if __name__ == "__main__":
    main()
