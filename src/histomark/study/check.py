"""What a study would use, what it would not and why, and what it would take. Nothing here imports torch."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from histomark.cohort.cases import Cohort
from histomark.cohort.folds import Plan
from histomark.errors import HistomarkError, listing
from histomark.features.provenance import Provenance
from histomark.features.settings import ExtractSettings
from histomark.inventory import Skipped
from histomark.progress import log
from histomark.study.config import make_settings, option
from histomark.study.inputs import Survey, as_path, encoder_choice, find_input, make_plan, survey_study
from histomark.study.recipe import UNKNOWN, settle
from histomark.study.settings import Settings
from histomark.study.summary import summary_text


@dataclass(frozen=True)
class Checked:
    settings: Settings
    survey: Survey
    plan: Plan
    notes: list[str]  # beside the cohort's and the plan's

    def after_extraction(self, skipped: Iterable[Skipped]) -> tuple[Cohort, Plan]:
        """The cohort and its folds without slides that failed only later, with a warning of each change."""
        before = self.survey.cohort
        cohort = before.without(skipped)
        plan = make_plan(cohort, self.settings)
        if late := cohort.skipped[len(before.skipped) :]:
            log.warning("Also left out: %s", listing((f"{own.name} ({own.reason})" for own in late), 10))
        for note in (*cohort.notes, *plan.notes):
            if note not in (*before.notes, *self.plan.notes):
                log.warning(note)
        return cohort, plan

    def text(self, every_file: bool = False) -> str:
        return summary_text(self.settings, self.survey, self.plan, self.notes, every_file)


def check(
    input: Path | str,
    labels: Path | str,
    *,
    contact_sheet: Path | str | None = None,
    config: Path | str | None = None,
    **options: Any,
) -> Checked:
    """Account for every file and row, from headers alone. `contact_sheet` is a page of masks to write."""
    checked = prepare(as_path(input), as_path(labels), make_settings(Settings, config, options), scan=False)
    if contact_sheet:
        from histomark.slides.pictures import write_contact_sheet

        if checked.survey.imported:
            raise HistomarkError("A contact sheet shows slides, but the input is features. Give the slides.")
        if as_path(contact_sheet).exists():
            raise HistomarkError(
                f"{contact_sheet} exists. Give the contact sheet another name, or delete it."
            )
        sources = list(checked.survey.cohort.sources.values())
        write_contact_sheet(as_path(contact_sheet), sources, checked.settings.slide_mpp)
    return checked


def prepare(input: Path, labels: Path, asked: Settings, scan: bool) -> Checked:
    """The check with which every study starts."""
    survey = survey_study(find_input(input), labels, asked, scan)
    settings, notes = settle(asked, survey.cohort, has_slides=survey.imported is None)
    if asked.members not in (None, settings.members):
        notes.append("The validation patients are fixed, so there is one member, whatever --members says.")
    if survey.imported and survey.imported.provenance:
        notes += _ignored_options(asked, survey.imported.provenance)
    else:
        # Made only so that bad values are refused now.
        ExtractSettings(settings.tile_px, settings.mpp, settings.slide_mpp, settings.regions)
        encoder_choice(settings, settings.seed)
    return Checked(settings, survey, make_plan(survey.cohort, settings), [*notes, *survey.notes])


def _ignored_options(asked: Settings, made: Provenance) -> list[str]:
    found = {"encoder": made.encoder or UNKNOWN, "tile_px": made.tile_px, "mpp": made.mpp, "regions": None}
    ignored = [
        name for name in found if name in asked.model_fields_set and getattr(asked, name) != found[name]
    ]
    return [f"The input is features already, so {listing(map(option, ignored))} had no effect."] * bool(
        ignored
    )
