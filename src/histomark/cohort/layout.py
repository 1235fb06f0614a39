"""A label table laid against a folder: the role of each column, and the files of each row."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from histomark.cohort.columns import Columns, content
from histomark.cohort.ids import is_rounded, near_misses, stem
from histomark.cohort.joining import join_tables
from histomark.cohort.matching import Matches, match_patients, match_slides
from histomark.cohort.options import TableOptions
from histomark.cohort.splits import split_name
from histomark.cohort.tables import Table, read_table
from histomark.errors import HistomarkError, listing
from histomark.inventory import Inventory, Skipped, Source
from histomark.task.task import Task

_DATE = re.compile(r"\d{4}-\d\d-\d\d( 00:00:00)?|\d\d?[-.] ?[A-Z][a-z]{2}|[A-Z][a-z]{2}-\d\d")


@dataclass(frozen=True)
class Layout:
    table: Table
    roles: Mapping[str, int | None]
    labels: Sequence[int]
    covariates: Mapping[str, int]
    matches: Matches
    labels_by_patient: bool  # no row was written with one slide in mind

    def describe(self) -> str:
        roles = [*self.roles.items(), *(("label", column) for column in self.labels)]
        used = [f"{role} = {self.table.headings[column]}" for role, column in roles if column is not None]
        return f"Columns of {self.table.name}: {', '.join(used)}."


def lay_out(path: Path, sources: Sequence[Source], options: TableOptions, task: Task | None) -> Layout:
    table = read_table(path, options.sheet, options.named)
    joined = bool(options.slide_table or options.slide_sheet)
    if joined:
        slides = read_table(Path(options.slide_table or path), options.slide_sheet, options.named, "slide")
        table = join_tables(table, slides, options)
    columns = Columns(table, options)
    patient, slide, matches = _find_ids(columns, sources)
    # CLAM's case_id is the patient, and says nothing more. A column called `case` always forms the cases.
    case = columns.find("case", taken=[] if patient in columns.usual("case", 0) else [patient, slide])
    roles = {
        "patient": case if patient is None else patient,
        "slide": slide,
        "case": case,
        "site": columns.find("site"),
        "split": _find_split(columns),
        "fold": columns.find("fold"),
        "mpp": columns.find("mpp", content),
    }
    covariates = {name: columns.named(name, "--covariate") for name in options.covariates}
    labels = columns.labels(task, [*roles.values(), *covariates.values()])
    if leaked := [name for name, column in covariates.items() if column in labels]:
        raise HistomarkError(f"{listing(leaked)} is both the label and a --covariate. Give it as only one.")
    by_patient = slide is None or (joined and all(column >= len(slides.headings) for column in labels))
    return Layout(table, roles, labels, covariates, matches, by_patient)


def _find_ids(columns: Columns, sources: Sequence[Source]) -> tuple[int | None, int | None, Matches]:
    """The patient column, the slide column and each row's files. Ids that name no file cannot be the ones."""
    table, tried = columns.table, {}
    sure = columns.usual("patient", 0)
    owners = table.column(next(iter(table.called(columns.options.patient_column or "none") or sure), None))

    def slide_files(cells: list[str]) -> list[tuple[int, ...]]:
        if (key := tuple(cells)) not in tried:
            tried[key] = match_slides(cells, owners, sources)
        return list(map(tuple, tried[key])) if any(tried[key]) else []

    def patient_files(cells: list[str]) -> list[tuple[int, ...]]:
        matches = match_patients(cells, sources)
        return list(map(tuple, matches)) if any(matches) else []

    # A lone `id` is tried as the patient, which finds files named after it as well.
    slide = columns.find("slide", slide_files, taken=[] if sure else columns.usual("patient", 1))
    if slide is None and not columns.options.slide_column:
        slide = next((index for index in columns.usual("slide", 0) if any(table.column(index))), None)
    if slide is not None:
        slide_files(table.column(slide))
        return columns.find("patient", taken=[slide]), slide, tried[tuple(table.column(slide))]
    patient = columns.find("patient", patient_files)
    if patient is None:
        patient = next(
            iter(sure + columns.usual("patient", 1) + columns.usual("case", 0) + columns.usual("slide", 1)),
            None,
        )
    if patient is None:
        raise HistomarkError(
            f"{table.name} has no patient or slide column under a usual name. "
            f"Choose --patient-column or --slide-column from {columns.listed()}."
        )
    return patient, None, match_patients(table.column(patient), sources)


def _find_split(columns: Columns) -> int | None:
    """A column called `set` is the split only if it reads like one."""

    def effect(cells: list[str]) -> list[str]:
        return content(cells) if columns.usual("split", 0) or any(map(split_name, cells)) else []

    return columns.find("split", effect)


def unmatched(layout: Layout, inventory: Inventory) -> tuple[list[Skipped], list[Skipped]]:
    """The rows that name no file and the files that no row names, with the near misses between them."""
    table, sources = layout.table, inventory.sources
    role = "patient" if layout.roles["slide"] is None else "slide"
    rows = [row for row, files in zip(table.rows, layout.matches, strict=True) if not files]
    cells = [row.cell(layout.roles[role]) for row in rows]
    claimed = {file for files in layout.matches for file in files}
    files = [source.name for index, source in enumerate(sources) if index not in claimed]
    loose = set(files)
    likely = near_misses(filter(None, cells), files)
    likely_cell = {file: cell for cell, file in likely.items()}
    refused = {stem(Path(item.name).name).casefold(): item for item in inventory.skipped}

    def reason(cell: str, place: str) -> str:
        if not cell:
            return f"{place} names no {role}"
        if item := refused.get(stem(Path(cell).name).casefold()):
            return f"{place} names a file that cannot be used: {item.reason}"
        if len(parts := re.split("[,;|]", cell)) > 1 and all(stem(part.strip()) in loose for part in parts):
            return f"{place} names several files: give each a row of its own"
        if is_rounded(cell):
            return f"{place} matches no file: a spreadsheet rounded its id; store the ids as text"
        if _DATE.fullmatch(cell):
            return (
                f"{place} matches no file: a spreadsheet may have made its id a date; store the ids as text"
            )
        return f"{place} matches no file" + (f"; did you mean {likely[cell]}?" if cell in likely else "")

    if not claimed:
        raise HistomarkError(
            f"No {role} of {table.name} ({listing(filter(None, cells), 3)}) matches a file "
            f"({listing(files, 3)}). Name the files in a slide column, choose another with --slide-column "
            "or --patient-column (--slide-column none goes by patient), or give a --slide-table."
        )
    return [
        Skipped(cell or row.cell(layout.roles["patient"]) or row.place, reason(cell, row.place))
        for row, cell in zip(rows, cells, strict=True)
    ], [
        Skipped(
            name, f"not in {table.name}" + (f"; is it {likely_cell[name]}?" if name in likely_cell else "")
        )
        for name in files
    ]
