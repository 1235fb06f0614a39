import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from report.studies import make_cases, make_results, make_study, page_text, with_slides

from histomark.errors import HistomarkError
from histomark.report.comparison import write_comparison
from histomark.report.results import Cell, Comparison, Recipe


def reordered(results, rows):
    old = results.predictions
    cases, folds = (tuple(values[row] for row in rows) for values in (old.cases, old.folds))
    new = replace(
        old, cases=cases, folds=folds, probabilities=old.probabilities[rows], label_sets=old.label_sets[rows]
    )
    return replace(results, predictions=new)


def test_cells_are_paired_by_case_and_attention_is_scored_against_regions(tmp_path):
    weak = with_slides(make_study(0, 30, recipe=Recipe(None, "frozen", "clam")), tmp_path / "weak", 4)
    strong = with_slides(make_study(4, 30, recipe=Recipe(None, "plcc", "clam")), tmp_path / "strong", 0)
    regions = tmp_path / "regions"
    regions.mkdir()
    two_columns = {"type": "Polygon", "coordinates": [[[0, 0], [128, 0], [128, 256], [0, 256], [0, 0]]]}
    (regions / "S4.geojson").write_text(json.dumps({"type": "Feature", "geometry": two_columns}))
    (regions / "S5.geojson").write_text("{")
    queues = np.random.default_rng(0).normal(size=(3, 6, 8))
    cells = [
        Cell(weak, tmp_path / "weak"),
        Cell(
            reordered(strong, np.arange(30)[::-1]),
            tmp_path / "strong",
            queues,
        ),
    ]
    write_comparison(tmp_path, Comparison(cells, regions=regions))

    table = pd.read_csv(tmp_path / "comparison.csv")
    assert list(table.columns[:6]) == ["encoder", "method", "head", "accuracy", "macro_auc", "macro_f1"]
    assert table["macro_auc"][1] > 0.95
    assert table["macro_auc_diff"].tolist() == pytest.approx(
        (table["macro_auc"] - table["macro_auc"][0]).tolist()
    )
    assert table["top_tiles_in_regions"].tolist() == [0, 1]
    assert table["all_tiles_in_regions"].tolist() == [0.4, 0.4]
    assert {path.stem for path in (tmp_path / "figures").iterdir()} == {"differences", "roc", "queues"}
    text = page_text(tmp_path)
    assert all(words in text for words in ("Clearly ahead of it: plcc", "S4, labelled mid", "S5.geojson"))


def test_cells_of_different_cases_are_refused(tmp_path):
    study = make_study(1, 30)
    cells = [Cell(study, tmp_path), Cell(reordered(study, np.arange(29)), tmp_path)]
    with pytest.raises(HistomarkError, match="cannot be paired"):
        write_comparison(tmp_path, Comparison(cells))


def test_labels_that_give_no_auc_do_not_condemn_the_models(tmp_path):
    study = make_study(1, 9)
    cases = tuple(replace(case, label=("low", "mid")) for case in study.cohort.cases)
    study = replace(study, predictions=replace(study.predictions, cases=cases))
    write_comparison(tmp_path, Comparison([Cell(study, tmp_path)] * 2))
    assert "cannot rank the models" in page_text(tmp_path)


def test_a_perfect_score_on_a_handful_is_called_too_few_to_judge(tmp_path):
    study = make_results(make_cases([0, 1]), 5 * np.eye(3)[:2], by=None)
    write_comparison(tmp_path, Comparison([Cell(study, tmp_path)] * 2))
    assert "too few to rule a signal out" in page_text(tmp_path)
