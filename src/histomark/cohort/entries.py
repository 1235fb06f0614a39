"""What the table says of each file, and the rows that disagree about one."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace

from histomark.cohort.ids import folded
from histomark.errors import HistomarkError, listing
from histomark.inventory import Skipped, Source
from histomark.task.task import Label, format_label


@dataclass(frozen=True)
class Entry:
    """One file with one row. Missing values are empty."""

    source: Source
    patient: str
    place: str = ""
    label: Label = ()
    label_cells: tuple[str, ...] = ()
    case: str = ""
    site: str = ""
    split: str = ""
    fold: str = ""
    mpp: float | None = None
    covariates: tuple[str, ...] = ()
    names_sample: bool = False  # the row was written for this very sample, not for its patient


_AGREED = ("patient", "label", "case", "site", "split", "fold", "mpp")


def one_spelling(cells: Iterable[str], key: Callable[[str], Hashable]) -> dict[str, str]:
    """One spelling for all the cells that share a key."""
    plain = {
        cell: cell[:-2] if cell.endswith(".0") and cell[:-2].isdecimal() else cell for cell in set(cells)
    }
    first = {key(cell): cell for cell in sorted(plain.values(), reverse=True)}
    return {cell: first[key(form)] for cell, form in plain.items()}


def grouped(entries: Iterable[Entry], key: Callable[[Entry], Hashable]) -> list[list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return list(groups.values())


def one_per_file(entries: Sequence[Entry]) -> tuple[list[Entry], list[Skipped]]:
    """An entry for each file, in the order of their names, and the rows that only repeat another."""
    merged, repeats, conflicts = [], {}, []
    for rows in grouped(entries, lambda entry: entry.source.name):
        entry = rows[0]
        for other in rows[1:]:
            conflicts += _conflicts(entry, other)
            entry = replace(
                entry,
                covariates=tuple(a or b for a, b in zip(entry.covariates, other.covariates, strict=True)),
                **{field: getattr(entry, field) or getattr(other, field) for field in _AGREED},
            )
            repeats[other.place] = Skipped(other.place, f"repeats {entry.place}")
        merged.append(entry)
    if conflicts:
        raise HistomarkError(
            f"Rows disagree: {listing(conflicts, 3)}. Keep one row for each; a label that is uncertain is "
            "written as a|b, and slides that differ need a slide column."
        )
    return sorted(merged, key=lambda entry: entry.source.name), list(repeats.values())


def _conflicts(first: Entry, second: Entry) -> list[str]:
    pairs = [(field, getattr(first, field), getattr(second, field)) for field in _AGREED if field != "label"]
    pairs.append(("label", format_label(first.label), format_label(second.label)))
    pairs += [("covariate", a, b) for a, b in zip(first.covariates, second.covariates, strict=True)]
    return [
        f"{first.source.name} has the {field} {a} in {first.place} but {b} in {second.place}"
        for field, a, b in pairs
        if a and b and folded(str(a)) != folded(str(b))
    ]
