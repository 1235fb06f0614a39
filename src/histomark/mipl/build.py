"""Write a rebuilt benchmark in the authors' layout, so that any MIPL program can read it."""

from collections.abc import Sequence
from pathlib import Path

from histomark.errors import HistomarkError, listing
from histomark.mipl.builders import build_bags, load_birdsong, load_fmnist, load_mnist
from histomark.mipl.files import write_bagset
from histomark.mipl.folder import visible_files
from histomark.mipl.splits import stratified_splits, write_splits

SOURCES = {"mnist": load_mnist, "fmnist": load_fmnist, "birdsong": load_birdsong}


def build_benchmark(
    name: str, source: Path | str, out: Path | str, false_labels: Sequence[int] = (1, 2, 3), seed: int = 0
) -> list[Path]:
    """From the folder of source instances, one .mat file for each count of false labels, and ten splits.

    Returns the .mat files. They hold the same bags and differ in their candidates.
    """
    out = Path(out)
    if name.lower() not in SOURCES:
        raise HistomarkError(f"There is no recipe called {name!r}. Choose one of: {', '.join(SOURCES)}.")
    if not false_labels or seed < 0:
        raise HistomarkError("Give at least one count of false labels, and a seed of 0 or more.")
    if held := visible_files(out):
        raise HistomarkError(f"{out} holds other files ({listing(held)}). Give a new folder.")
    instances = SOURCES[name.lower()](Path(source))
    bagsets = [build_bags(instances, count, seed) for count in dict.fromkeys(false_labels)]
    # The splits come first: a data file without them would be run on other splits.
    write_splits(out / "index", stratified_splits(bagsets[0].labels, seed=seed))
    paths = [out / f"{bagset.name}_rebuilt.mat" for bagset in bagsets]
    for path, bagset in zip(paths, bagsets, strict=True):
        write_bagset(path, bagset)
    return paths
