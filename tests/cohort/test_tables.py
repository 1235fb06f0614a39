import csv
import io
import random
import zipfile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

from histomark.errors import HistomarkError
from histomark.task.loading import load_task

HER2 = load_task("her2")
FILES = ["007", "Müller 2", "S-3", "S-30"]
ROWS = [
    ["patient", "slide", "label", "site", "mpp", "age"],
    ["P1", "007", "0", "Zürich", "0.25", "54.5"],
    ["P2", "Müller 2", "2+", "Zürich", "", "61"],
    ["P3", "S-3", "0|1+", "Leeds", "0.5", ""],
    ["P3", "S-30", "0|1+", "Leeds", "0.5", ""],
]


def text(rows=ROWS, **dialect):
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n", **dialect).writerows(rows)
    return stream.getvalue()


def workbook(merge=None, **sheets):
    book, stream = Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if merge:
        sheet.merge_cells(merge)
    book.save(stream)
    return stream.getvalue()


CLEAN = text()
HEADER, BODY = CLEAN.split("\n", 1)
SAVINGS = {
    "german excel": text(delimiter=";").replace(".", ",").replace("\n", "\r\n").encode("cp1252"),
    "unicode text": text(delimiter="\t").encode("utf-16"),
    "bom and quotes": text(quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r"),
    "sep line": "sep=;\n" + text(delimiter=";"),
    "title and footer": f"Patient,,\nHER2 study, 2024\n\n{CLEAN}\n,,,\nTotal,4,cases\n",
    "comments": f"#Patient Identifier,Slide,Label\n#STRING,STRING,STRING\n{CLEAN}#P9,007,3+\n",
    "commented header": f"#{CLEAN}",
    "three headers": f"{HEADER}\n{HEADER}\nCDE_ID:1,CDE_ID:,CDE_ID:\n{BODY}",
    "stray spaces": CLEAN.replace(",", " ,\u00a0").replace("\n", "\u200b\n"),
    "other names": f"Patient ID,File name,LABEL,Hospital,MPP (µm),Age\n{BODY}",
    "retyped": CLEAN.replace("007", "7.0").replace("2+", "2"),
    "kept as text": CLEAN.replace("007", '="007"'),
    "decomposed": CLEAN.replace("ü", "u\u0308"),
    "typography": CLEAN.replace("S-3", "s\u20133").replace("0.25", "\uff10.25 µm"),
    "note of two lines": text([[*ROWS[0], "note"], *([*row, "small, torn\nrecut"] for row in ROWS[1:])]),
    "row order": text([ROWS[0], *ROWS[:0:-1]]),
    "repeated row": text([*ROWS, ROWS[1]]),
    "pandas index": text([[number or "", *row] for number, row in enumerate(ROWS)]),
    "r row names": text([ROWS[0], *([number, *row] for number, row in enumerate(ROWS[1:], 1))]),
    "excel numbers": workbook(
        notes=[["Read me"], ["scored in 2024"]],
        data=[["HER2"], [], ROWS[0], ["P1", 7, 0, "Zürich", 0.25, 54.5], *ROWS[2:]],
    ),
    "merged patient": workbook(merge="A4:A5", data=ROWS),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_every_saving_gives_the_clean_cohort(read, saving):
    cohort = read(SAVINGS[saving], FILES, HER2, covariates=["age"])
    assert [(case.name, case.slides, case.label, case.site, case.covariates) for case in cohort.cases] == [
        ("P1", ("007",), ("0",), "Zürich", {"age": "54.5"}),
        ("P2", ("Müller 2",), ("2+",), "Zürich", {"age": "61"}),
        ("P3", ("S-3", "S-30"), ("0", "1+"), "Leeds", {"age": ""}),
    ]
    assert [source.mpp for source in cohort.sources.values()] == [0.25, None, 0.5, 0.5]
    assert cohort.task.classes == ("0", "1+", "2+")


FAULTS = {
    "no rows": (b"", {}),
    "no rows under": (HEADER, {}),
    "cannot be read as a table": (workbook(data=ROWS)[:900], {}),
    "neither a workbook nor text": (b"\0\0" + random.Random(0).randbytes(2001), {}),
    "Row 3 .* quotation mark": (CLEAN.replace("P2", '"P2'), {}),
    "Row 2 .* quotation mark": (CLEAN.replace("Zürich", '"'), {}),
    "another order in row 6": (f"{CLEAN}patient,slide,label,site,age,mpp\n", {}),
    "more cells than headings in row 2": (CLEAN.replace("0.25", "0,25"), {}),
    r"\[a\], .*\[b\].*--sheet": (workbook(a=ROWS, b=ROWS), {}),
    "no sheet 'c'.*a, b": (workbook(a=ROWS, b=ROWS), {"sheet": "c"}),
    "Did you mean label": (CLEAN, {"label_columns": "lable"}),
    "--patient-column or --slide-column from who, what": ("who,what\n007,0", {}),
    "Choose --label-column from slide, a, b": ("slide,a,b\n007,0,1+", {}),
    "'HER2 score', 'HER2 status', which differ": ("slide,HER2 score,HER2 status\n007,0,neg", {}),
    "'patient', 'subject', which differ": ("patient,subject,slide,label\na,x,007,0\nb,x,S-3,2+", {}),
    "Rename or remove one": ("slide,label,label\n007,0,1+", {}),
    "mpp '40x' in row 2": (CLEAN.replace("0.25", "40x"), {}),
    "decimals or thousands": (CLEAN.replace("54.5", '"1,234"'), {"covariates": "age"}),
    "both the label and a --covariate": (CLEAN, {"covariates": "label"}),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_faulty_table_is_explained(read, message):
    content, options = FAULTS[message]
    with pytest.raises(HistomarkError, match=message):
        read(content, FILES, HER2, **options)


def test_a_missing_table(read, tmp_path):
    with pytest.raises(HistomarkError, match="is not a file"):
        read(tmp_path / "absent.csv", FILES)


def test_patients_and_slides_on_two_sheets(read):
    content = workbook(
        clinical=[["PATIENT", "TP53"], [7, 1], [8, 0], [9, 0]],
        files=[["PATIENT", "FILENAME"], ["007", "a.h5"], ["007", "b.h5"], ["008", "c.h5"], ["010", "d.h5"]],
    )
    cohort = read(content, "abcd", sheet="Clinical", slide_sheet="files")
    assert [(case.patient, case.slides, case.label) for case in cohort.cases] == [
        ("007", ("a", "b"), ("1",)),
        ("008", ("c",), ("0",)),
    ]
    assert sorted(item.name for item in cohort.skipped) == ["9", "d"]


@settings(derandomize=True, max_examples=80, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.integers(0, len(CLEAN)), st.integers(0, 12), st.text(',;"\n#|/\\.0Pé\t ', max_size=5))
def test_a_damaged_table_gives_a_message_or_accounts_for_every_file(read, start, length, typed):
    try:
        cohort = read(CLEAN[:start] + typed + CLEAN[start + length :], FILES, HER2)
    except HistomarkError:
        return
    assert {*cohort.sources, *(item.name for item in cohort.skipped)} >= set(FILES)


def test_a_libreoffice_workbook(read):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = "".join(f"<table:table-row>{''.join(map(cell.format, row))}</table:table-row>" for row in ROWS)
    sheet = f'<office:spreadsheet><table:table table:name="a">{rows}</table:table></office:spreadsheet>'
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f"<office:document-content>{sheet}</office:document-content>")
    assert read(stream.getvalue(), FILES, HER2).cases == read(CLEAN, FILES, HER2).cases
