"""What a model said about each case that it had not seen."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from histomark.cohort.cases import Case
from histomark.task.task import Task

UNLIKE_TRAINING = "unlike the training slides"
IN_TRAINING = "patient was in training"


@dataclass(frozen=True, eq=False)
class Predictions:
    """One row a case, in any order. Classes are in the task's order."""

    task: Task
    cases: tuple[Case, ...]
    probabilities: np.ndarray  # (n, C), calibrated
    label_sets: np.ndarray  # bool (n, C): the classes that cannot be ruled out
    folds: tuple[str, ...] = ()  # the fold that held each case out; empty outside a study
    unlike_training: frozenset[str] = frozenset()  # names of slides
    in_training: frozenset[str] = frozenset()  # patients; they are never scored
    coverage: float = 0.9  # what the label sets aim at

    @cached_property
    def labels(self) -> np.ndarray:
        """Bool (n, C); a row of False for a case without a label."""
        return self.task.mask([case.label for case in self.cases])

    @cached_property
    def unseen(self) -> np.ndarray:
        return np.array([case.patient not in self.in_training for case in self.cases], dtype=bool)

    @cached_property
    def scored(self) -> np.ndarray:
        """Rows that metrics count: the label is one class, and the model never saw the patient."""
        return np.flatnonzero(self.unseen & (self.labels.sum(axis=1) == 1))

    @cached_property
    def truth(self) -> np.ndarray:
        """The class of each scored row."""
        return self.labels[self.scored].argmax(axis=1)

    @cached_property
    def predicted(self) -> np.ndarray:
        return self.probabilities.argmax(axis=1)

    @cached_property
    def resolved(self) -> list[str]:
        """For a label that is a set, the likeliest of its classes; otherwise empty."""
        best = np.where(self.labels, self.probabilities, -1).argmax(axis=1)
        return [
            self.task.classes[index] if len(case.label) > 1 else ""
            for case, index in zip(self.cases, best, strict=True)
        ]

    @cached_property
    def flags(self) -> list[list[str]]:
        """Reasons to distrust each case's prediction."""
        return [
            [UNLIKE_TRAINING] * (not self.unlike_training.isdisjoint(case.slides))
            + [IN_TRAINING] * (case.patient in self.in_training)
            for case in self.cases
        ]
