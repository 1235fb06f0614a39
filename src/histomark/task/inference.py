"""A task made from the labels themselves, for a study that names none."""

import re
from collections import Counter
from collections.abc import Collection, Iterable

from histomark.errors import HistomarkError, listing
from histomark.task.loading import BUILT_IN, MAX_CLASSES, load_task
from histomark.task.spelling import MAX_LABEL_CHARS, is_missing, spelling
from histomark.task.task import Task


def infer_task(name: str, cells: Iterable[str], missing: Collection[str] = ()) -> Task:
    """The classes that the cells name, each as it is most often spelt. No tile has a choice of candidates."""
    counts = Counter(cells)
    found = {spelling(cell) for cell in counts}
    spelt: Counter[str] = Counter()
    for cell, count in counts.items():
        for part in _parts(cell, found):
            is_sign = spelling(part) == "-" and "+" in found
            if (is_sign or not is_missing(part)) and len(cell) <= MAX_LABEL_CHARS:
                spelt[part] += count
    commonest = {spelling(part): part for part in sorted(spelt, key=lambda part: (spelt[part], part))}
    unwanted = {spelling(word) for word in missing}
    classes = sorted(
        (form if form.isdecimal() else part for form, part in commonest.items() if form not in unwanted),
        key=_natural_order,
    )
    if len(classes) > MAX_CLASSES:
        raise HistomarkError(
            f"{name} holds {len(classes)} different labels ({listing(classes, 3)}), and a task has at most "
            f"{MAX_CLASSES} classes. Group a measurement into classes, or choose another --label-column."
        )
    return Task(name, tuple(classes))


def built_in_like(task: Task) -> str | None:
    """The built-in task whose own class names include those of an inferred task, if there is one."""
    names = {spelling(name) for name in task.classes}
    for built_in in BUILT_IN:
        if len(names) > 1 and names <= {spelling(name) for name in load_task(built_in).classes}:
            return built_in
    return None


def _parts(cell: str, found: Collection[str]) -> list[str]:
    """`a|b` is always a set. `a or b` is one only if a or b stands alone too, unlike `3 or more`."""
    if "|" in cell:
        return [part.strip() for part in cell.split("|")]
    parts = re.split(" or ", cell, flags=re.IGNORECASE)
    return parts if any(spelling(part) in found for part in parts) else [cell]


def _natural_order(name: str) -> list[tuple[int, str]]:
    """Grade 2 comes before grade 10."""
    runs = re.findall(r"\d+|\D+", name.casefold())
    return [(int(run), "") if run.isdecimal() else (-1, run) for run in runs]
