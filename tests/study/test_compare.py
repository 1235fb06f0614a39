import pytest
from study.cohorts import QUICK, read_table

import histomark
from histomark.errors import HistomarkError
from histomark.study import fitting


def test_cells_share_folds_and_tile_learning_and_a_wider_grid_resumes(finished, tmp_path, monkeypatch):
    features, labels, _ = finished
    learnt, learn = [], fitting.TileLearner.learn
    monkeypatch.setattr(
        fitting.TileLearner, "learn", lambda self, *a: learnt.append(self.settings.method) or learn(self, *a)
    )
    options = QUICK | {"heads": "abmil,evidence", "head_epochs": 2, "tile_steps": 5}
    histomark.compare(features, labels, tmp_path, methods="plcc", **options)
    table = histomark.compare(features, labels, tmp_path, methods=["plcc", "frozen"], **options)

    assert learnt == ["plcc", "plcc", "frozen", "frozen"]
    assert table.method.tolist() == ["plcc", "plcc", "frozen", "frozen"]
    assert table["head"].tolist() == ["abmil", "evidence"] * 2
    with pytest.raises(HistomarkError, match="differs in the combinations"):
        histomark.compare(features, labels, tmp_path, methods="byol", **options)
    cells = [read_table(path) for path in sorted(tmp_path.glob("cells/*/predictions.csv"))]
    assert all(cell[["patient", "fold"]].equals(cells[0][["patient", "fold"]]) for cell in cells)
    assert table.accuracy[2] == pytest.approx((cells[0].label == cells[0].predicted).mean(), abs=1e-4)


def test_one_cell_is_no_comparison(finished, tmp_path):
    with pytest.raises(HistomarkError, match="nothing to compare"):
        histomark.compare(*finished[:2], tmp_path, methods="plcc", **QUICK)
