from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from histomark.cohort.cases import Case, Cohort
from histomark.cohort.folds import plan_folds
from histomark.errors import HistomarkError
from histomark.task.task import Task


def cohort(labels, **columns):
    """Labels such as "a" or, for a set, "ab"; each column gives a case's value from its number."""
    cases = [
        Case(f"c{index}", f"p{index}", (f"s{index}",), tuple(label)) for index, label in enumerate(labels)
    ]
    cases = [
        replace(case, **{key: of(index) for key, of in columns.items()}) for index, case in enumerate(cases)
    ]
    return Cohort(Task("t", tuple(sorted(set("".join(labels))))), tuple(cases), {})


def values(study, indices, field):
    return {getattr(study.cases[index], field) for index in indices}


def named(study, plan):
    parts = [part for fold in plan.folds for part in (fold.test, *(member.val for member in fold.members))]
    return [values(study, part, "name") for part in parts]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(0, 999), st.integers(2, 5), st.integers(1, 6), st.integers(1, 30), st.booleans())
def test_no_patient_is_divided_and_each_is_tested_once(seed, folds, members, sites, val_by_site):
    rng = np.random.default_rng(seed)
    labels = [*"abc" * 6, *rng.choice(["a", "b", "ab", "bc"], 40)]
    study = cohort(
        labels,
        patient=lambda index: f"p{index if index < 50 else rng.integers(50)}",
        site=lambda index: str(rng.integers(sites)),
    )
    options = {"seed": seed, "members": members, "val_by_site": val_by_site}
    plan = plan_folds(study, folds, **options)
    assert sorted(np.concatenate([fold.test for fold in plan.folds])) == list(range(len(labels)))
    for fold in plan.folds:
        vals = np.concatenate([member.val for member in fold.members])
        assert len(fold.members) == members
        assert len(set(vals)) == len(vals)
        for member in fold.members:
            parts = (member.train, member.val, fold.test)
            assert all(map(len, parts))
            assert sorted(np.concatenate(parts)) == list(range(len(labels)))
            assert sum(len(values(study, part, "patient")) for part in parts) == 50
            assert values(study, member.train, "label") >= {("a",), ("b",), ("c",)}
            if plan.kind == "site":
                assert not values(study, fold.test, "site") & values(
                    study, [*member.train, *member.val], "site"
                )
    shuffled = replace(study, cases=study.cases[::-1])
    assert named(shuffled, plan_folds(shuffled, folds, **options)) == named(study, plan)


def test_folds_and_validation_are_stratified_by_set_and_seeded():
    labels = ["a"] * 50 + ["b"] * 25 + ["ab"] * 25
    study = cohort(labels)
    plan = plan_folds(study, members=2)
    assert plan.kind == "patient"
    for fold in plan.folds:
        assert Counter(labels[index] for index in fold.test) == {"a": 10, "b": 5, "ab": 5}
        assert Counter(labels[index] for index in fold.members[1].val) == {"a": 8, "b": 4, "ab": 4}
    assert named(study, plan) != named(study, plan_folds(study, members=2, seed=1))


def test_the_papers_split():
    [fold] = plan_folds(cohort("ab" * 50), single_split=True).folds
    [member] = fold.members
    assert (len(member.train), len(member.val), len(fold.test)) == (60, 10, 30)


def test_sites_are_held_out_by_default_in_even_folds():
    study = cohort("ab" * 100, site=lambda index: str(index // 10))
    plan = plan_folds(study, members=4, val_share=0.25, val_by_site=True)
    assert (plan.kind, [len(fold.test) for fold in plan.folds]) == ("site", [40] * 5)
    for member in plan.folds[0].members:
        assert len(member.val) == 40
        assert not values(study, member.val, "site") & values(study, member.train, "site")
    assert plan_folds(study, by="patient").kind == "patient"


@pytest.mark.parametrize(
    ("site", "cause"),
    [
        (lambda index: str(index % 3), "there are 3"),
        (lambda index: str(index // 5), "without one of the classes"),
    ],
)
def test_sites_that_cannot_be_held_out(site, cause):
    study = cohort("c" * 5 + "ab" * 20, site=site)
    plan = plan_folds(study)
    assert plan.kind == "patient"
    assert cause in plan.notes[0]
    with pytest.raises(HistomarkError, match=f"{cause}.*--folds-by patient"):
        plan_folds(study, by="site")


def test_a_split_column_with_and_without_val():
    study = cohort("ab" * 15, split=lambda index: ("train", "val", "test")[index // 10])
    [fold] = plan_folds(study, members=3).folds
    [member] = fold.members
    assert [*member.train, *member.val, *fold.test] == list(range(30))
    [fold] = plan_folds(
        cohort("ab" * 15, split=lambda index: "train" if index < 20 else "test"), members=3
    ).folds
    assert [len(member.val) for member in fold.members] == [4, 4, 4]


def test_a_fold_column_keeps_its_names_and_the_only_case_of_a_class_stays_in_training():
    study = cohort("cc" + "ab" * 9, fold=lambda index: ("10", "9")[index % 2 if index < 2 else index // 11])
    plan = plan_folds(study, members=5)
    assert (plan.kind, [fold.name for fold in plan.folds]) == ("fold column", ["9", "10"])
    assert all(0 in member.train for member in plan.folds[0].members)


@pytest.mark.parametrize(
    ("study", "message"),
    [
        (cohort("ab" * 10 + "ccc"), "each class needs 5, and c has 3.*--folds 3"),
        (cohort("ab" * 5, split=lambda _: "train"), "no usable case as test"),
        (cohort("ababc", split=lambda index: "test" if index > 2 else "train"), "has the class c"),
        (cohort("abab", split=lambda index: "test" if index > 1 else "train"), "too few to set any aside"),
        (cohort("ab" * 5, fold=lambda _: "1"), "every usable case in fold 1"),
        (
            cohort("abab", patient=lambda index: f"p{index // 2}", fold=lambda index: str(index % 2)),
            r"p0 \(0, 1\)",
        ),
    ],
)
def test_what_cannot_be_divided_is_explained(study, message):
    with pytest.raises(HistomarkError, match=message):
        plan_folds(study)
