import pytest

from histomark.cohort.options import TableOptions
from histomark.cohort.reading import read_cohort
from histomark.inventory import Inventory, name_sources


@pytest.fixture
def folder(tmp_path):
    """An inventory of the named files; .svs is added to a name that has no ending."""

    def make(names):
        root = tmp_path / "slides"
        paths = [root / (name if name.endswith((".svs", ".tif", ".h5")) else f"{name}.svs") for name in names]
        return Inventory("slides", name_sources(root, [(path.stem, path) for path in paths]))

    return make


@pytest.fixture
def table(tmp_path):
    def write(content, name="labels.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture
def read(folder, table):
    def run(content, names, task=None, **options):
        path = table(content) if isinstance(content, str | bytes) else content
        return read_cohort(folder(names), path, TableOptions(**options), task)

    return run
