import pytest

from histomark.errors import HistomarkError
from histomark.task.columns import merge_labels, read_column
from histomark.task.inference import built_in_like, infer_task
from histomark.task.loading import load_task
from histomark.task.task import format_label

HER2 = load_task("her2")


def merged(columns, merge="auto"):
    read = [read_column(HER2, heading, cells) for heading, cells in columns.items()]
    rows = zip(*columns.values(), strict=True)
    return [format_label(merge_labels(HER2, read, row, merge)) for row in rows]


def test_the_default_merge_suits_two_pathologists_and_a_status():
    readers = {"anna": ["0", "2+", "3+", "", "1+"], "ben": ["0", "1+", "", "2+", "1+ or 2+"]}
    assert merged(readers) == ["0", "1+|2+", "3+", "2+", "1+|2+"]
    assert merged(readers, "first") == ["0", "2+", "3+", "2+", "1+"]
    records = {"status": ["Positive", "Negative", "Equivocal", "NA"], "score": ["1+", "NA", "3+", "NA"]}
    assert merged(records) == ["1+", "0|1+|2+", "3+", ""]
    assert merged(records, "union")[0] == "1+|2+|3+"


def test_negative_narrows_only_under_an_ihc_heading():
    assert merged({"her2_status_by_ihc": ["Negative", "Positive"]}) == ["0|1+", "2+|3+"]
    assert merged({"HER2 IHC and FISH": ["Negative"]}) == ["0|1+|2+"]


@pytest.mark.parametrize("cells", [["0", "1", ""], ["0.0", "1.0"], ["-", "+"]])
def test_no_and_yes_are_not_grades(cells):
    with pytest.raises(HistomarkError, match="no and yes"):
        read_column(HER2, "x", cells)


def test_a_dash_is_a_grade_a_blank_or_a_question():
    assert merged({"x": ["-", "+", "+++"]}) == ["0", "1+", "3+"]
    assert merged({"x": ["-", "0", "1+"]}) == ["", "0", "1+"]
    with pytest.raises(HistomarkError, match="may mean 0 or no result"):
        merged({"x": ["-", "1+", "3+"]})


def test_inferred_classes():
    cells = [
        "G10",
        "g2",
        "G2",
        "G2",
        "[Not Available]",
        "G2|G3",
        "G2 or G10",
        "3 or more",
        "None",
        "1.0",
        "1",
    ]
    task = infer_task("grade", cells, missing=["none"])
    assert task.classes == ("G2", "G3", "G10", "1", "3 or more")
    assert task.parse("G10 or G2") == ("G2", "G10")
    assert infer_task("er", ["+", "-", "ER-", "ER"]).classes == ("+", "-", "ER", "ER-")
    assert built_in_like(infer_task("x", ["0", "3+"])) == "her2"
    assert built_in_like(infer_task("x", ["0", "1"])) is None


def test_a_measurement_is_not_a_label():
    with pytest.raises(HistomarkError, match="200 different labels"):
        infer_task("ki67", map(str, range(200)))
