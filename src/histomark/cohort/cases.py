"""A cohort: the cases of a study, and an account of everything left out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from histomark.errors import HistomarkError, listing
from histomark.inventory import Skipped, Source
from histomark.task.task import Label, Task

Pooling = Literal["patient", "case", "slide"]


@dataclass(frozen=True)
class Case:
    """One bag and one prediction."""

    name: str
    patient: str
    slides: tuple[str, ...]  # names of sources
    label: Label = ()  # empty if unlabelled
    site: str | None = None
    split: str | None = None  # train, val or test
    fold: str | None = None
    covariates: Mapping[str, str] = field(default_factory=dict)  # "" where the value is missing


@dataclass(frozen=True)
class Cohort:
    task: Task
    cases: tuple[Case, ...]
    sources: Mapping[str, Source]  # the cases' slides, by name
    skipped: tuple[Skipped, ...] = ()
    pooling: Pooling = "patient"
    notes: tuple[str, ...] = ()
    fixed_task: bool = False  # a model's classes stay, whatever the labels name

    def without(self, skipped: Iterable[Skipped]) -> "Cohort":
        """The cohort less some slides, and less the cases and classes that this leaves empty."""
        lost = {slide.name: slide for slide in skipped}
        cases = (
            replace(case, slides=tuple(name for name in case.slides if name not in lost))
            for case in self.cases
        )
        return replace(
            self,
            cases=tuple(case for case in cases if case.slides),
            sources={name: source for name, source in self.sources.items() if name not in lost},
            skipped=(*self.skipped, *lost.values()),
        ).settled()

    def settled(self) -> "Cohort":
        """The cohort with only the classes that its labels name; an error if too little is left."""
        if not self.cases:
            reasons = listing((f"{item.name} ({item.reason})" for item in reversed(self.skipped)), 3)
            raise HistomarkError(f"No slide can be used: {reasons}")
        if self.fixed_task:
            return self
        labels = {case.label for case in self.cases}
        if len(labels) < 2:
            raise HistomarkError(
                f"Every usable case has the label {' or '.join(labels.pop())}, so there is nothing to tell "
                "apart. Add cases of another class, or choose another --label-column."
            )
        named = {name for label in labels for name in label}
        unnamed = [name for name in self.task.classes if name not in named]
        if not unnamed:
            return self
        note = f"No label names {listing(unnamed)}, which will not be predicted."
        return replace(self, task=self.task.keeping(named), notes=(*self.notes, note))
