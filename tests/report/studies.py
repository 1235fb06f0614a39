"""Small made-up studies, with a known amount of signal, for the tests of evaluation and the report."""

import html
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.special import softmax

from histomark.cohort.cases import Case, Cohort
from histomark.cohort.folds import plan_folds
from histomark.evaluation.predictions import Predictions
from histomark.inventory import Source
from histomark.report.results import Recipe, Results, SlideFacts
from histomark.report.tiles import tiles_path, write_tiles
from histomark.slides.synthetic import write_slide
from histomark.task.task import Task

GRADES = Task("grades", ("low", "mid", "high"), ordinal=True, endpoints={"raised": ("mid", "high")})


def make_cases(truth, task=GRADES, sites=None):
    return tuple(
        Case(
            f"P{row}", f"P{row}", (f"S{row}",), (task.classes[label],), None if sites is None else sites[row]
        )
        for row, label in enumerate(truth)
    )


def make_results(cases, logits, task=GRADES, by="patient", **fields):
    cohort = Cohort(task, cases, {name: Source(name, Path(name)) for case in cases for name in case.slides})
    plan = plan_folds(cohort, 3, by) if by else None
    folds = {row: fold.name for fold in plan.folds for row in fold.test} if plan else {}
    probabilities = softmax(logits, axis=1)
    sets = probabilities >= probabilities.max(axis=1, keepdims=True) / 3
    predictions = Predictions(task, cases, probabilities, sets, tuple(folds[row] for row in sorted(folds)))
    slides = {name: SlideFacts(tiles=16) for name in cohort.sources}
    return replace(Results(cohort, predictions, slides, Recipe("resnet18", "plcc", "clam"), plan), **fields)


def make_study(signal, count=60, seed=0, task=GRADES, **fields):
    rng = np.random.default_rng(seed)
    truth = np.arange(count) % len(task.classes)
    logits = signal * np.eye(len(task.classes))[truth] + rng.normal(size=(count, len(task.classes)))
    return make_results(make_cases(truth, task), logits, task, **fields)


def site_study(signal, by="patient", count=360):
    """Each site favours a class, and the model knows the site; only `signal` is about the tissue."""
    rng = np.random.default_rng(0)
    site = np.arange(count) % 6
    truth = np.where(rng.random(count) < 0.5, site % 3, rng.integers(3, size=count))
    logits = np.eye(3)[site % 3] + signal * np.eye(3)[truth] + 0.3 * rng.normal(size=(count, 3))
    return make_results(make_cases(truth, sites=[f"H{one}" for one in site]), logits, by=by)


def with_slides(results, folder, attended_column=0):
    """Gives every slide one image and 4 x 5 tiles, of which one column draws the attention."""
    image = write_slide(folder / "slide.svs", np.full((256, 320, 3), (220, 150, 200), np.uint8))
    coords = np.array([(x, y) for x in range(0, 320, 64) for y in range(0, 256, 64)])
    attention = 1 + 9.0 * (coords[:, 0] == 64 * attended_column)
    task = results.cohort.task
    tissue = np.eye(len(task.classes))[np.arange(20) % len(task.classes)]
    for name in results.slides:
        write_tiles(tiles_path(folder, name), coords, 64, attention / attention.sum(), tissue, task)
    return replace(results, slides=dict.fromkeys(results.slides, SlideFacts(20, 0.5, image)))


def page_text(folder):
    page = (folder / "report.html").read_text(encoding="utf-8")
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())
