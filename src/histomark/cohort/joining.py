"""A table of patients and a table of their slides, as STAMP keeps them, made into one."""

from dataclasses import replace

from histomark.cohort.columns import Columns
from histomark.cohort.ids import match_ids
from histomark.cohort.matching import patient_id
from histomark.cohort.options import TableOptions
from histomark.cohort.tables import Row, Table
from histomark.errors import HistomarkError, listing


def join_tables(patients: Table, slides: Table, options: TableOptions) -> Table:
    """A row for each slide, with its patient's cells, and one for each patient that has no slide."""
    slide_key = _patient_column(slides, options)
    owners = [patient_id(cell) for cell in slides.column(slide_key)]

    def partners(cells: list[str]) -> list[tuple[int, ...]]:
        found = match_ids(owners, [(patient_id(cell), row) for row, cell in enumerate(cells)])
        return [tuple(found.get(owner, ())) for owner in owners] if found else []

    columns = _columns(patients, options)
    key = columns.find("patient", partners)
    if key is None or not (found := partners(patients.column(key))):
        raise HistomarkError(
            f"No patient of {slides.name} ({listing(owners, 3)}) is in {patients.name}. Spell them alike "
            f"in both, or choose --patient-column from {columns.listed()}."
        )
    # The patient's column must stay the only one, so those that might rival it are left behind.
    rivals = {key, *columns.usual("patient", 0)}
    kept = [index for index in range(len(patients.headings)) if index not in rivals]

    def joined(place: str, slide: Row, patient: Row) -> Row:
        cells = [slide.cell(index) for index in range(len(slides.headings))]
        cells[slide_key] = cells[slide_key] or patient.cell(key)
        return Row(place, [*cells, *map(patient.cell, kept)], slide.overfull or patient.overfull)

    nothing, rows = Row("", ()), []
    for slide, mates in zip(slides.rows, found, strict=True):
        rows += [
            joined(f"{slide.place} with {patients.rows[row].place}", slide, patients.rows[row])
            for row in mates
        ]
        if not mates:
            rows.append(joined(f"{slide.place}, whose patient is not in {patients.name}", slide, nothing))
    used = {row for mates in found for row in mates}
    rows += [joined(row.place, nothing, row) for index, row in enumerate(patients.rows) if index not in used]
    headings = [*slides.headings, *(patients.headings[index] for index in kept)]
    if options.patient_column:
        headings[slide_key] = options.patient_column
    return Table(f"{patients.name} with {slides.name}", headings, rows, patients.skipped + slides.skipped)


def _columns(table: Table, options: TableOptions) -> Columns:
    """--patient-column need only be right for one of the two tables, if the other's has a usual name."""
    is_here = options.patient_column and table.called(options.patient_column)
    return Columns(table, options if is_here else replace(options, patient_column=None))


def _patient_column(slides: Table, options: TableOptions) -> int:
    columns = _columns(slides, options)
    if (key := columns.find("patient")) is None:
        raise HistomarkError(
            f"{slides.name} has no patient column to tie its slides to their labels. "
            f"Choose --patient-column from {columns.listed()}."
        )
    return key
