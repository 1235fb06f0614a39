import csv

import pandas as pd
import pytest

from histomark.inventory import name_sources, walk
from histomark.storage import atomic_path, write_csv, write_text


def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path):
    write_text(tmp_path / "a", "old")
    with pytest.raises(OSError), atomic_path(tmp_path / "a") as partial:
        partial.write_text("ne")
        raise OSError
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "old")]


def test_a_folder_is_replaced_whole(tmp_path):
    for name in ("old", "new"):
        with atomic_path(tmp_path / "model") as partial:
            write_text(partial / name, "")
    assert [path.name for path in tmp_path.rglob("*")] == ["model", "new"]


def test_no_cell_becomes_a_formula(tmp_path):
    write_csv(tmp_path / "t.csv", pd.DataFrame({"=a": ["=1+1", "@x", "2+"], "n": [-1.5, 0, 1]}))
    rows = list(csv.reader((tmp_path / "t.csv").read_text().splitlines()))
    assert rows == [["'=a", "n"], ["'=1+1", "-1.5"], ["'@x", "0.0"], ["2+", "1.0"]]


def test_walking_survives_a_loop_of_links_and_twin_names_are_told_apart(tmp_path):
    for name in ("a/S1.svs", "b/s1.svs", "b/S2.svs", "b/S2.tif", "S3.svs", "b/._S3.svs"):
        write_text(tmp_path / name, "")
    (tmp_path / "a" / "up").symlink_to(tmp_path)
    sources = name_sources(tmp_path, [(path.stem, path) for path in walk(tmp_path)])
    assert sorted(source.name for source in sources) == ["S3", "a__S1", "b__S2.svs", "b__S2.tif", "b__s1"]
