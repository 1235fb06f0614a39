import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from histomark.errors import HistomarkError
from histomark.task.loading import load_task
from histomark.task.task import Task, format_label

HER2, EGFR = load_task("her2"), load_task("EGFR")


def test_candidates_are_the_papers_tables():
    assert EGFR.candidates.astype(int).tolist() == [
        [1, 0, 0, 0, 0],
        [1, 1, 0, 0, 0],
        [1, 1, 1, 0, 0],
        [1, 1, 0, 1, 0],
        [1, 1, 0, 0, 1],
    ]
    assert HER2.candidates.astype(int).tolist() == [[1, 0, 0, 0], [1, 1, 0, 0], [1, 1, 1, 0], [1, 1, 1, 1]]
    assert HER2.has_hierarchy
    assert not Task("flat", ("a", "b")).has_hierarchy


def test_mask_of_sets_and_of_no_label():
    assert HER2.mask([("0", "1+"), ()]).astype(int).tolist() == [[1, 1, 0, 0], [0, 0, 0, 0]]
    assert HER2.mask([]).shape == (0, 4)


@pytest.mark.parametrize(
    ("task", "label", "cells"),
    [
        (
            HER2,
            "2+",
            ["2", "2.0", "2,0", "2 +", "IHC 2+", "++", "HER2 2+", "Score 2", "Equivocal (2+)", "+2"],
        ),
        (HER2, "2+", ["\uff12\uff0b", "HER2/neu: 2+", "her2_ihc_2+", "HER2(2+)"]),
        (HER2, "3+", ["3+ Positive", "Positive (3+)", "+++"]),
        (HER2, "0|1+", ["0|1+", "1+ | 0", "0/1+", "0-1+", "0 \u2013 1+", "HER2 IHC negative", "0 to 1+"]),
        (HER2, "1+|2+", ["1+ or 2+", "1+ OR 2+", "HER2-low", "1+, 2+"]),
        (HER2, "3+", ["HER2 - 3+", "HER2-3+", "3+, positive", "Positive - 3+"]),
        (HER2, "2+|3+", ["HER2 - positive", "HER2-positive", "HER2 equivocal, positive"]),
        (HER2, "1+|2+", ["low positive", "HER2-low-positive"]),
        (HER2, "0|1+|2+", ["0, low", "negative/1+", "HER2 - negative", "HER2/neu-negative", "HER2 (-)"]),
        (HER2, "0|1+", ["IHC-negative", "IHC - negative", "+/-"]),
        (EGFR, "L858R", ["Mutant, L858R", "EGFR - L858R"]),
        (HER2, "1+|2+|3+", ["1+-3+", "low or 3+"]),
        (HER2, "0|1+|2+", ["Negative", "HER2-", "HER2 negative"]),
        (EGFR, "wild type", ["WT", "Wild-type", "wildtype", "EGFR WT", "wild_type"]),
        (EGFR, "19del", ["Ex19del", "19-Del", "exon 19 deletion", "p.E746_A750del"]),
        (EGFR, "L858R", ["p.L858R", "p.(L858R)", "EGFR l858r mutation"]),
        (EGFR, "19del|L858R|other", ["MUT", "EGFR mutant"]),
    ],
)
def test_usual_spellings(task, label, cells):
    assert {cell: format_label(task.parse(cell) or ()) for cell in cells} == dict.fromkeys(cells, label)


@pytest.mark.parametrize(
    "cell", ["4+", "2.5", "12", "HER2", "", "1+ or 5", "negative (3+)", "not 3+", "2+?", "-1", "pos (neg)"]
)
def test_what_is_not_a_label_is_not_guessed(cell):
    assert HER2.parse(cell) is None


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.sets(st.sampled_from(EGFR.classes), min_size=1), st.text(max_size=30))
def test_labels_survive_writing_and_any_text_is_safe(names, text):
    label = EGFR.ordered(names)
    assert EGFR.parse(format_label(label)) == label
    assert set(HER2.parse(text) or ()) <= set(HER2.classes)


def test_dropping_a_class_says_where_its_tissue_hides():
    task = EGFR.keeping({"wild type", "19del", "L858R"})
    assert task.tissue_names == ("wild type or normal", "19del", "L858R")
    assert task.candidates.astype(int).tolist() == [[1, 0, 0], [1, 1, 0], [1, 0, 1]]
    assert task.endpoints["any mutation"] == ("19del", "L858R")
    assert not task.predicts(task.parse("normal"))
    assert HER2.keeping({"0", "2+", "3+"}).tissue_names == ("0", "2+ or 1+", "3+")
    assert "IHC 3+" not in HER2.keeping({"0", "1+"}).endpoints
    assert HER2.keeping({"1+", "2+"}).parse("0-1+") == ("1+", "0")


def test_a_task_survives_json():
    task = EGFR.keeping({"wild type", "other"})
    assert Task.from_dict(json.loads(json.dumps(task.to_dict()))) == task


def test_a_users_file(tmp_path):
    path = tmp_path / "grade.toml"
    path.write_text('classes = [1, 2, "G3"]\n[may_contain]\ng3 = [2, 1]\n[aliases]\nhigh = "G3"', "utf-8-sig")
    task = load_task(path)
    assert (task.name, task.classes, task.may_contain) == ("grade", ("1", "2", "G3"), {"G3": ("1", "2")})
    assert task.parse("High") == ("G3",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("classes = [a, b]", "not valid TOML"),
        ('classes = ["a"]', "1 classes"),
        ('classes = ["a", "A"]', "read alike"),
        ('classes = ["a", "b|c"]', "marks a set"),
        ('classes = ["a", "b"]\nordinal = "yes"', "true nor false"),
        ('classes = ["a", "b"]\n[maycontain]', "maycontain is not part"),
        ('classes = ["a", "b"]\n[may_contain]\nb = ["c"]', "'c', which is not a class"),
        ('classes = ["a", "b"]\n[aliases]\nA = ["b"]', "already means a"),
        ('classes = ["a", "b"]\n[aliases]\np.x = ["b"]', "holds a dot"),
        ('classes = ["a", "b"]\n[endpoints]\nall = ["a", "b"]', "only one side"),
    ],
)
def test_a_faulty_file_is_explained(tmp_path, text, message):
    (tmp_path / "t.toml").write_text(text)
    with pytest.raises(HistomarkError, match=f"t.toml.*{message}"):
        load_task(tmp_path / "t.toml")


def test_an_unknown_task_lists_the_built_in_ones():
    with pytest.raises(HistomarkError, match="egfr, her2"):
        load_task("kras")
