"""Who is tested, who stops training early and who is trained on. No division ever parts a patient."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from histomark.cohort.cases import Cohort
from histomark.cohort.patients import Indices, Mask, Patients
from histomark.cohort.sites import MAX_TRIES, site_divisions, site_groups
from histomark.errors import HistomarkError, listing

MAX_FOLDS = 1000
# The PLCC paper's 6:1:3.
SINGLE_TEST_SHARE = 3 / 10
SINGLE_VAL_SHARE = 1 / 7

Kind = Literal["split", "fold column", "site", "patient"]


@dataclass(frozen=True)
class Member:
    """One model of a fold. Like `Fold.test`, both arrays index `cohort.cases`."""

    train: Indices
    val: Indices


@dataclass(frozen=True)
class Fold:
    name: str
    test: Indices
    members: tuple[Member, ...]


@dataclass(frozen=True)
class Plan:
    kind: Kind
    folds: tuple[Fold, ...]
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Tests:
    """The patients of each fold's test part, before the rest are divided."""

    kind: Kind
    parts: Mapping[str, Mask]
    notes: tuple[str, ...] = ()
    val: Mask | None = None
    groups: Indices | None = None  # each patient's group of sites, if sites are held out


def plan_folds(
    cohort: Cohort,
    folds: int = 5,
    by: Literal["site", "patient"] | None = None,
    *,
    seed: int = 0,
    members: int = 1,
    val_share: float = 0.2,
    val_by_site: bool = False,
    single_split: bool = False,
) -> Plan:
    """Divide a labelled cohort. A split or fold column overrides `folds`, `by` and `single_split`.

    The members of a fold have disjoint validation parts, each `val_share` of the patients not tested, or
    1 / `members` if that is less. `single_split` gives one fold of one member, divided 6:1:3.
    With `val_by_site`, folds that test whole sites also validate on whole sites where they can, so that
    calibration meets the same change of site as the test.
    """
    _check_options(folds, by, members, val_share)
    rng = np.random.default_rng(seed)
    patients = Patients.of(cohort, enough=folds)
    if any(case.split for case in cohort.cases):
        tests = _from_split_column(cohort, patients)
    elif any(case.fold for case in cohort.cases):
        tests = _from_fold_column(cohort, patients)
    elif single_split:
        tests = _single_split(cohort, patients, rng)
    else:
        tests = _cross_validation(cohort, patients, folds, by, rng)
    planned = []
    for name, test in tests.parts.items():
        _check_trainable(cohort, patients, ~test if tests.val is None else ~test & ~tests.val, name)
        vals = [] if tests.val is None else [tests.val]
        if val_by_site and tests.groups is not None:
            rotations = max(members, round(1 / val_share))
            divided = site_divisions(tests.groups, patients, ~test, rotations, rng)
            vals = list(_first_trainable(divided, patients, rotations).values())[:members]
        vals = vals or patients.hold_out(~test, val_share, members, rng)
        if not all(val.any() for val in vals):
            raise HistomarkError(
                f"Fold {name} leaves {(~test).sum()} patients to train on, too few to set any aside for "
                "early stopping in each of its models. Add patients, or test fewer in each fold."
            )
        divisions = tuple(Member(patients.cases(~test & ~val), patients.cases(val)) for val in vals)
        planned.append(Fold(name, patients.cases(test), divisions))
    return Plan(tests.kind, tuple(planned), tests.notes)


def _check_options(folds: int, by: str | None, members: int, val_share: float) -> None:
    if not 2 <= folds <= MAX_FOLDS:
        raise HistomarkError(f"--folds {folds} is no cross-validation. Give 2 to {MAX_FOLDS}.")
    if by not in (None, "site", "patient"):
        raise HistomarkError(f"Folds cannot go by {by!r}. Give --folds-by site or --folds-by patient.")
    if not (1 <= members <= 100 and 0.01 <= val_share <= 0.5):
        raise HistomarkError(
            f"A fold cannot have {members} members that each validate on {val_share} of its patients. "
            "Give 1 to 100 members and a share of 0.01 to 0.5."
        )


def _parts(cohort: Cohort, patients: Patients, column: Literal["split", "fold"]) -> dict[str, Mask]:
    """The patients under each value of a column."""
    values = [getattr(case, column) for case in cohort.cases]
    found = defaultdict(set)
    for case, value in zip(cohort.cases, values, strict=True):
        found[case.patient].add(value or "none")
    if divided := [f"{name} ({listing(sorted(seen))})" for name, seen in found.items() if len(seen) > 1]:
        raise divided_patients(column, divided)
    names = sorted(set(filter(None, values)), key=lambda name: (len(name), name))
    if len(names) > MAX_FOLDS:
        raise HistomarkError(f"The fold column has {len(names)} values. Give at most {MAX_FOLDS} folds.")
    return {name: patients.having(value == name for value in values) for name in names}


def divided_patients(column: str, patients: Iterable[str]) -> HistomarkError:
    return HistomarkError(
        f"The given {column} divides the slides of a patient: {listing(sorted(patients))}. A model would be "
        f"scored on a patient it has seen. Give each patient one {column}, or let histomark make the folds "
        f"(--{column}-column none, and no --splits)."
    )


def _from_split_column(cohort: Cohort, patients: Patients) -> _Tests:
    parts = _parts(cohort, patients, "split")
    if lacking := [name for name in ("train", "test") if name not in parts]:
        raise HistomarkError(
            f"The split column marks no usable case as {' or '.join(lacking)}. "
            "Mark some, or cross-validate with --split-column none."
        )
    notes = ["The table's split column decides who is tested."]
    if any(case.fold for case in cohort.cases):
        notes.append("Its fold column is not used; --split-column none would use it.")
    return _Tests("split", {"test": parts["test"]}, tuple(notes), parts.get("val"))


def _from_fold_column(cohort: Cohort, patients: Patients) -> _Tests:
    parts = _parts(cohort, patients, "fold")
    if len(parts) < 2:
        raise HistomarkError(
            f"The fold column puts every usable case in fold {listing(parts)}. "
            "Give two folds or more, or use --fold-column none."
        )
    return _Tests("fold column", parts, (f"The table's fold column gives {len(parts)} folds.",))


def _single_split(cohort: Cohort, patients: Patients, rng: np.random.Generator) -> _Tests:
    _check_class_sizes(cohort, patients, 3, "a split into training, validation and test")
    [test] = patients.hold_out(np.ones(len(patients), dtype=bool), SINGLE_TEST_SHARE, 1, rng)
    [val] = patients.hold_out(~test, SINGLE_VAL_SHARE, 1, rng)
    return _Tests("split", {"test": test}, ("Patients are split once, 6:1:3.",), val)


def _cross_validation(
    cohort: Cohort, patients: Patients, folds: int, by: str | None, rng: np.random.Generator
) -> _Tests:
    _check_class_sizes(cohort, patients, folds, f"{folds} folds")
    everyone = np.ones(len(patients), dtype=bool)
    notes: tuple[str, ...] = ()
    if by != "patient":
        groups = site_groups(cohort, patients)
        if groups.max() + 1 < folds:
            obstacle = (
                f"{folds} folds need {folds} sites that share no patient, and there are {groups.max() + 1}"
            )
        elif parts := _first_trainable(
            site_divisions(groups, patients, everyone, folds, rng), patients, folds
        ):
            return _Tests("site", parts, _site_notes(cohort), groups=groups)
        else:
            obstacle = "holding them out leaves a training part without one of the classes"
        has_sites = any(case.site for case in cohort.cases)
        if by == "site":
            raise HistomarkError(
                f"Folds cannot go by site: {obstacle}. Use fewer --folds, or --folds-by patient."
                if has_sites
                else "Folds cannot go by site: no case has one. Add a site column, or give --site-column."
            )
        if has_sites:
            notes = (f"Folds go by patient, so results may flatter. Sites are not held out: {obstacle}.",)
    deals = (patients.deal(everyone, 1 / folds, rng) for _ in range(MAX_TRIES))
    if parts := _first_trainable(deals, patients, folds):
        return _Tests("patient", parts, notes)
    raise HistomarkError(
        "No division keeps every class in every training part. Add patients of rare classes."
    )


def _site_notes(cohort: Cohort) -> tuple[str, ...]:
    unplaced = sum(case.site is None for case in cohort.cases)
    return (f"Cases with no site ({unplaced}) are held out together, as one site.",) if unplaced else ()


def _first_trainable(divisions: Iterable[Indices], patients: Patients, folds: int) -> dict[str, Mask]:
    """The test parts of the first division that leaves every class in every training part, if any does."""
    for fold_of in divisions:
        parts = {str(fold + 1): fold_of == fold for fold in range(folds)}
        if all(part.any() and not len(patients.absent((fold_of >= 0) & ~part)) for part in parts.values()):
            return parts
    return {}


def _check_class_sizes(cohort: Cohort, patients: Patients, least: int, purpose: str) -> None:
    sizes = dict(zip(cohort.task.classes, patients.shows.sum(axis=0).tolist(), strict=True))
    if small := [f"{name} has {size}" for name, size in sizes.items() if size < least]:
        fewer = f"use --folds {min(sizes.values())}, " if min(sizes.values()) > 2 else ""
        raise HistomarkError(
            f"Too few patients for {purpose}: each class needs {least}, and {listing(small)}. Add patients, "
            f"{fewer}merge the class with another in the table, or leave it out with --missing."
        )


def _check_trainable(cohort: Cohort, patients: Patients, train: Mask, name: str) -> None:
    named = {label for index in patients.cases(train) for label in cohort.cases[index].label}
    if absent := [label for label in cohort.task.classes if label not in named]:
        raise HistomarkError(
            f"No training patient has the class {listing(absent)} when {name!r} is held out, so it cannot "
            "be learnt. Move some to another part, or leave the class out with --missing."
        )
