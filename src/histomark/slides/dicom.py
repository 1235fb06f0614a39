"""DICOM keeps a slide as a series of files, one a level."""

import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from histomark.inventory import Skipped

WHOLE_SLIDE_CLASS = "1.2.840.10008.5.1.4.1.1.77.1.6"
TAGS = ["SOPClassUID", "SeriesInstanceUID", "ImageType", "TotalPixelMatrixColumns"]
END_OF_FRAMES = b"\xfe\xff\xdd\xe0\0\0\0\0"
MACHINE_MADE_NAME = re.compile(r"\d+(\.\d+){3,}|[0-9a-f-]{32,36}", re.IGNORECASE)


def is_dicom(path: Path) -> bool:
    try:
        with path.open("rb") as stream:
            return stream.read(132)[128:] == b"DICM"
    except OSError:
        return False


def is_cut_off(path: Path) -> bool:
    """Whether the file ends before its frames do."""
    import pydicom  # takes a tenth of a second, and most cohorts hold no DICOM

    size = path.stat().st_size
    with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
        header = pydicom.dcmread(stream, stop_before_pixels=True, specific_tags=TAGS)
        start = stream.tell()
        if not header.file_meta.TransferSyntaxUID.is_compressed:
            return size < start + 12 + int.from_bytes(stream.read(12)[8:], "little")
        stream.seek(max(start, size - 4096))
        return END_OF_FRAMES not in stream.read()


def group_series(root: Path, files: Sequence[Path]) -> tuple[list[tuple[str, Path]], list[Skipped]]:
    """The name and the finest level's file of each series, and the files that belong to no slide."""
    widths: dict[Path, dict[str, dict[Path, int]]] = defaultdict(lambda: defaultdict(dict))
    skipped = []
    for path in files:
        try:
            series, width = _read_header(path)
        except Exception as error:  # pydicom fails on a damaged file in any number of ways
            skipped.append(Skipped(path.name, f"{path.name} is not a readable DICOM slide ({error})."))
        else:
            widths[path.parent][series][path] = width
    found = []
    for folder, in_folder in widths.items():
        for members in in_folder.values():
            finest = max(members, key=members.__getitem__)
            if not members[finest]:
                reason = (
                    f"{finest.name} is a label or overview image without its slide. Copy the whole series."
                )
                skipped.append(Skipped(finest.name, reason))
                continue
            stem = finest.stem if finest.suffix.lower() in (".dcm", ".dicom") else finest.name
            names_a_part = len(members) > 1 or MACHINE_MADE_NAME.fullmatch(stem)
            has_own_folder = len(in_folder) == 1 and root.is_dir()
            found.append((folder.absolute().name if names_a_part and has_own_folder else stem, finest))
    return found, skipped


def rest_of_series(path: Path) -> list[Path]:
    """The other files in a DICOM file's folder that belong to its slide."""
    series = _series_by_file(path.parent, path.parent.stat().st_mtime_ns)
    return [file for file in series if file != path and series[file] == series.get(path)]


@lru_cache(maxsize=4)
def _series_by_file(folder: Path, changed: int) -> dict[Path, str]:
    """Cached until the folder changes, since a flat folder is asked once for each of its slides."""
    series = {}
    for file in filter(is_dicom, sorted(folder.iterdir())):
        with suppress(Exception):  # group_series reports these
            series[file] = _read_header(file)[0]
    return series


def _read_header(path: Path) -> tuple[str, int]:
    """A file's series and its width, which counts as 0 for a label, an overview or a thumbnail."""
    import pydicom

    with warnings.catch_warnings(action="ignore"):
        header = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=TAGS)
    if header.get("SOPClassUID") != WHOLE_SLIDE_CLASS:
        raise ValueError("it holds no whole slide image")
    is_level = "VOLUME" in header.ImageType
    return str(header.SeriesInstanceUID), int(header.TotalPixelMatrixColumns) if is_level else 0
