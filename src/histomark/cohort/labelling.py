"""Giving entries their labels, and saying what became of the cells that give none."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

from histomark.cohort.entries import Entry
from histomark.cohort.layout import Layout
from histomark.errors import HistomarkError, listing
from histomark.task.columns import LabelColumn, Merge, merge_labels, read_column
from histomark.task.task import Label, Task


def label_entries(
    entries: Sequence[Entry], layout: Layout, task: Task, merge: Merge, *, strict: bool
) -> tuple[list[Entry], list[str]]:
    """Labelled entries, and notes. A label that the task cannot predict stops a `strict` reading."""
    table = layout.table
    columns = [read_column(task, table.headings[index], table.column(index)) for index in layout.labels]
    if strict:
        _refuse_unknown(entries, columns, task)
    labels: dict[tuple[str, ...], Label | None] = {}
    for cells in {entry.label_cells for entry in entries}:
        known = all(cell in column.labels for column, cell in zip(columns, cells, strict=True))
        label = merge_labels(task, columns, cells, merge) if known else None
        labels[cells] = label if label is not None and task.predicts(label) else None

    notes = [_merge_note(columns, merge)] if len(columns) > 1 else []
    missing = Counter(written(entry) for entry in entries if labels[entry.label_cells] == ())
    if missing and columns:
        counts = listing((f"{word} ({count})" for word, count in missing.most_common()), 10)
        notes.append(f"Slides with no label: {missing.total()}. Their cells: {counts}.")
    if foreign := [
        f"{entry.source.name} ({written(entry)})" for entry in entries if labels[entry.label_cells] is None
    ]:
        notes.append(
            f"Slides whose label is outside the model's classes ({listing(task.classes, 10)}) are predicted "
            f"but not scored: {listing(foreign)}."
        )
    return [replace(entry, label=labels[entry.label_cells] or ()) for entry in entries], notes


def written(entry: Entry) -> str:
    return " and ".join(dict.fromkeys(filter(None, entry.label_cells))) or "blank"


def _merge_note(columns: Sequence[LabelColumn], merge: Merge) -> str:
    headings = [column.heading for column in columns]
    if merge == "first":
        return f"A label comes from the first of {listing(headings)} that has one."
    statuses = [column.heading for column in columns if column.is_status and merge == "auto"]
    if 0 < len(statuses) < len(columns):
        scores = [heading for heading in headings if heading not in statuses]
        return (
            f"A label comes from {listing(scores)}, and only where that is missing from {listing(statuses)}."
        )
    return f"Where {' and '.join(headings)} disagree, the label is the set of all that they say."


def _refuse_unknown(entries: Sequence[Entry], columns: Sequence[LabelColumn], task: Task) -> None:
    words = {word.casefold(): word for word in (*task.aliases, *task.classes)}
    for index, column in enumerate(columns):
        unknown = {
            cell: entry.place
            for entry in reversed(entries)
            if (cell := entry.label_cells[index]) not in column.labels
        }
        if not unknown:
            continue
        cells = sorted(unknown)
        found = listing(f"{cell[:80]!r} ({unknown[cell]})" for cell in cells)
        close = get_close_matches(cells[0][:80].casefold(), words, n=1, cutoff=0.75)
        raise HistomarkError(
            f"The column {column.heading!r} holds {found}, which the task {task.name} does not know. "
            + (f"Did you mean {words[close[0]]!r}? " if close else "")
            + f"Write one of {listing(task.classes, 10)} or a set such as {'|'.join(task.classes[:2])}; "
            "add the spelling to a task file's [aliases]; or leave such cases out with --missing."
        )
