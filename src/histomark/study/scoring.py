"""Score cases with the models of one or more folds."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from histomark.cohort.cases import Case
from histomark.evaluation.calibration import calibrate
from histomark.progress import progress_bar
from histomark.report.tiles import tiles_path, write_tiles
from histomark.study.features import Features
from histomark.study.fold_model import FoldModel, opinions
from histomark.study.member import Opinion
from histomark.task.task import Task


def score_cases(
    folds: Sequence[FoldModel], cases: Sequence[Case], features: Features, task: Task, maps: Path | None
) -> tuple[np.ndarray, np.ndarray]:
    """Calibrated probabilities and label sets (case, class). Tiles are written under `maps`, if given."""
    members = [member for fold in folds for member in fold.members]
    scores = np.empty((len(members), len(cases), len(task.classes)))
    with progress_bar("Predicting", len(cases)) as advance:
        for number, each in enumerate(opinions(members, cases, features)):
            scores[:, number] = [opinion.scores for opinion in each]
            if maps:
                _write_maps(maps, cases[number], each, features, task)
            advance(1)
    by_fold = np.split(scores, np.cumsum([len(fold.members) for fold in folds])[:-1])
    raw = [
        fold.probabilities(own.mean(axis=0), cases, features)
        for fold, own in zip(folds, by_fold, strict=True)
    ]
    return calibrate([fold.calibration for fold in folds], raw)


def _write_maps(out: Path, case: Case, each: Sequence[Opinion], features: Features, task: Task) -> None:
    attention = np.mean([opinion.attention for opinion in each], axis=0)
    tissues = [opinion.tissue for opinion in each if opinion.tissue is not None]
    tissue = np.mean(tissues, axis=0) if tissues else None
    start = 0
    for name in case.slides:
        file = features.files[name]
        rows = slice(start, start := start + file.tiles)
        own_tissue = None if tissue is None else tissue[rows]
        write_tiles(tiles_path(out, name), file.coords(), file.tile_size, attention[rows], own_tissue, task)
