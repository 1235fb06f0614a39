"""Encoders, methods and heads on the same cases and folds: the PLCC paper's tables for a user's cohort."""

from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from histomark.errors import HistomarkError
from histomark.methods import distributed
from histomark.methods.registry import FROZEN, METHODS
from histomark.progress import log
from histomark.report.comparison import write_comparison
from histomark.report.results import Cell, Comparison
from histomark.report.write import write_tables
from histomark.study.check import Checked, prepare
from histomark.study.config import make_settings, write_settings
from histomark.study.folder import CELLS, OutputFolder
from histomark.study.inputs import as_path
from histomark.study.outputs import identity, paths_in
from histomark.study.recipe import settle, with_encoder
from histomark.study.settings import CompareSettings, Settings
from histomark.study.study import Study, study_features, working_in

NAMES = ("report.html", "comparison.csv", "settings.toml", "figures", "cells")


def compare(
    input: Path | str,
    labels: Path | str,
    out: Path | str,
    *,
    config: Path | str | None = None,
    overwrite: bool = False,
    **options: Any,
) -> pd.DataFrame | None:
    """Run every combination of `encoders`, `methods` and `heads`, and return comparison.csv's table.

    Finished cells are kept, so a comparison can be resumed or widened. Under torchrun, only the first
    process gets a result.
    """
    input, labels, out = as_path(input), as_path(labels), as_path(out)
    asked = make_settings(CompareSettings, config, options)
    if asked.annotations and not asked.annotations.is_dir():
        raise HistomarkError(
            f"{asked.annotations} is not a folder. Give --annotations the folder of regions."
        )
    # Rows differ only in what is named, so what `run` would choose for each is fixed here.
    fixed = {"members": asked.members or 1, "blend": bool(asked.blend), "layers": asked.layers or "last"}
    shared = Settings.model_validate(
        asked.model_dump(include=set(Settings.model_fields), exclude_unset=True) | fixed
    )
    grid = _grid(asked, shared)
    checked = prepare(input, labels, next(iter(grid.values()))[0], scan=True)
    recipes = _settled(grid, checked)
    named = [f"{own.encoder} {own.method} {own.head}" for each in recipes.values() for own in each]
    folder, whose = OutputFolder(out, NAMES), identity("compare", input, labels, shared) | {CELLS: named}
    folder.claim(whose, [input, labels, *paths_in(asked), *map(Path, grid)], overwrite)
    log.info(checked.text())

    with working_in(folder, shared) as own:
        here = {"device": own.device}
        recipes = {
            name: [recipe.model_copy(update=here) for recipe in each] for name, each in recipes.items()
        }
        features = {name: study_features(input, out, checked.survey, each) for name, each in recipes.items()}
        cohort, plan = checked.after_extraction(slide for each in features.values() for slide in each.skipped)
        studies = [
            Study(
                with_encoder(recipe, found.provenance, not checked.survey.imported),
                cohort,
                plan,
                found,
                folder.work,
            )
            for name, found in features.items()
            for recipe in recipes[name]
        ]
        for number, study in enumerate(studies, start=1):
            log.info("%d of %d: %s", number, len(studies), _name(study))
            study.fit()
        if distributed.rank() > 0:
            return None
        with folder.writing(whose) as staged:
            write_settings(staged / "settings.toml", asked)
            cells = [_cell(study, staged / "cells", checked.notes) for study in studies]
            table = write_comparison(staged, Comparison(cells, regions=asked.annotations))
        folder.keep_work([piece for study in studies for job in study.jobs for piece in job.pieces])
    return table


def _grid(asked: CompareSettings, shared: Settings) -> dict[str, list[Settings]]:
    methods = METHODS if asked.methods == ("all",) else asked.methods or (shared.method,)
    pairs = list(product(methods, asked.heads or (shared.head,)))
    encoders = asked.encoders or (shared.encoder,)
    if len(pairs) * len(encoders) < 2:
        raise HistomarkError(
            "There is nothing to compare. Name two or more --methods, --heads or --encoders."
        )
    if shared.encoder_weights and len(encoders) > 1:
        raise HistomarkError(
            "--encoder-weights fits one encoder. Put each file or folder in --encoders instead."
        )

    def cell(encoder: str, method: str | None, head: str | None) -> Settings:
        tune = "adapter" if method == FROZEN else shared.tune
        return shared.model_copy(update={"encoder": encoder, "method": method, "head": head, "tune": tune})

    return {encoder: [cell(encoder, *pair) for pair in pairs] for encoder in encoders}


def _settled(grid: dict[str, list[Settings]], checked: Checked) -> dict[str, list[Settings]]:
    cohort, has_slides = checked.survey.cohort, checked.survey.imported is None
    if len(grid) > 1 and not has_slides:
        raise HistomarkError("--encoders needs slides to encode, but the input is features. Give the slides.")
    return {name: [settle(recipe, cohort, has_slides)[0] for recipe in each] for name, each in grid.items()}


def _name(study: Study) -> str:
    return f"{study.features.provenance.slug}_{study.settings.method}_{study.settings.head}"


def _cell(study: Study, cells: Path, notes: list[str]) -> Cell:
    folder = cells / _name(study)
    if folder.exists():  # two encoder files of one name
        folder = folder.with_name(f"{folder.name}_{study.features.provenance.key[:8]}")
    results = study.results(folder, notes)
    write_settings(folder / "settings.toml", study.settings)
    write_tables(folder, results)
    return Cell(results, folder, study.folds[0].members[0].tiles.queues)
