"""A cohort seen as patients, the units that are dealt into folds."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from histomark.cohort.cases import Cohort

Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Patients:
    """Patients are numbered by name, so that nothing depends on the order of the cases."""

    of_case: Indices  # (case,): its patient
    stratum: Indices  # (patient,): the same for patients with the same labels
    shows: Mask  # (patient, class): whether a model can learn the class from this patient

    @classmethod
    def of(cls, cohort: Cohort, enough: int) -> "Patients":
        """Sets count towards a class only if fewer than `enough` patients have it as their whole label."""
        of_case = number(case.patient for case in cohort.cases)
        labels = defaultdict(set)
        for patient, case in zip(of_case.tolist(), cohort.cases, strict=True):
            labels[patient].add(case.label)
        allowed = cohort.task.mask([case.label for case in cohort.cases])
        named, alone = np.zeros((2, len(labels), allowed.shape[1]), dtype=bool)
        np.logical_or.at(named, of_case, allowed)
        np.logical_or.at(alone, of_case, allowed & (allowed.sum(axis=1, keepdims=True) == 1))
        stratum = number(repr(sorted(labels[patient])) for patient in range(len(labels)))
        return cls(of_case, stratum, np.where(alone.sum(axis=0) >= enough, alone, named))

    def __len__(self) -> int:
        return len(self.stratum)

    def cases(self, chosen: Mask) -> Indices:
        return np.flatnonzero(chosen[self.of_case])

    def having(self, cases: Iterable[bool]) -> Mask:
        """The patients that have any of the marked cases."""
        chosen = np.zeros(len(self), dtype=bool)
        chosen[self.of_case[np.fromiter(cases, dtype=bool)]] = True
        return chosen

    def absent(self, chosen: Mask) -> Indices:
        """The classes that none of the chosen patients shows."""
        return np.flatnonzero(~self.shows[chosen].any(axis=0))

    def deal(self, pool: Mask, share: float, rng: np.random.Generator) -> Indices:
        """(patient,): hands 0, 1, ... that each hold `share` of every stratum; -1 outside the pool."""
        step = Fraction(share).limit_denominator(1000)
        order = rng.permutation(np.flatnonzero(pool))
        ranks = rng.permutation(self.stratum.max() + 1)
        order = order[np.argsort(ranks[self.stratum[order]], kind="stable")]
        hands = np.full(len(self), -1)
        hands[order] = np.arange(len(order)) * step.numerator % step.denominator // step.numerator
        return hands

    def hold_out(self, pool: Mask, share: float, count: int, rng: np.random.Generator) -> list[Mask]:
        """`count` disjoint, stratified parts of the pool, none of which takes the last of a class."""
        sole = self.shows[:, self.shows[pool].sum(axis=0) == 1].any(axis=1)
        hands = self.deal(pool & ~sole, min(share, 1 / count), rng)
        parts = [hands == hand for hand in range(count)]
        for part in parts:
            for lost in self.absent(pool & ~part):
                part[np.flatnonzero(part & self.shows[:, lost])[:1]] = False
        return parts


def number(names: Iterable[str]) -> Indices:
    """Each name's rank among the distinct names."""
    listed = list(names)
    ranks = {name: rank for rank, name in enumerate(sorted(set(listed)))}
    return np.array([ranks[name] for name in listed], dtype=np.int64)
