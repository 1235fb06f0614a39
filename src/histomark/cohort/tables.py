"""Finding the table in a file: its sheet, its header and its rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from histomark.cohort.grids import TOP_ROWS, Grid, Sheet, clean, read_sheets
from histomark.cohort.headings import compact, roles_of
from histomark.errors import HistomarkError, listing
from histomark.inventory import Skipped

_ID_ROLES = {"patient", "slide", "case"}


@dataclass(frozen=True)
class Row:
    place: str  # "row 7 of labels.csv"
    cells: Sequence[str]  # may be shorter than the header
    overfull: bool = False  # has cells beyond the header, so its columns may have slipped

    def cell(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""


@dataclass(frozen=True)
class Table:
    name: str
    headings: Sequence[str]
    rows: Sequence[Row]
    skipped: tuple[Skipped, ...] = ()

    def column(self, column: int | None) -> list[str]:
        return [row.cell(column) for row in self.rows]

    def called(self, name: str) -> list[int]:
        """The columns of that name: as spelt if there are any, else whatever the case and punctuation."""
        for form in (clean, str.casefold, compact):
            if found := [index for index, heading in enumerate(self.headings) if form(heading) == form(name)]:
                return found
        return []


def read_table(
    path: Path, sheet: str | None = None, named: Collection[str] = (), role: str = "label"
) -> Table:
    """The table in a file. Among sheets it is the one with ids, the `named` columns and a `role` column."""
    wanted = {compact(name) for name in named}
    sheets = read_sheets(path, sheet, partial(_best_rating, wanted=wanted))
    tables = [_table(sheet, wanted) for sheet in sheets if any(map(any, sheet.rows[:TOP_ROWS]))]
    if not (tables := [table for table in tables if table.rows]):
        raise HistomarkError(f"{path} holds no rows under a header. Give the table that lists the cases.")

    def fitness(table: Table) -> tuple[int, bool, bool]:
        roles = {role for heading in table.headings for role in roles_of(heading)}
        has_ids = bool(roles & _ID_ROLES)
        return len(wanted & set(map(compact, table.headings))), has_ids, role in roles

    best = max(map(fitness, tables))
    fit = [table for table in tables if fitness(table) == best]
    if len(fit) > 1:
        raise HistomarkError(
            f"The table may be any of {listing(table.name for table in fit)}. "
            f"Name its sheet with {'--slide-sheet' if role == 'slide' else '--sheet'}."
        )
    return fit[0]


def _rating(row: Sequence[str], wanted: set[str]) -> tuple[bool, bool, int, int]:
    """How much a row looks like the header: it names ids, is no comment, and has many names that we know."""
    filled = [cell for cell in row if cell]
    named = wanted.intersection(map(compact, filled))
    known = [cell for cell in set(filled) if roles_of(cell) or compact(cell) in named]
    has_ids = bool(named) or any(roles_of(cell).keys() & _ID_ROLES for cell in known)
    is_comment = bool(filled) and filled[0].startswith("#") and filled[0] != "#"
    return has_ids and len(filled) > 1, not is_comment, len(known) + len(named), len(filled)


def _best_rating(rows: Grid, wanted: set[str]) -> tuple[bool, bool, int, int]:
    return max((_rating(row, wanted) for row in rows), default=(False, False, 0, 0))


def _header_row(rows: Grid, wanted: set[str]) -> int:
    ratings = [_rating(row, wanted) for row in rows[:TOP_ROWS]]
    if any(has_ids for has_ids, *_ in ratings):
        return ratings.index(max(ratings))
    # Nothing is recognised. The first nearly full row will do, for a message that lists the columns.
    widest = max(width for *_, width in ratings)
    return next(index for index, (*_, width) in enumerate(ratings) if width > widest / 2)


def _table(sheet: Sheet, wanted: set[str]) -> Table:
    top = _header_row(sheet.rows, wanted)
    headings = sheet.rows[top]
    below = [(number, row) for number, row in enumerate(sheet.rows[top + 1 :], top + 2) if any(row)]
    if _has_row_names(headings, [row for _, row in below]):
        headings = ["", *headings]
    ids = [index for index, heading in enumerate(headings) if roles_of(heading).keys() & _ID_ROLES]
    hashes_are_comments = sum(row[0].startswith("#") for _, row in below) <= len(below) / 2
    rows, skipped = [], []
    for number, cells in below:
        row = Row(f"row {number} of {sheet.name}", cells, any(cells[len(headings) :]))
        if hashes_are_comments and cells[0].startswith("#") and cells[0] != "#N/A":
            skipped.append(Skipped(row.place, "a comment"))
        elif any(
            row.cell(index) == headings[index] or row.cell(index).startswith("CDE_ID:") for index in ids
        ):
            if list(cells) != list(headings) and sorted(cells) == sorted(headings):
                raise HistomarkError(
                    f"The headings come again in another order in {row.place}, so the rows below would be "
                    "misread. Put the columns of both parts in one order."
                )
            skipped.append(Skipped(row.place, "a further header row"))
        else:
            rows.append(row)
    return Table(sheet.name, headings, rows, tuple(skipped))


def _has_row_names(headings: Sequence[str], rows: Grid) -> bool:
    """R's write.table numbers the rows and gives that column no heading."""
    is_numbered = all(len(row) == len(headings) + 1 and row[0].isdecimal() for row in rows)
    return is_numbered and [row[0] for row in rows[:3]] == ["1", "2", "3"] and any(row[-1] for row in rows)
