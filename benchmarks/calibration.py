"""Are probabilities, label sets and the verdict on chance honest on real HER2, and what does a report cost?

python benchmarks/calibration.py --data DIR --work DIR

The model is the linear one on mean features, so that many seeds and shuffles take seconds.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from histomark.cohort.folds import plan_folds
from histomark.cohort.reading import read_cohort
from histomark.evaluation.calibration import Calibration, calibrate
from histomark.evaluation.evaluate import Scorer
from histomark.evaluation.linear import LinearModel
from histomark.evaluation.metrics import score
from histomark.evaluation.predictions import Predictions
from histomark.features.discover import find_features, load_features
from histomark.report.results import Recipe, Results, SlideFacts
from histomark.report.write import write_results
from histomark.task.loading import load_task

FOUR = {"members": 4, "val_share": 0.25}
DESIGNS = {
    "by patient, one model": {"by": "patient"},
    "by patient, four models": {"by": "patient", **FOUR},
    "by site, one model validated on its own sites": {"by": "site", "val_by_site": False},
    "by site, four models validated on other sites": {"by": "site", "val_by_site": True, **FOUR},
}


def cross_validate(cohort, plan, means):
    """Calibrated predictions, and the probabilities before calibration."""
    labels = cohort.task.mask([case.label for case in cohort.cases])
    raw, calibrated = np.zeros((2, *labels.shape))
    sets, folds = np.zeros_like(labels), np.empty(len(labels), object)
    for fold in plan.folds:
        each = [LinearModel.fit(means[one.train], labels[one.train]).predict(means) for one in fold.members]
        validation = np.concatenate([own[one.val] for own, one in zip(each, fold.members, strict=True)])
        known = np.concatenate([labels[one.val] for one in fold.members])
        calibration = Calibration.fit(validation, known, cohort.task.ordinal)
        raw[fold.test], folds[fold.test] = np.mean(each, axis=0)[fold.test], fold.name
        calibrated[fold.test], sets[fold.test] = calibrate([calibration], [raw[fold.test]])
    return Predictions(cohort.task, cohort.cases, calibrated, sets, tuple(folds)), raw


def honesty(predictions, raw):
    rows, truth = predictions.scored, predictions.truth
    before, after = score(truth, raw[rows]), score(truth, predictions.probabilities[rows])
    sets = predictions.label_sets[rows]
    figures = [one[name] for name in ("macro_auc", "calibration_error") for one in (before, after)]
    return [*figures, sets[np.arange(len(rows)), truth].mean(), sets.sum(axis=1).mean()]


def beats_chance_when_shuffled(cohort, means, seed):
    order = np.random.default_rng(seed).permutation(len(cohort.cases))
    cases = [
        replace(case, label=cohort.cases[row].label) for case, row in zip(cohort.cases, order, strict=True)
    ]
    shuffled = replace(cohort, cases=tuple(cases))
    scorer = Scorer(cross_validate(shuffled, plan_folds(shuffled, by="patient", seed=seed), means)[0])
    return scorer.chance(scorer.probabilities)["better_than_chance"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--shuffles", type=int, default=200)
    options = parser.parse_args()

    folder = options.data / "tcga" / "her2"
    cohort = read_cohort(find_features(folder / "features"), folder / "labels.csv", task=load_task("her2"))
    files = load_features(list(cohort.sources.values())).files
    bags = (np.concatenate([files[name].features() for name in case.slides]) for case in cohort.cases)
    means = np.stack([bag.mean(axis=0, dtype=float) for bag in bags])

    plan = plan_folds(cohort, by="patient")
    slides = {name: SlideFacts(file.tiles) for name, file in files.items()}
    predictions, _ = cross_validate(cohort, plan, means)
    start = time.process_time()
    write_results(
        options.work, Results(cohort, predictions, slides, Recipe(None, "frozen", "linear"), plan, means)
    )
    size = (options.work / "report.html").stat().st_size / 1e6
    print(f"Evaluation and report: {time.process_time() - start:.1f} CPU seconds, {size:.2f} MB")

    print("folds | AUC raw, calibrated | calibration error raw, calibrated | coverage | set size")
    for name, design in DESIGNS.items():
        plans = (plan_folds(cohort, seed=seed, **design) for seed in range(options.seeds))
        runs = np.array([honesty(*cross_validate(cohort, plan, means)) for plan in plans])
        print(name, runs.mean(axis=0).round(3), f"error under 0.05 in {(runs[:, 3] < 0.05).sum()} seeds")

    alarms = sum(beats_chance_when_shuffled(cohort, means, seed) for seed in range(options.shuffles))
    print(f"Shuffled labels called better than chance: {alarms} of {options.shuffles}")


if __name__ == "__main__":
    main()
