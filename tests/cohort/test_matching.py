from pathlib import Path

import pytest

from histomark.cohort.matching import match_patients, match_slides
from histomark.errors import HistomarkError
from histomark.inventory import Source

TUMOUR = "TCGA-AB-0001-01Z-00-DX1.F6E9-A5DF"
SECOND = "TCGA-AB-0001-01Z-00-DX2.CF44-96E0"


def names(inventory, matches):
    return [" ".join(inventory.sources[file].name for file in files) for files in matches]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["S1", "S10"], {"S1": "S1", "s10.SVS": "S10", "S": "", "S100": ""}),
        (["S10", "S1_a"], {"S1": ""}),
        (["a.1.svs", "a.2.svs"], {"a.1": "a.1", "a.2.h5": "a.2", "a": ""}),
        (["x.ome.tif"], {"D:\\scans\\x.svs": "x.ome"}),
        (["007", "12E3"], {"7": "007", "1.20E+04": "12E3"}),
        (["007", "7"], {"007": "007", "7": "7"}),
        (["007"], {"007": "007", "7": ""}),
        (["e\u0301"], {"É": "e\u0301"}),
        (["a/HE", "b/HE"], {"/old/b/HE.svs": "b__HE", "a/HE": "a__HE", "c/HE": ""}),
        (["a/HE"], {"a/HE": "HE", "b/HE": ""}),
        (["a__HE.h5", "b__HE.h5"], {"b/HE.svs": "b__HE"}),
        (["S.svs", "S.tif"], {"S.tif": "S.tif", "S.svs": "S.svs"}),
        ([TUMOUR, SECOND], {"tcga-ab-0001": f"{TUMOUR} {SECOND}", "TCGA-AB-000": ""}),
        ([TUMOUR, SECOND], {"TCGA-AB-0001-01Z-00-DX2": SECOND, "TCGA-AB-0001-01Z-00-DX3": ""}),
        ([TUMOUR[:23]], {f"{TUMOUR}.h5": TUMOUR[:23]}),
    ],
)
def test_slide_ids(folder, files, expected):
    inventory = folder(files)
    matches = match_slides(list(expected), [""] * len(expected), inventory.sources)
    assert names(inventory, matches) == list(expected.values())


def test_namesakes_go_by_their_patients_folders_or_stop(folder):
    sources = folder(["P1/HE", "P2/HE"]).sources
    assert match_slides(["HE"] * 3, ["P2", "P1", "P3"], sources) == [[1], [0], []]
    assert match_slides(["HE"], ["P2"], folder(["P1__HE.h5", "P2__HE.h5"]).sources) == [[1]]
    with pytest.raises(HistomarkError, match="'HE' may be"):
        match_slides(["HE"], ["P9"], sources)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["P1", "p1_b", "P10", "P1.5.svs"], {"P1": "P1 p1_b"}),
        (["P1/a", "P1/deep/b", "P2/c"], {"P1": "a b", "P2": "c"}),
        (["007 HE"], {"7": "007 HE"}),
        (["S1", "S1-2_a", "S1-3"], {"S1": "S1", "S1-2": "S1-2_a"}),
        ([TUMOUR], {"TCGA.AB.0001": TUMOUR, "TCGA-AB-0002": ""}),
    ],
)
def test_patient_ids(folder, files, expected):
    inventory = folder(files)
    assert names(inventory, match_patients(list(expected), inventory.sources)) == list(expected.values())


def test_a_name_and_a_folder_that_disagree_stop(folder):
    with pytest.raises(HistomarkError, match="patient 1 or 2"):
        match_patients(["1", "2"], folder(["2/1", "1/1"]).sources)


def test_thousands_of_namesakes():
    patients = [f"P{index}" for index in range(3000)]
    sources = [Source(f"{name}__HE", Path(name, "HE.svs")) for name in patients]
    assert match_slides(["HE"] * 3000, patients, sources) == [[index] for index in range(3000)]
