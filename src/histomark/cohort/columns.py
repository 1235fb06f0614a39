"""Which column plays which role. A choice that would change the study is never guessed."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from histomark.cohort.headings import compact, roles_of
from histomark.cohort.options import IGNORED, TableOptions
from histomark.cohort.tables import Table
from histomark.errors import HistomarkError, listing
from histomark.task.columns import heading_words
from histomark.task.spelling import is_missing, spelling
from histomark.task.task import Task

# What a column would do in its role. Columns with one effect are interchangeable; with none, useless.
Effect = Callable[[list[str]], Sequence[Hashable]]


def content(cells: list[str]) -> list[str]:
    return [spelling(cell) for cell in cells] if not all(map(is_missing, cells)) else []


def grouping(cells: list[str]) -> list[int]:
    firsts: dict[str, int] = {}
    return [firsts.setdefault(cell, row) for row, cell in enumerate(content(cells))]


@dataclass(frozen=True)
class Columns:
    table: Table
    options: TableOptions

    def find(self, role: str, effect: Effect = grouping, taken: Sequence[int | None] = ()) -> int | None:
        """The column named for a role, else the one with a usual name that is not in use for another."""
        if name := self.options.column(role):
            return None if name == IGNORED else self.named(name, f"--{role}-column")
        # A covariate can be the site too, and one column can name both the patient and the slide.
        others = (*self.options.label_columns, self.options.split_column, self.options.fold_column)
        busy = {*taken, *(index for name in others if name for index in self.table.called(name))}
        for tier in (0, 1):
            usual = [index for index in self.usual(role, tier) if index not in busy]
            if (found := self._only(usual, f"--{role}-column", effect)) is not None:
                return found
        return None

    def usual(self, role: str, tier: int) -> list[int]:
        headings = self.table.headings
        return [index for index, heading in enumerate(headings) if roles_of(heading).get(role) == tier]

    def named(self, name: str, option: str) -> int:
        if not (found := self.table.called(name)):
            headings = {compact(heading): heading for heading in self.table.headings}
            close = [headings[form] for form in get_close_matches(compact(name), headings)]
            hint = f"Did you mean {' or '.join(close)}?" if close else f"Choose from {self.listed()}."
            raise HistomarkError(f"{self.table.name} has no column {name!r}, which {option} names. {hint}")
        only = self._only(found, option, content)
        return found[0] if only is None else only

    def labels(self, task: Task | None, taken: Sequence[int | None]) -> list[int]:
        """The label columns: as named, or by a usual name, by the task's name, or as the only one left."""
        if self.options.label_columns:
            return [self.named(name, "--label-column") for name in self.options.label_columns]
        headings = self.table.headings
        free = [index for index, heading in enumerate(headings) if heading and index not in taken]
        namesakes = [index for index in free if task and compact(headings[index]) == compact(task.name)]
        of_task = namesakes + [index for index in free if task and heading_words(task, headings[index])]
        left = [index for index in free if not roles_of(headings[index])]
        sure, likely = self.usual("label", 0), self.usual("label", 1) + of_task
        # A model's task is named after the column that it learnt, so `label` beside that may be another.
        for rivals in (
            sure and sure + namesakes,
            likely,
            left if len(left) == 1 and not sure + likely else [],
        ):
            if (found := self._only(rivals, "--label-column", content)) is not None:
                return [found]
        return sure[:1]

    def listed(self) -> str:
        return listing(filter(None, self.table.headings), 15)

    def _only(self, rivals: Sequence[int], option: str, effect: Effect) -> int | None:
        effects = {index: done for index in rivals if (done := effect(self.table.column(index)))}
        first = next(iter(effects), None)
        if first is not None and any(done != effects[first] for done in effects.values()):
            names = [self.table.headings[index] for index in effects]
            cure = f"Choose with {option}" if len(set(names)) == len(names) else "Rename or remove one"
            raise HistomarkError(
                f"{self.table.name} has the columns {listing(map(repr, names))}, which differ, and any could "
                f"be the {option[2:].replace('-', ' ')}. {cure}."
            )
        return first
