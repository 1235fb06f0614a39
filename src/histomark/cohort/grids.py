"""The cells of a text table or a workbook, as text."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from histomark.errors import HistomarkError, listing

MAX_TABLE_BYTES = 100_000_000
MAX_CELLS = 20_000_000
TOP_ROWS = 100  # where a header is looked for

Grid = list[list[str]]

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060\u00ad\x1a"))
# How a spreadsheet is told to keep a value as text: ="007" or '007.
_KEPT_AS_TEXT = re.compile(r'="(.*)"|\'([-+=@\d].*)')
_LAST_LINE = "end of table"


@dataclass(frozen=True)
class Sheet:
    name: str  # as a message calls it
    rows: Grid


def read_sheets(path: Path, sheet: str | None, rate: Callable[[Grid], Any]) -> list[Sheet]:
    """A workbook's named or visible sheets, or a text table split at the separator that `rate` likes best."""
    if not path.is_file():
        raise HistomarkError(f"{path} is not a file. Give the path of a CSV, TSV or Excel table.")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise HistomarkError(
            f"{path} is over {MAX_TABLE_BYTES // 10**6} MB. Save a table of only the columns that are needed."
        )
    try:
        content = path.read_bytes()
        if content.startswith(_WORKBOOK_SIGNATURES):
            return _workbook(path, content, sheet)
        return [Sheet(path.name, _text_table(path, content, rate))]
    except (OSError, CalamineError, csv.Error) as error:
        raise HistomarkError(
            f"{path} cannot be read as a table ({error}). Save it again as CSV or .xlsx, with no password."
        ) from error


def clean(cell: str) -> str:
    if not cell.isascii() or "\x1a" in cell:
        cell = unicodedata.normalize("NFC", cell.translate(_INVISIBLE))
    cell = " ".join(cell.split())
    if cell.startswith(("=", "'")) and (kept := _KEPT_AS_TEXT.fullmatch(cell)):
        return kept[1] or kept[2] or ""
    return cell


def _text_table(path: Path, content: bytes, rate: Callable[[Grid], Any]) -> Grid:
    decoded = from_bytes(content, cp_isolation=_ENCODINGS, threshold=10.0, preemptive_behaviour=False).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise HistomarkError(f"{path} is neither a workbook nor text that can be read. Save it as CSV UTF-8.")

    def rows(separator: str) -> Iterator[list[str]]:
        lines = io.StringIO(f"{text}\n{_LAST_LINE}", newline=None)
        return csv.reader(lines, delimiter=separator, skipinitialspace=True)

    def top(separator: str) -> Grid:
        try:
            return [[clean(cell) for cell in row] for row in islice(rows(separator), TOP_ROWS)]
        except csv.Error:
            return []

    separator = max(",;\t|", key=lambda separator: rate(top(separator)))
    *grid, last = rows(separator)
    stray = [number for number, row in enumerate(grid, 1) if _swallows_rows(row, separator)]
    if stray or last != [_LAST_LINE]:
        raise HistomarkError(
            f"Row {min(stray, default=len(grid) + 1)} of {path.name} opens a quotation mark that it never "
            "closes, which hides the rows after it. Remove the mark."
        )
    for row in grid:
        row[:] = map(clean, row)
    return grid


def _swallows_rows(row: list[str], separator: str) -> bool:
    """Whether each of its lines is a whole row, as between two ditto marks, unlike a long note."""
    lines = separator.join(row).split("\n")
    return len(lines) > 1 and len(row) > 2 and all(line.count(separator) == len(row) - 1 for line in lines)


def _workbook(path: Path, content: bytes, wanted: str | None) -> list[Sheet]:
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if wanted is None:
        names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    else:
        names = [sheet.name for sheet in sheets if clean(sheet.name).casefold() == clean(wanted).casefold()]
    if not names:
        raise HistomarkError(
            f"{path.name} has no sheet {wanted!r}. Name one of {listing(workbook.sheet_names, 20)}."
        )
    return [
        Sheet(f"{path.name} [{name}]" if len(sheets) > 1 else path.name, _cells(workbook, name))
        for name in names
    ]


def _cells(workbook: CalamineWorkbook, name: str) -> Grid:
    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges or []
    except MergedCellsNotSupported:  # LibreOffice's own format
        sheet, merged = workbook.get_sheet_by_name(name, load_merged_cells=False), []
    bottom, right = sheet.end or (0, 0)
    if (bottom + 1) * (right + 1) > MAX_CELLS:
        raise HistomarkError(
            f"The sheet {name!r} spans over {MAX_CELLS:,} cells. Copy the table alone into a new workbook."
        )
    grid = [[_as_text(value) for value in row] for row in sheet.to_python(skip_empty_area=False)]
    _fill_down(grid, merged)
    return grid


def _as_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:  # Excel keeps 15 digits
        return str(int(value))
    return f"{value:.14E}" if isinstance(value, float) and abs(value) >= 1e15 else clean(str(value))


def _fill_down(grid: Grid, merged: Sequence[tuple[tuple[int, int], tuple[int, int]]]) -> None:
    """A patient or a label merged over several rows belongs to each of them."""
    for (top, left), (bottom, _) in merged:
        for row in grid[top + 1 : bottom + 1]:
            if left < len(row):
                row[left] = grid[top][left]
