"""Columns of labels. What a cell means can depend on its heading and on the cells around it."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from histomark.errors import HistomarkError
from histomark.task.spelling import is_missing, spelling
from histomark.task.task import Label, Task

Merge = Literal["auto", "union", "first"]


@dataclass(frozen=True)
class LabelColumn:
    heading: str
    labels: Mapping[str, Label]  # by cell; empty for a missing value, absent if not understood
    is_status: bool  # it names some classes mostly as sets, as `negative` and `positive` do


def read_column(task: Task, heading: str, cells: Iterable[str]) -> LabelColumn:
    counts = Counter(cells)
    context = heading_words(task, heading)
    unwanted = {spelling(word) for word in task.missing}
    unwanted_labels = {task.parse(word) for word in task.missing} - {None}
    labels: dict[str, Label] = {}
    for cell in counts:
        label = _parse_under(task, context, cell)
        if spelling(cell) in unwanted or label in unwanted_labels or (label is None and is_missing(cell)):
            labels[cell] = ()
        elif label:
            labels[cell] = label
    _refuse_yes_or_no(task, heading, labels)
    if _dash_is_missing(task, heading, labels):
        labels.update({cell: () for cell in labels if spelling(cell) == "-"})
    return LabelColumn(heading, labels, _is_status(labels, counts))


def heading_words(task: Task, heading: str) -> list[str]:
    """The words of a heading that is all filler, such as `her2_status_by_ihc`; otherwise none."""
    words = re.findall(r"[^\W_]+", heading.casefold())
    filler = {spelling(word) for word in (task.name, *task.filler)}
    return words if filler.issuperset(words) else []


def merge_labels(task: Task, columns: Sequence[LabelColumn], cells: Sequence[str], merge: Merge) -> Label:
    """One label from a row's cells.

    `union` keeps whatever any column says, and `first` the first that says anything. `auto` takes the union
    of the scores, and turns to the statuses only where there is no score.
    """
    said = [
        (column, label) for column, cell in zip(columns, cells, strict=True) if (label := column.labels[cell])
    ]
    if merge == "first":
        said = said[:1]
    elif merge == "auto":
        said = [(column, label) for column, label in said if not column.is_status] or said
    return task.ordered(name for _, label in said for name in label)


def _parse_under(task: Task, context: Sequence[str], cell: str) -> Label | None:
    """`Negative` under an IHC heading is the alias `IHC negative`."""
    label = task.parse(cell)
    if label and len(label) > 1:
        narrower = (task.parse(f"{word} {cell}") for word in context)
        return next((found for found in narrower if found and set(found) < set(label)), label)
    return label


def _refuse_yes_or_no(task: Task, heading: str, labels: Mapping[str, Label]) -> None:
    """0 and 1, or - and +, are more likely a status than the two lowest grades."""
    forms = {spelling(cell) for cell, label in labels.items() if label}
    grades = [spelling(name) for name in task.classes + task.dropped]
    for no, yes in (("0", "1"), ("-", "+")):
        if task.ordinal and len(grades) > 2 and yes not in grades and yes in forms and forms <= {no, yes}:
            grade = " or ".join(task.parse(yes) or ())
            raise HistomarkError(
                f"The column {heading!r} holds only {no} and {yes}, which looks like no and yes rather than "
                f"{task.name} grades. Leave out --task to learn those two classes; or, if {yes} means the "
                f"grade {grade}, write {grade}."
            )


def _dash_is_missing(task: Task, heading: str, labels: Mapping[str, Label]) -> bool:
    """A dash is a grade among + and ++, and a blank where that grade is written in another way."""
    forms = {spelling(cell): label for cell, label in labels.items() if label}
    grade = forms.pop("-", None)
    if grade is None or "-" in task.classes or any(set(form) == {"+"} for form in forms):
        return False
    if grade not in forms.values():
        raise HistomarkError(
            f"In the column {heading!r}, '-' may mean {' or '.join(grade)} or no result. "
            f"Replace it with {' or '.join(grade)}, or give --missing=- to leave those cases out."
        )
    return True


def _is_status(labels: Mapping[str, Label], counts: Mapping[str, int]) -> bool:
    in_sets = {name for label in labels.values() if len(label) > 1 for name in label}
    sets = sum(counts[cell] for cell, label in labels.items() if len(label) > 1)
    return sets > sum(
        counts[cell] for cell, label in labels.items() if len(label) == 1 and label[0] in in_sets
    )
