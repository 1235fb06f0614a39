import numpy as np
import pandas as pd
import pytest
from report.finished_studies import TASK

from histomark.errors import HistomarkError
from histomark.report import tiles as module
from histomark.report.tiles import (
    attention_ranks,
    has_places,
    has_tissue,
    most_attended,
    read_tiles,
    write_tiles,
)

COLUMNS = ["x", "y", "size", "attention", "tissue", "p_wild type", "p_19del", "p_L858R"]


def test_pandas_reads_the_promised_columns_with_plain_class_names(tmp_path):
    probabilities = np.array([[0.5, 0.25, 0.25], [0.0, 0.25, 0.75]])
    coords = np.array([[0.4, 255.6], [900_001, 7]])
    write_tiles(tmp_path / "a.parquet", coords, 511.7, np.array([0.25, 0.75]), probabilities, TASK)
    table = pd.read_parquet(tmp_path / "a.parquet")
    assert list(table) == COLUMNS
    assert table.to_numpy().tolist() == [
        [0, 256, 512, 0.25, "wild type", 0.5, 0.25, 0.25],
        [900_001, 7, 512, 0.75, "L858R", 0.0, 0.25, 0.75],
    ]
    assert has_places(table) and has_tissue(table)


@pytest.mark.parametrize("coords", [None, np.zeros((3, 2))])
def test_what_is_unknown_is_null(tmp_path, coords):
    write_tiles(tmp_path / "a.parquet", coords, None, np.ones(3) / 3, None, TASK)
    table = read_tiles(tmp_path / "a.parquet")
    assert list(table) == COLUMNS
    assert table[["size", *COLUMNS[4:]]].isna().all(axis=None)
    assert not has_places(table) and not has_tissue(table)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: None,
        lambda path: path.write_bytes(b"PAR1 cut off"),
        lambda path: pd.DataFrame({"x": [1]}).to_parquet(path),
    ],
)
def test_a_missing_damaged_or_foreign_file_is_named(tmp_path, spoil):
    spoil(tmp_path / "a.parquet")
    with pytest.raises(HistomarkError, match=r"a\.parquet is missing or is not"):
        read_tiles(tmp_path / "a.parquet")


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "FORMAT_VERSION", 99)
    write_tiles(tmp_path / "a.parquet", None, None, np.ones(1), None, TASK)
    with pytest.raises(HistomarkError, match="format version 99"):
        read_tiles(tmp_path / "a.parquet")


def test_ranks_ignore_scale_and_ties_share_one():
    ranks = attention_ranks(pd.DataFrame({"attention": [1e-9, 0.9, 1e-3, 1e-3]}))
    assert ranks.tolist() == [0.125, 0.875, 0.5, 0.5]


def test_the_top_fifth_is_rounded_up_and_never_breaks_a_tie_by_position():
    assert most_attended(pd.DataFrame({"attention": np.arange(15.0)})).index.tolist() == [14, 13, 12]
    assert most_attended(pd.DataFrame({"attention": [0.3, 0.7]})).index.tolist() == [1]
    assert len(most_attended(pd.DataFrame({"attention": np.ones(10)}))) == 10
