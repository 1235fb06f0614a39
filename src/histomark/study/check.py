"""What a study would use, what it would not and why, and what it would take. Nothing here imports torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from histomark.cohort.folds import Plan
from histomark.errors import HistomarkError
from histomark.study.config import make_settings
from histomark.study.inputs import Survey, as_path, feature_root, find_input, make_plan, survey_study
from histomark.study.recipe import settle
from histomark.study.settings import Settings
from histomark.study.summary import summary_text


@dataclass(frozen=True)
class Checked:
    settings: Settings
    survey: Survey
    plan: Plan
    notes: list[str]  # beside the cohort's and the plan's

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
    checked = prepare(
        as_path(input), as_path(labels), None, make_settings(Settings, config, options), scan=False
    )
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


def prepare(input: Path, labels: Path, out: Path | None, settings: Settings, scan: bool) -> Checked:
    """The check with which every study starts."""
    inventory = find_input(input, [out, feature_root(out, settings)] if out else [])
    survey = survey_study(inventory, labels, settings, scan)
    settled, notes = settle(settings, survey.cohort, has_slides=survey.imported is None)
    return Checked(settled, survey, make_plan(survey.cohort, settled), [*notes, *survey.notes])
