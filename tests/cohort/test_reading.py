import pytest

from histomark.cohort.options import TableOptions
from histomark.cohort.reading import read_new_cohort
from histomark.errors import HistomarkError
from histomark.inventory import Skipped
from histomark.task.loading import load_task
from histomark.task.task import Task

HER2, EGFR = load_task("her2"), load_task("egfr")
TUMOUR, NORMAL, OTHER = "TCGA-AB-0001-01Z-00-DX1", "TCGA-AB-0001-11A-01-TS1", "TCGA-05-0002-01Z-00-DX1"


def bags(cohort):
    return {case.name: (case.slides, "|".join(case.label)) for case in cohort.cases}


def reasons(cohort):
    return {item.name: item.reason for item in cohort.skipped}


def test_every_row_and_file_is_accounted_for(read):
    rows = "p,a,0\nq,b,3+\nr,c,[Not Available]\ns,B-0012,0\n,d,0\nt,,0\nu,1.23457E+11,0\np,a,0"
    cohort = read(f"patient,slide,label\n{rows}", ["a", "b", "c", "d", "b_12", "extra"], HER2)
    assert list(cohort.sources) == ["a", "b"]
    assert reasons(cohort) == {
        "row 9 of labels.csv": "repeats row 2 of labels.csv",
        "B-0012": "row 5 of labels.csv matches no file; did you mean b_12?",
        "t": "row 7 of labels.csv names no slide",
        "1.23457E+11": "row 8 of labels.csv matches no file: a spreadsheet rounded its id; "
        "store the ids as text",
        "b_12": "not in labels.csv; is it B-0012?",
        "extra": "not in labels.csv",
        "c": "no label ([Not Available]) in row 4 of labels.csv",
        "d": "row 6 of labels.csv names no patient, so it could leak across folds",
    }
    assert any("[Not Available] (1)" in note for note in cohort.notes)


def test_differing_labels_in_one_patient_unpool_the_whole_study(read):
    cohort = read("case_id,slide_id,label\np,a,x\nP,b,y\nq,c,x\nq,d,x", "abcd")
    assert cohort.pooling == "slide"
    assert [(case.name, case.patient) for case in cohort.cases] == list(zip("abcd", "PPqq", strict=True))


def test_a_case_column_pools_within_a_patient(read):
    cohort = read("patient,case,slide,label\np,left,a,x\np,left,b,x\np,right,c,y\nq,left,d,y", "abcd")
    assert cohort.pooling == "case"
    assert bags(cohort) == {"p left": (("a", "b"), "x"), "q left": (("d",), "y"), "right": (("c",), "y")}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("slide,label\na,0\nb,1+\nA.svs,3+", "a has the label 0 in row 2 .* but 3\\+ in row 4"),
        ("patient,slide,label\np,a,0\nq,a,0", "patient p in row 2 .* but q in row 3"),
        ("case,slide,label\nc,a,0\nc,b,3+", "one case have different labels"),
        ("slide,label\na,0\nb,equivocall", "'equivocall' \\(row 3.*Did you mean 'equivocal'"),
        ("slide,label\na,2+\nb,2", "Every usable case has the label 2\\+"),
        ("slide,label\na,NA\nb,", "No slide can be used.*no label"),
        ("slide,label\nx,0\ny,2", r"No slide of labels.csv \(x, y\) matches a file \(a, b\)"),
        ("patient,slide,label\n1.2E+11,a,0\n1.2E+11,b,3", "rounded"),
        ("patient,slide,label\n007,a,0\n7,b,3", "look like one person"),
        ("patient,slide,label\nP-1,a,0\np 1,b,3", "look like one person"),
        ("patient,slide,label,split\np,a,0,train\np,b,0,test", "divides the slides of a patient: p"),
        ("slide,label,split\na,0,train\nb,2,2", "'2' .*--fold-column"),
    ],
)
def test_conflicts_stop_with_their_rows(read, content, message):
    with pytest.raises(HistomarkError, match=message):
        read(content, "ab", HER2)


def test_ids_that_differ_by_zeros_stay_apart_if_their_files_do(read):
    cohort = read("patient,label\n007,x\n7,y", ["007_a", "7_a"])
    assert bags(cohort) == {"007": (("007_a",), "x"), "7": (("7_a",), "y")}


def test_missing_leaves_out_a_class_in_all_its_spellings(read):
    cohort = read("slide,label\na,WT\nb,L858R\nc,G719A\nd,QNS", "abcd", EGFR, missing=["other", "qns"])
    assert list(cohort.sources) == ["a", "b"]
    assert cohort.task.tissue_names == ("wild type or normal", "L858R")


def test_barcodes_give_patient_and_site_and_normal_tissue_takes_no_tumours_label(read, table):
    files = [TUMOUR, NORMAL, OTHER]
    by_patient = "bcr_patient_barcode\tpatient_id\tlabel\nTCGA-AB-0001\t0001\t3+\nTCGA-05-0002\t0002\t0"
    slides = table("PATIENT,FILENAME\n" + "\n".join(f"{name[:12]},{name}.h5" for name in files), "s.csv")
    for cohort in (
        read(by_patient, files, HER2),
        read(by_patient, files, HER2, slide_table=slides),
        read("slide,label\nTCGA-AB-0001,3+\nTCGA-05-0002,0", files, HER2),
        read(f"slide,label\n{TUMOUR},3+\n{NORMAL},3+\n{OTHER},0", files, HER2),
    ):
        found = [(case.patient, case.site, case.slides) for case in cohort.cases]
        assert found == [("TCGA-05-0002", "05", (OTHER,)), ("TCGA-AB-0001", "AB", (TUMOUR,))]
        assert "normal tissue" in reasons(cohort)[NORMAL]
    own = read(f"slide,label\n{TUMOUR},19del\n{NORMAL},normal", files, EGFR)
    assert bags(own)[NORMAL] == ((NORMAL,), "normal")


def test_a_patient_against_the_barcode_stops(read):
    with pytest.raises(HistomarkError, match="against its barcode"):
        read(f"patient,slide,label\nTCGA-05-0002,{TUMOUR},a", [TUMOUR])


@pytest.mark.parametrize(
    "splits",
    [
        ",train,val,test\n0,1,3,4\n1,2,,\n2,99,,",
        ",train,val,test\n001,True,False,False\n002,True,False,False\n003,False,True,False\n004,False,False,True",
    ],
)
def test_clams_split_files(read, table, splits):
    rows = "\n".join(f"p{index},00{index},{'xy'[index % 2]}" for index in range(1, 6))
    files = [f"00{index}" for index in range(1, 6)]
    cohort = read(f"case_id,slide_id,label\n{rows}", files, splits=table(splits, "splits_0.csv"))
    assert [case.split for case in cohort.cases] == ["train", "train", "val", "test"]
    assert "no split" in reasons(cohort)["005"]


def test_split_and_fold_columns(read):
    def parts(heading, first, second, **options):
        cohort = read(f"slide,label,{heading}\na,x,{first}\nb,y,{second}", "ab", **options)
        return [(case.split, case.fold) for case in cohort.cases]

    assert parts("Set", "Training", "Validation") == [("train", None), ("val", None)]
    assert parts("fold", "train", "test") == [("train", None), ("test", None)]
    assert parts("fold", "0.0", "1.0") == [(None, "0"), (None, "1")]
    assert parts("split", "0", "1", fold_column="split") == [(None, "0"), (None, "1")]
    assert (
        parts("set", "A", "B") == parts("split", "train", "test", split_column="none") == [(None, None)] * 2
    )


def test_losing_slides_drops_empty_cases_and_classes(read):
    cohort = read("patient,slide,label\np,a,0\np,b,0\nq,c,2+\nr,d,3+", "abcd", HER2)
    rest = cohort.without([Skipped("a", "damaged"), Skipped("d", "no tissue")])
    assert bags(rest) == {"p": (("b",), "0"), "q": (("c",), "2+")}
    assert (rest.task.classes, list(rest.sources), len(rest.skipped)) == (("0", "2+"), ["b", "c"], 2)


@pytest.fixture
def predict(folder, table):
    def run(content, files, pooling="patient"):
        task = HER2.keeping({"0", "3+"})
        return read_new_cohort(folder(files), content and table(content), TableOptions(), task, pooling)

    return run


def test_prediction_without_a_table(predict):
    second = TUMOUR.replace("DX1", "DX2")
    assert bags(predict(None, [TUMOUR, second, NORMAL, "x"])) == {
        "TCGA-AB-0001": ((TUMOUR, second), ""),
        NORMAL: ((NORMAL,), ""),
        "x": (("x",), ""),
    }
    assert len(predict(None, [TUMOUR, second], "slide").cases) == 2


def test_prediction_keeps_the_models_task_and_pooling(predict):
    rows = "p,a,0,train\np,b,3+,test\nq,c,2+,\nr,d,what,\ns,e,3,\ns,f,,\n,g,3,"
    cohort = predict(f"patient,slide,label,split\n{rows}", "abcdefgh")
    assert {name: label for name, (_, label) in bags(cohort).items() if label} == {"s": "3+", "g": "3+"}
    assert (bags(cohort)["p"][0], bags(cohort)["s"][0], len(cohort.sources)) == (("a", "b"), ("e", "f"), 8)
    assert all(text in " ".join(cohort.notes) for text in ("c (2+), d (what)", "p (0 and 3+)", "h (not in"))
    assert cohort.without([Skipped("a", "damaged")]).task.classes == ("0", "3+")


def test_prediction_with_a_table_that_has_no_labels(predict):
    cohort = predict("patient,slide,mpp\np,a,0.5\np,b,", "ab")
    assert bags(cohort) == {"p": (("a", "b"), "")}
    assert cohort.sources["a"].mpp == 0.5


def test_a_case_column_beside_clams_patient_or_alone(read):
    cohort = read("case_id,case,slide_id,label\np,l,a,x\np,r,b,y", "ab")
    assert [(case.name, case.patient) for case in cohort.cases] == [("l", "p"), ("r", "p")]
    cohort = read("case,label\na,x\nb,y\n2-Jan,x", ["a_1", "a_2", "b"])
    assert bags(cohort) == {"a": (("a_1", "a_2"), "x"), "b": (("b",), "y")}
    assert "a date" in reasons(cohort)["2-Jan"]


def test_a_hospital_typed_in_several_ways_is_one_site(read):
    cohort = read("slide,label,site\na,x,St. Mary\nb,y,st mary\nc,y,St-Mary\nd,x,St Mary 2", "abcd")
    assert [case.site for case in cohort.cases] == ["St-Mary"] * 3 + ["St Mary 2"]


def test_a_model_is_validated_on_the_column_that_it_learnt(folder, table):
    def labels(content):
        task = Task("TP53 status", ("0", "1"))
        cohort = read_new_cohort(folder("ab"), table(content), TableOptions(), task, "patient")
        return [case.label for case in cohort.cases]

    assert labels("slide,sex,tp53_status\na,0,1\nb,1,0") == [("1",), ("0",)]
    with pytest.raises(HistomarkError, match="'label', 'TP53 status', which differ"):
        labels("slide,label,TP53 status\na,0,1\nb,1,0")


def test_an_id_that_may_only_number_the_rows_is_doubted(read):
    def notes(heading, **options):
        return " ".join(read(f"{heading},slide,label\n1,a,x\n2,b,y", "ab", **options).notes)

    assert "each ID counts as its own patient" in notes("ID")
    assert "own patient" not in notes("ID", patient_column="ID") + notes("case_id") + notes("Proband")


def test_labels_that_will_give_no_macro_auc_are_said_to_before_any_work(read):
    assert "no macro AUC" in str(read("slide,label\na,WT\nb,MUT", "ab", EGFR).notes)
    assert "no macro AUC" not in str(read("slide,label\na,WT\nb,MUT\nc,L858R", "abc", EGFR).notes)


def test_a_cell_that_lists_several_slides_says_so(read):
    cohort = read("patient,slide,label\np,a.svs; b.svs,x\nq,c,x\nr,d,y", "abcd")
    assert "a row of its own" in reasons(cohort)["a.svs; b.svs"]
