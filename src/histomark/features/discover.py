"""Find the feature files under a folder, and open them as one consistent set."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from histomark.errors import HistomarkError, listing
from histomark.features.layouts import H5_SUFFIXES, SUFFIXES, open_features
from histomark.features.provenance import Provenance
from histomark.features.store import FeatureFile
from histomark.inventory import Inventory, Skipped, Source, name_sources, walk
from histomark.progress import track

_TWIN_FOLDERS = ("h5_files", "pt_files")  # CLAM writes every slide into both
_VALUES_AT_ONCE = 1 << 24


@dataclass(frozen=True)
class FeatureSet:
    """Features of one provenance by slide name, and the slides that have none."""

    files: dict[str, FeatureFile]
    skipped: tuple[Skipped, ...]
    provenance: Provenance | None  # None if no file could be used


def find_features(root: Path) -> Inventory:
    """One source a slide, from a folder of features or a tool's whole output. No file is opened."""
    files = walk(root, our_features=True)
    locks = {path for path in files if path.suffix == ".lock"}
    by_slide: dict[tuple[Path, str], list[Path]] = defaultdict(list)
    skipped = []

    def skip(path: Path, reason: str) -> None:
        skipped.append(Skipped(path.name if path == root else path.relative_to(root).as_posix(), reason))

    for path in files:
        folder = path.parent
        if path.suffix.lower() not in SUFFIXES:
            continue
        if path.with_name(f"{path.name}.lock") in locks:
            skip(path, "unfinished: a .lock file lies beside it. Let TRIDENT finish, or run it again")
        elif folder != root and folder.name == "patches" and path.suffix.lower() in H5_SUFFIXES:
            skip(path, "holds tile coordinates, not features")
        elif folder != root and folder.name.startswith("slide_features_"):
            skip(path, "describes a whole slide, not its tiles")
        else:
            by_slide[folder.parent if folder.name in _TWIN_FOLDERS else folder, path.stem].append(path)
    found = []
    for (_, stem), paths in by_slide.items():
        best, *others = sorted(paths, key=lambda path: SUFFIXES.index(path.suffix.lower()))
        found.append((stem, best))
        for other in others:
            skip(other, f"a second file of the same slide: {best.name} is used")
    _refuse_several_runs([path for _, path in found], root)
    return Inventory("features", name_sources(root, found), tuple(skipped))


def _refuse_several_runs(paths: Sequence[Path], root: Path) -> None:
    """Two encoders' folders would double every slide, and hide the cause behind unmatched names."""
    twins: dict[str, list[Path]] = defaultdict(list)
    for path in paths:
        twins[path.stem].append(path)
    if same_name := next((group for group in twins.values() if len(group) > 1), None):
        load_features([Source(path.relative_to(root).as_posix(), path) for path in same_name], scan=False)


def load_features(sources: Collection[Source], scan: bool = True) -> FeatureSet:
    """Open every source. `scan` also reads each value, to leave out files that hold NaN or infinity."""
    files, skipped = {}, []
    for source in track(sources, "Checking features"):
        try:
            file = open_features(source)
            if scan:
                _scan(file)
            files[source.name] = file
        except HistomarkError as error:
            skipped.append(Skipped(source.name, str(error)))
    return FeatureSet(files, tuple(skipped), _common_provenance(files.values()))


def _scan(file: FeatureFile) -> None:
    step = max(1, _VALUES_AT_ONCE // file.dim)
    try:
        with np.errstate(over="ignore"):
            parts = (file.features(slice(start, start + step)) for start in range(0, file.tiles, step))
            is_finite = all(np.isfinite(part).all() for part in parts)
        is_finite = is_finite and (file.corners is None or bool(np.isfinite(file.corners.read()).all()))
    except Exception as error:  # a header can be whole and the data behind it not
        raise HistomarkError(f"{file.path.name} is damaged ({error}). Extract its features again.") from error
    if not is_finite:
        raise HistomarkError(f"{file.path.name} holds NaN or infinite values. Extract its features again.")


def _common_provenance(files: Collection[FeatureFile]) -> Provenance | None:
    groups: dict[str, list[FeatureFile]] = defaultdict(list)
    for file in files:
        groups[file.provenance.key].append(file)
    if len(groups) > 1:
        most, *others = sorted(groups.values(), key=len, reverse=True)
        kinds = (
            f"{group[0].provenance.describe()} in {listing((file.name for file in group), 2)}"
            for group in (most, *others[:3])
        )
        raise HistomarkError(
            f"The feature files come from different encoders or settings: {'; '.join(kinds)}. They differ in "
            f"{', '.join(most[0].provenance.differences(others[0][0].provenance))}. "
            "Give a folder that holds one kind only."
        )
    return next((file.provenance for file in files), None)
