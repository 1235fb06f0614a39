"""From a folder and a table to a cohort, by headers alone. Nothing here imports torch."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from histomark.cohort.cases import Cohort
from histomark.cohort.folds import Plan, plan_folds
from histomark.cohort.options import TableOptions
from histomark.cohort.reading import read_cohort
from histomark.errors import HistomarkError
from histomark.features.discover import FeatureSet, find_features, load_features
from histomark.features.store import FeatureFile
from histomark.features.table import EncoderChoice
from histomark.inventory import FEATURE_CACHE, OUR_MARK, Inventory, Skipped
from histomark.slides.discover import PICTURE_ENDINGS, find_slides
from histomark.slides.probe import Probe, probe_slides
from histomark.study.settings import EncoderSettings, PlaceSettings, Settings, TableSettings
from histomark.task.loading import load_task


@dataclass(frozen=True)
class Survey:
    """A cohort, less the files that are plainly unusable."""

    cohort: Cohort
    probes: Mapping[str, Probe] = field(default_factory=dict)  # if the input is slides
    imported: FeatureSet | None = None  # if it is features

    @property
    def notes(self) -> list[str]:
        return [note for probe in self.probes.values() for note in probe.notes]


def as_path(path: Path | str) -> Path:
    return Path(path).expanduser().absolute()


def feature_root(out: Path, settings: PlaceSettings) -> Path:
    """Beside the output, so that the next study of the same slides finds the features."""
    is_barred = out.parent.exists() and not os.access(out.parent, os.W_OK)
    return settings.feature_dir or (out if is_barred else out.parent) / FEATURE_CACHE


def encoder_choice(settings: EncoderSettings, seed: int) -> EncoderChoice:
    if settings.encoder_weights and not settings.pretrained:
        raise HistomarkError(
            "--no-pretrained starts from random weights. Leave it out, or --encoder-weights."
        )
    weights = str(settings.encoder_weights) if settings.encoder_weights else None
    return EncoderChoice(settings.encoder, weights, None if settings.pretrained else seed)


def find_input(root: Path) -> Inventory:
    """The slides under `root` or, if it has none, its features."""
    slides = find_slides(root)
    if any(not source.path.name.lower().endswith(PICTURE_ENDINGS) for source in slides.sources):
        return slides
    # Pictures are masks if other tools' features lie beside them, and slides if we made the features.
    features = find_features(root)
    if slides.sources and all(_in_our_folder(source.path, root) for source in features.sources):
        return slides
    return features if features.sources else slides


def _in_our_folder(path: Path, root: Path) -> bool:
    return path.parent != root and (path.parent / OUR_MARK).is_dir()


def table_options(settings: TableSettings) -> TableOptions:
    values = {name: getattr(settings, name) for name in TableSettings.model_fields}
    return TableOptions(
        label_columns=values.pop("label_column"), covariates=values.pop("covariate"), **values
    )


def survey_study(inventory: Inventory, labels: Path, settings: Settings, scan: bool) -> Survey:
    task = load_task(settings.task) if settings.task else None
    cohort = read_cohort(inventory, labels, table_options(settings), task)
    return survey(inventory, cohort, settings.slide_mpp, scan)


def survey(inventory: Inventory, cohort: Cohort, slide_mpp: float | None, scan: bool) -> Survey:
    """`scan` reads every value of imported features, which is slow and finds NaN."""
    sources = list(cohort.sources.values())
    if inventory.kind == "features":
        imported = load_features(sources, scan)
        return Survey(cohort.without(imported.skipped), imported=imported)
    probes = probe_slides(sources, slide_mpp)
    unusable = [Skipped(name, probe.problem) for name, probe in probes.items() if probe.problem]
    return Survey(
        cohort.without(unusable), {name: probe for name, probe in probes.items() if not probe.problem}
    )


def make_plan(cohort: Cohort, settings: Settings) -> Plan:
    assert settings.members and settings.val_share
    return plan_folds(
        cohort,
        settings.folds,
        settings.folds_by,
        seed=settings.seed,
        members=settings.members,
        val_share=settings.val_share,
        single_split=settings.single_split,
        val_by_site=True,
    )


def slide_note(file: FeatureFile) -> str:
    """What slides.csv says of a slide that was used."""
    lost = {"damaged": file.damaged_tiles, "blurred": file.blurred_tiles}
    counts = (f"{count:,} {kind} tiles were left out" for kind, count in lost.items() if count)
    return "; ".join([*counts, *file.notes])
