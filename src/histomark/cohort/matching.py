"""Which files a table's slide or patient ids name, in time linear in the cohort."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from histomark.cohort.ids import Barcode, folded, match_ids, prefixes, stem
from histomark.errors import HistomarkError, listing
from histomark.inventory import Source

Matches = list[list[int]]  # for each row, the sources that it names


def match_slides(cells: Sequence[str], patients: Sequence[str], sources: Sequence[Source]) -> Matches:
    """A cell names one file, with or without its ending and folders; a short barcode may name several."""
    paths = [re.split(r"[/\\]+", cell.rstrip("/\\")) for cell in cells]
    spellings = [_spellings(path, patient) for path, patient in zip(paths, patients, strict=True)]
    targets = [
        (name, index)
        for index, source in enumerate(sources)
        for name in {source.name, stem(source.path.name)}
    ]
    found = match_ids((names[0] for names in spellings), targets)
    found |= match_ids((name for names in spellings if names[0] not in found for name in names[1:]), targets)
    namesakes = defaultdict(list)
    for row, names in enumerate(spellings):
        if name := next((name for name in names if name in found), None):
            namesakes[name].append(row)
    matches: Matches = [[] for _ in cells]
    for name, rows in namesakes.items():
        files = sorted(set(found[name]))
        if len(files) == 1 and len(rows) == 1:
            matches[rows[0]] = files
            continue
        chosen = _tell_apart([paths[row] for row in rows], [patients[row] for row in rows], files, sources)
        for row, file in zip(rows, chosen, strict=True):
            matches[row] = file
    _match_barcodes([path[-1] for path in paths], sources, matches)
    return matches


def _spellings(path: list[str], patient: str) -> list[str]:
    """The file's own name, then those that the features of namesakes in folders get: folder__slide."""
    *folders, name = path if path[1:] else [patient, *path]
    name = stem(name)
    return [name, *("__".join([*folders[start:], name]) for start in range(len(folders)))]


def _tell_apart(
    paths: list[list[str]], patients: list[str], files: list[int], sources: Sequence[Source]
) -> Matches:
    """Share out the files of one name by the rows' folders, their patients' folders, or their endings."""
    index = defaultdict(list)
    for file in files:
        *folders, name = map(folded, sources[file].path.parts)
        for start in range(len(folders) + 1):
            for ending in (name, ""):
                index[(*folders[start:], ending)].append(file)

    def closest(path: list[str], patient: str) -> tuple[bool, list[int]]:
        *folders, name = map(folded, path)
        folders = folders or [folded(patient)]
        keys = ((*folders[start:], ending) for start in range(len(folders) + 1) for ending in (name, ""))
        key = next(key for key in keys if key in index)
        return len(key) > 1, index[key]

    choices = [closest(path, patient) for path, patient in zip(paths, patients, strict=True)]
    placed = {found[0] for by_folder, found in choices if by_folder and len(found) == 1}
    matches: Matches = []
    for path, (by_folder, found) in zip(paths, choices, strict=True):
        if not by_folder and len(placed) == len(files) and (path[1:] or files[1:]):
            matches.append([])  # its own file is absent, and those of its name belong to other rows
        elif len(found) == 1:
            matches.append(found)
        else:
            raise HistomarkError(
                f"The table's {'/'.join(path)!r} may be {listing(sources[file].path for file in found)}. "
                "Write its folder or ending in the table too, or move the other files out."
            )
    return matches


def _match_barcodes(cells: Sequence[str], sources: Sequence[Source], matches: Matches) -> None:
    """Give rows that still have no file those unclaimed files whose barcodes start with theirs."""
    codes = {row: code for row, cell in enumerate(cells) if not matches[row] and (code := Barcode.of(cell))}
    if not codes:
        return
    claimed = {file for files in matches for file in files}
    index = defaultdict(list)
    for file, source in enumerate(sources):
        if file not in claimed and (code := barcode_of(source)):
            for start in {code.text[:length] for length in (12, 15, 16, None)}:
                index[start].append(file)
    for row, code in codes.items():
        matches[row] = index.get(code.text, [])


def barcode_of(source: Source) -> Barcode | None:
    return Barcode.of(source.path.name) or Barcode.of(source.name)


def patient_id(cell: str) -> str:
    code = Barcode.of(cell)
    return code.patient if code else stem(cell)


def match_patients(cells: Sequence[str], sources: Sequence[Source]) -> Matches:
    """A patient's files are named by its id, start with its id and a separator, or lie in its folder."""
    ids = [patient_id(cell) for cell in cells]
    targets = [(name, name) for name in set(ids) - {""}]
    # With both S1 and S1-2 in the table, S1-3 is more likely a third patient than a slide of S1.
    extended = {folded(start) for name, _ in targets for start in prefixes(name)}

    def id_options(source: Source) -> list[str]:
        name = patient_id(source.path.name)
        return [name, source.name, *(start for start in prefixes(name) if folded(start) not in extended)]

    starts = [id_options(source) for source in sources]
    shared = len(Path(os.path.commonpath({source.path.parent for source in sources})).parts)
    folders = [source.path.parent.parts[shared:][::-1] for source in sources]
    by_name = match_ids((name for options in starts for name in options), targets)
    by_folder = match_ids((name for options in folders for name in options), targets)
    files = defaultdict(list)
    for file, source in enumerate(sources):
        named = next((by_name[name] for name in starts[file] if name in by_name), [])
        placed = next((by_folder[name] for name in folders[file] if name in by_folder), [])
        if len(owners := {folded(name) for name in named + placed}) > 1:
            raise HistomarkError(
                f"{source.path} may belong to the patient {' or '.join(sorted(owners))}. "
                "Add a slide column that names each file."
            )
        for owner in owners:
            files[owner].append(file)
    return [files.get(folded(name), []) for name in ids]
