"""The words for the parts of a split, and CLAM's split files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from histomark.cohort.entries import Entry
from histomark.cohort.ids import match_ids
from histomark.cohort.matching import match_slides
from histomark.cohort.tables import read_table
from histomark.errors import HistomarkError, listing
from histomark.inventory import Skipped
from histomark.task.spelling import spelling

PARTS = ("train", "val", "test")
_WORDS = {
    **dict.fromkeys(["train", "training", "trainset", "trainingset"], "train"),
    **dict.fromkeys(
        ["val", "valid", "validation", "validate", "valset", "validationset", "tune", "tuning"], "val"
    ),
    **dict.fromkeys(["test", "testing", "testset", "holdout", "heldout"], "test"),
}


def split_name(cell: str) -> str | None:
    return _WORDS.get(spelling(cell))


def name_splits(entries: Sequence[Entry]) -> list[Entry]:
    """Entries whose split is train, val or test. A fold column that holds those words is a split column."""
    folds = {entry.fold for entry in entries} - {""}
    if folds and all(map(split_name, folds)) and not any(entry.split for entry in entries):
        entries = [replace(entry, split=entry.fold, fold="") for entry in entries]
    if odd := [
        f"{entry.split!r} ({entry.place})" for entry in entries if entry.split and not split_name(entry.split)
    ]:
        raise HistomarkError(
            f"The split column holds {listing(odd, 3)}. Write train, val or test, or nothing to leave a "
            "slide out. If it numbers folds, name it with --fold-column; --split-column none ignores it."
        )
    return [
        entry if entry.split in ("", *PARTS) else replace(entry, split=split_name(entry.split) or "")
        for entry in entries
    ]


def apply_split_file(path: Path, entries: Sequence[Entry]) -> tuple[list[Entry], list[Skipped]]:
    """Entries with the split that a file gives their slide or patient, and the file's ids that name none."""
    ids, parts = zip(*_read_split_file(path), strict=True)
    matches = match_slides(ids, [""] * len(ids), [entry.source for entry in entries])
    of_patient = match_ids(ids, [(entry.patient, index) for index, entry in enumerate(entries)])
    given: dict[int, str] = {}
    skipped = []
    for name, part, found in zip(ids, parts, matches, strict=True):
        if not (found := found or of_patient.get(name, [])):
            skipped.append(Skipped(f"{name} in {path.name}", "not among the labelled slides"))
        for index in found:
            if given.setdefault(index, part) != part:
                raise HistomarkError(
                    f"{path.name} has {name} in both {given[index]} and {part}. Keep it in one."
                )
    if not given:
        raise HistomarkError(
            f"No id in {path.name} ({listing(ids, 3)}) is a labelled slide. Give this cohort's file."
        )
    return [
        replace(entry, split=given.get(index, ""), fold="") for index, entry in enumerate(entries)
    ], skipped


def _read_split_file(path: Path) -> list[tuple[str, str]]:
    """(id, part) from three columns of ids, or from an id and three columns of True and False."""
    table = read_table(path, named=PARTS)
    columns = {
        part: table.column(index)
        for index, heading in enumerate(table.headings)
        if (part := split_name(heading))
    }
    if {cell.casefold() for cells in columns.values() for cell in cells} <= {"true", "false", ""}:
        names = table.column(0)
        columns = {
            part: [name for name, cell in zip(names, cells, strict=True) if cell.casefold() == "true"]
            for part, cells in columns.items()
        }
    if not (pairs := [(name, part) for part, names in columns.items() for name in names if name]):
        raise HistomarkError(
            f"{path.name} lists no ids under train, val and test. "
            "Give CLAM's splits_0.csv or splits_0_bool.csv."
        )
    return pairs
