"""A saved model on new slides; with labels, an external validation."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from histomark.cohort.cases import Cohort
from histomark.cohort.reading import read_new_cohort
from histomark.devices import pick_device
from histomark.errors import HistomarkError
from histomark.evaluation.predictions import Predictions
from histomark.features.provenance import check_compatible
from histomark.progress import log
from histomark.report.results import Results
from histomark.study.config import make_settings, write_settings
from histomark.study.features import Extractor, Features
from histomark.study.folder import OutputFolder
from histomark.study.inputs import as_path, find_input, survey, table_options
from histomark.study.model import Model, load
from histomark.study.outputs import RESULTS, Outputs, identity, paths_in, publish
from histomark.study.scoring import score_cases
from histomark.study.settings import PredictSettings
from histomark.study.study import recipe_of


def predict(
    model: Path | str,
    input: Path | str,
    out: Path | str | None = None,
    labels: Path | str | None = None,
    *,
    config: Path | str | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Outputs:
    """Score a folder of slides or features. With no `out`, nothing is kept on disk.

    `options` are those of `histomark predict --help`, with underscores.
    """
    if out is None:
        with tempfile.TemporaryDirectory() as scratch:
            outputs = predict(model, input, Path(scratch, "out"), labels, config=config, **options)
        return replace(outputs, folder=None)

    saved, settings = load(model), make_settings(PredictSettings, config, options)
    input, out, table = as_path(input), as_path(out), as_path(labels) if labels else None
    inventory = find_input(input)
    cohort = read_new_cohort(inventory, table, table_options(settings), saved.task, saved.pooling)
    found = survey(inventory, cohort, settings.slide_mpp, scan=True)
    folder = OutputFolder(out, RESULTS)
    whose = identity("predict", input, table, settings) | {"the model": saved.fingerprint}
    folder.claim(whose, [input, table, saved.path, *paths_in(settings)], overwrite)
    if "regions" in saved.settings and not (settings.regions or settings.whole_slides or found.imported):
        raise HistomarkError(
            "The model was trained only on tiles inside drawn regions. Give the new slides' --regions, "
            "or add --whole-slides to score all their tissue."
        )

    with folder.locked():
        if found.imported:
            features = Features.imported(found, settings)
        else:
            extractor = Extractor.of(input, out, settings, saved.provenance.tile_px, saved.provenance.mpp)
            features = Features.extracted(
                found.cohort.sources, extractor, saved.encoder(settings.encoder, settings.encoder_weights)
            )
        cohort = found.cohort.without(features.skipped)
        caution = check_compatible(saved.provenance, features.provenance)
        notes = [*filter(None, [caution]), *found.notes, *features.notes]
        if cohort.skipped:
            log.warning("%d files or rows are left out; slides.csv gives each reason.", len(cohort.skipped))
        with folder.writing(whose) as staged:
            write_settings(staged / "settings.toml", settings)
            return publish(staged, _results(saved, cohort, features, settings, notes, staged), out)


def _results(
    model: Model, cohort: Cohort, features: Features, settings: PredictSettings, notes: list[str], out: Path
) -> Results:
    cases, folds = cohort.cases, model.folds(pick_device(settings.device))
    probabilities, label_sets = score_cases(folds, cases, features, model.task, out)
    is_unlike = model.novelty.flags(features.slide_means(cohort.sources, "all"))
    by_slide = {
        c.patient for c in cases if any(model.has_seen_slide(features.files[name]) for name in c.slides)
    }
    by_id = set() if settings.unrelated_ids else {c.patient for c in cases if model.has_seen_patient(c)}
    if by_id - by_slide:
        notes.append(
            f"{len(by_id - by_slide):,} patients have a training patient's id but other slides. "
            "If the ids match only by chance, add --unrelated-ids."
        )
    predictions = Predictions(
        model.task,
        cases,
        probabilities,
        label_sets,
        unlike_training=frozenset(name for name, flag in zip(cohort.sources, is_unlike, strict=True) if flag),
        in_training=frozenset(by_slide | by_id),
        coverage=folds[0].calibration.coverage,
    )
    baselines = {
        "priors": np.tile(model.priors, (len(cases), 1)),
        "linear": model.linear.predict(features.case_means(cases)),
    }
    recipe = recipe_of(model.settings, model.provenance)
    facts = features.facts(cohort)
    return Results(
        cohort,
        predictions,
        facts,
        recipe,
        baselines=baselines,
        uses_head=[fold.uses_head for fold in folds],
        notes=notes,
        synthetic=model.synthetic,
    )
