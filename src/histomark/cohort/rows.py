"""The cells of the rows that name a file, read as patients, sites, resolutions and covariates."""

import re
from collections.abc import Callable, Hashable, Sequence

from histomark.cohort.entries import Entry, grouped, one_spelling
from histomark.cohort.ids import Barcode, folded, is_rounded, prefixes, skeleton, stem
from histomark.cohort.layout import Layout
from histomark.cohort.matching import barcode_of
from histomark.cohort.tables import Row
from histomark.errors import HistomarkError, listing
from histomark.inventory import Source
from histomark.task.spelling import is_missing

_RESOLUTION = re.compile(
    r"(\d*[.,]?\d+(?:e-?\d{1,2})?) ?(?:mpp|(?:[uµμ]m|microns?)(?: ?/ ?(?:px|pixel))?)?", re.IGNORECASE
)
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")


def read_entries(layout: Layout, sources: Sequence[Source]) -> list[Entry]:
    """An entry for each row and file that it names. Labels are left as cells."""
    used = [(row, files) for row, files in zip(layout.table.rows, layout.matches, strict=True) if files]
    rows = [row for row, _ in used]
    if slipped := [row.place for row in rows if row.overfull]:
        raise HistomarkError(
            f"There are more cells than headings in {listing(slipped, 3)}, so values may be under the wrong "
            "ones. Put quotes around a value that holds the separator, or give each column a heading."
        )
    roles = ("patient", "case", "site", "split", "fold", "mpp")
    # A hospital under two spellings would be in training while it is held out.
    keys: dict[str, Callable[[str], Hashable]] = {"site": skeleton, "fold": _unpadded}
    cells = {role: _values(rows, layout.roles[role], keys.get(role, folded)) for role in roles}
    covariates = [_covariate(name, rows, column) for name, column in layout.covariates.items()]
    entries = []
    for index, (row, files) in enumerate(used):
        written = Barcode.of(row.cell(layout.roles["slide"]))
        for source in (sources[file] for file in files):
            code = barcode_of(source)
            patient = _patient(
                cells["patient"][index], source, code, row, layout.roles["patient"] is not None
            )
            origin = code or Barcode.of(patient)
            entries.append(
                Entry(
                    source,
                    patient,
                    row.place,
                    label_cells=tuple(map(row.cell, layout.labels)),
                    case=cells["case"][index],
                    site=cells["site"][index] or (origin.site if origin else ""),
                    split=cells["split"][index],
                    fold=cells["fold"][index],
                    mpp=_resolution(cells["mpp"][index], row),
                    covariates=tuple(values[index] for values in covariates),
                    names_sample=not layout.labels_by_patient and not (written and not written.sample),
                )
            )
    _check_patients(entries)
    return entries


def bare_entry(source: Source, covariates: int) -> Entry:
    """For a file that no row describes."""
    code = barcode_of(source)
    patient, site = (code.patient, code.site) if code else (source.name, "")
    return Entry(source, patient, site=site, covariates=("",) * covariates)


def _values(rows: Sequence[Row], column: int | None, key: Callable[[str], Hashable] = folded) -> list[str]:
    cells = [row.cell(column) for row in rows]
    spelt = one_spelling((cell for cell in set(cells) if not is_missing(cell)), key)
    return [spelt.get(cell, "") for cell in cells]


def _unpadded(cell: str) -> str:
    return folded(cell).lstrip("0")


def _patient(cell: str, source: Source, code: Barcode | None, row: Row, has_column: bool) -> str:
    if is_rounded(cell):
        raise HistomarkError(
            f"The patient {cell} in {row.place} is an id that a spreadsheet has rounded, so patients can no "
            "longer be told apart. Export the table again with the ids stored as text."
        )
    written = Barcode.of(cell)
    if written and code and written.patient != code.patient:
        raise HistomarkError(
            f"{source.name} is given to the patient {cell} in {row.place}, against its barcode. "
            "Correct the row."
        )
    if found := written or (None if cell else code):
        return found.patient
    return cell if has_column else source.name


def _check_patients(entries: Sequence[Entry]) -> None:
    """Stop where one person may go by two ids, since those could land on both sides of a split."""

    def person(entry: Entry) -> Hashable:
        code = barcode_of(entry.source)
        return code.patient if code else skeleton(entry.patient)

    def is_named_so(entry: Entry) -> bool:
        name = stem(entry.source.path.name)
        return entry.patient in (entry.source.name, name, *prefixes(name), entry.source.path.parent.name)

    for group in grouped((entry for entry in entries if entry.patient), person):
        places = {entry.patient: entry.place for entry in group}
        if len(places) > 1 and not all(map(is_named_so, group)):
            raise HistomarkError(
                f"The patients {listing(f'{name} ({place})' for name, place in places.items())} look like "
                "one person. Give each person one id, which differs by more than zeros and punctuation."
            )


def _resolution(cell: str, row: Row) -> float | None:
    if not cell:
        return None
    found = _RESOLUTION.fullmatch(folded(cell))
    mpp = float(found[1].replace(",", ".")) if found else 0.0
    if not mpp:
        raise HistomarkError(
            f"The mpp {cell!r} in {row.place} is not a scan's resolution. Write microns per pixel "
            "(about 0.5 at 20x and 0.25 at 40x), or nothing to use the file's own."
        )
    return mpp


def _covariate(name: str, rows: Sequence[Row], column: int) -> list[str]:
    """A covariate's values, with decimal commas made points."""
    values = _values(rows, column)
    commas = {value for value in values if _DECIMAL_COMMA.fullmatch(value)}
    if commas and all(map(_THOUSANDS.fullmatch, commas)):
        raise HistomarkError(
            f"In the column {name!r}, the comma of {min(commas)} may mark decimals or thousands. "
            "Write decimals with a point, and thousands with nothing."
        )
    return [value.replace(",", ".") if value in commas else value for value in values]
