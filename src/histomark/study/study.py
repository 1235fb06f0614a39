"""One recipe, cross-validated on one cohort: what `run` does once and `compare` for each of its cells."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from histomark.cohort.cases import Cohort
from histomark.cohort.folds import Plan
from histomark.devices import pick_device
from histomark.evaluation.predictions import Predictions
from histomark.features.cluster import map_over_cluster
from histomark.features.provenance import Provenance
from histomark.features.settings import Views
from histomark.methods import distributed
from histomark.methods.registry import FROZEN
from histomark.progress import log, track
from histomark.report.results import Recipe, Results, TrainingCurves
from histomark.study.config import as_plain
from histomark.study.features import Extractor, Features
from histomark.study.fitting import FoldJob, Part
from histomark.study.fold_model import FoldModel
from histomark.study.folder import OutputFolder
from histomark.study.inputs import Survey, encoder_choice
from histomark.study.scoring import score_cases
from histomark.study.settings import Settings


@dataclass(frozen=True)
class Study:
    settings: Settings  # with nothing left open
    cohort: Cohort
    plan: Plan
    features: Features
    work: Path

    @cached_property
    def jobs(self) -> list[FoldJob]:
        def part(train: np.ndarray, val: np.ndarray, *place: int) -> Part:
            seed = int(np.random.SeedSequence([self.settings.seed, *place]).generate_state(1)[0])
            return Part([self.cohort.cases[i] for i in train], [self.cohort.cases[i] for i in val], seed)

        parts = (
            [part(member.train, member.val, number, place) for place, member in enumerate(fold.members)]
            for number, fold in enumerate(self.plan.folds)
        )
        return [
            FoldJob(fold.name, own, self.settings, self.cohort.task, self.features, self.work)
            for fold, own in zip(self.plan.folds, parts, strict=True)
        ]

    @cached_property
    def folds(self) -> list[FoldModel]:
        return [job.model() for job in self.jobs]

    def fit(self) -> None:
        if self.settings.cluster:
            list(map_over_cluster(self.settings.cluster, FoldJob.fit, [job.on_worker() for job in self.jobs]))
        else:
            for job in track(self.jobs, "Training folds"):
                job.fit()

    def results(self, out: Path, notes: Sequence[str], synthetic: bool = False) -> Results:
        """Score each fold's test cases, and write their tiles under `out`."""
        cases, task = self.cohort.cases, self.cohort.task
        tested = [[cases[i] for i in fold.test] for fold in self.plan.folds]
        scored = [
            score_cases([fold], own, self.features, task, out)
            for fold, own in zip(self.folds, tested, strict=True)
        ]
        order = np.argsort(np.concatenate([fold.test for fold in self.plan.folds]))
        probabilities, label_sets = (np.concatenate(arrays)[order] for arrays in zip(*scored, strict=True))
        held_out = [(case, fold.name) for fold, own in zip(self.folds, tested, strict=True) for case in own]
        in_order, fold_names = zip(*(held_out[i] for i in order), strict=True)
        return Results(
            self.cohort,
            Predictions(
                task, in_order, probabilities, label_sets, fold_names, coverage=self.settings.coverage
            ),
            self.features.facts(self.cohort),
            recipe_of(as_plain(self.settings), self.features.provenance),
            self.plan,
            self.features.case_means(cases),
            resolved=self._resolved({case.name for case in in_order}),
            curves=self._curves(),
            uses_head=[fold.uses_head for fold in self.folds],
            notes=[*notes, *self.features.notes],
            synthetic=synthetic,
        )

    def _resolved(self, tested: set[str]) -> dict[str, str]:
        """The likeliest class of each set-labelled case that no fold tests."""
        task = self.cohort.task
        cases = [case for case in self.cohort.cases if len(case.label) > 1 and case.name not in tested]
        if not cases:
            return {}
        probabilities, _ = score_cases(self.folds, cases, self.features, task, None)
        best = np.where(task.mask([case.label for case in cases]), probabilities, -1).argmax(axis=1)
        return {case.name: task.classes[number] for case, number in zip(cases, best, strict=True)}

    def _curves(self) -> list[TrainingCurves]:
        task, curves = self.cohort.task, []
        for fold in self.folds:
            history = fold.members[0].tiles.history
            if history.steps:
                warnings = history.warnings(task.classes, task.candidates)
                labels = np.array(history.pseudo_labels) if history.pseudo_labels else None
                curves.append(TrainingCurves(fold.name, history.steps, history.losses, labels, warnings))
        for warning in dict.fromkeys(warning for own in curves for warning in own.warnings):
            log.warning(warning)
        return curves


def recipe_of(settings: Mapping[str, Any], provenance: Provenance) -> Recipe:
    return Recipe(
        provenance.encoder,
        settings["method"],
        settings["head"],
        settings["tune"],
        provenance.tile_px,
        provenance.mpp,
        provenance.pathology,
        provenance.tcga,
        settings,
    )


def study_features(input: Path, out: Path, survey: Survey, recipes: Sequence[Settings]) -> Features:
    """The features for some recipes that share an encoder, with views if any of them trains an adapter."""
    settings = recipes[0]
    if survey.imported:
        return Features.imported(survey, settings)
    needs_views = settings.views and any(r.tune == "adapter" and r.method != FROZEN for r in recipes)
    return Features.extracted(
        survey.cohort.sources,
        Extractor.of(input, out, settings, settings.tile_px, settings.mpp),
        encoder_choice(settings, settings.seed),
        # The sample has a seed of its own, so that studies with other seeds share the cached views.
        Views(settings.tiles_per_slide, settings.views) if needs_views else None,
        [name for case in survey.cohort.cases if case.split not in ("val", "test") for name in case.slides],
    )


@contextmanager
def working_in(folder: OutputFolder, settings: Settings) -> Iterator[Settings]:
    """Hold the folder and, under torchrun, join the other processes. Gives this process's settings."""
    with distributed.process_group(pick_device(settings.device)) as device:
        own = (
            settings if distributed.world_size() == 1 else settings.model_copy(update={"device": str(device)})
        )
        if distributed.rank() > 0:
            yield own
        else:
            with folder.locked():
                yield own
