import pytest
from study.cohorts import QUICK, feature_cohort

import histomark
from histomark.report import write


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A whole study under the default recipe: its features, its table and its output folder."""
    folder = tmp_path_factory.mktemp("finished")
    features, labels = feature_cohort(folder)
    histomark.run(features, labels, folder / "out", **QUICK | {"members": 2})
    return features, labels, folder / "out"


@pytest.fixture
def no_figures(monkeypatch):
    """Figures are most of the time of a tiny study, and have tests of their own."""
    monkeypatch.setattr(write, "write_page", lambda out, *_, **__: (out / "report.html").touch())
    monkeypatch.setattr(write, "study_figures", lambda *_: {})
