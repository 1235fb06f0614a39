"""Find the slides in a folder, and say of every other file why it is not one."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from histomark.inventory import Inventory, Skipped, name_sources, walk
from histomark.slides.dicom import group_series, is_dicom, rest_of_series

SCANNER_ENDINGS = (".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".czi", ".vms", ".vmu", ".svslide", ".avs")
TIFF_ENDINGS = tuple(ome + tiff for ome in (".ome", "") for tiff in (".tiff", ".tif", ".btf", ".tf2", ".tf8"))
PICTURE_ENDINGS = (".png", ".jpg", ".jpeg")
DICOM_ENDINGS = (".dcm", ".dicom")
SLIDE_ENDINGS = (*SCANNER_ENDINGS, *TIFF_ENDINGS, ".qptiff", *PICTURE_ENDINGS, *DICOM_ENDINGS)

# Tables and regions are read elsewhere; the rest is what viewers and operating systems leave about.
UNREMARKABLE_ENDINGS = (".csv", ".tsv", ".xlsx", ".xls", ".ods", ".toml", ".geojson", ".xml", ".ndpa", ".ets")
UNREMARKABLE_NAMES = ("thumbs.db", "desktop.ini", "dicomdir")

CURES = {
    (".vsi", ".nd2", ".lif", ".oir", ".zvi", ".ims", ".ndpis", ".afi"): (
        "Convert it to OME-TIFF with bioformats2raw and raw2ometiff --rgb, or export it from QuPath."
    ),
    (".isyntax", ".i2syntax"): "Export it as TIFF from Philips' software, or convert it with isyntax2raw.",
    (".kfb", ".sdpc", ".tmap", ".mds", ".mdsx", ".zyp", ".tron", ".ibl"): (
        "Export it as SVS or TIFF with the scanner maker's converter."
    ),
    (".jp2", ".j2k", ".jpx", ".jxl", ".bmp", ".webp", ".gif", ".heic"): (
        "Convert it with: vips tiffsave IN OUT.tif --tile --pyramid"
    ),
    (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"): "Unpack it first.",
    (".part", ".partial", ".crdownload"): "Let its download finish.",
}
SIDE_IMAGE = re.compile(
    r"(?:(.*?)[-_. ]+)?(label|macro|thumb|thumbnail|overview|preview|mask)", re.IGNORECASE
)


def find_slides(root: Path) -> Inventory:
    """Every slide under `root`, or `root` itself if it is a file. Only DICOM headers are read."""
    files = walk(root)
    companions = _companions(files)
    found: list[tuple[str, Path]] = []
    dicom, skipped = [], []
    for path in files:
        name = path.name.lower()
        if path in companions or name in UNREMARKABLE_NAMES or name.endswith(UNREMARKABLE_ENDINGS):
            continue
        if name.endswith(DICOM_ENDINGS) or (not path.suffix[1:].isalpha() and is_dicom(path)):
            dicom.append(path)
        elif name.endswith(SLIDE_ENDINGS):
            found.append((slide_stem(path.name), path))
        else:
            skipped.append(Skipped(path.name, _why_unsupported(path)))
    series, strays = group_series(root, dicom)
    slides, extras = _without_extras(found + series)
    return Inventory("slides", name_sources(root, slides), (*skipped, *strays, *extras))


def slide_files(path: Path) -> list[Path]:
    """Every file that holds part of the slide at `path`, that file first."""
    if path.suffix.lower() == ".mrxs" and path.with_suffix("").is_dir():
        return [path, *walk(path.with_suffix(""))]
    if is_dicom(path):
        return [path, *rest_of_series(path)]
    return [path, *sorted(part for part in _companions([path]) if part.is_file())]


def slide_stem(file_name: str) -> str:
    """A file's name without its slide ending, if it has one."""
    ending = next((ending for ending in SLIDE_ENDINGS if file_name.lower().endswith(ending)), "")
    return file_name[: len(file_name) - len(ending)]


def _why_unsupported(path: Path) -> str:
    for endings, cure in CURES.items():
        if path.name.lower().endswith(endings):
            return f"{path.name} is in a format that cannot be read. {cure}"
    return f"{path.name} is not a slide. If it is a scan, export it as SVS or OME-TIFF."


def _companions(files: Sequence[Path]) -> set[Path]:
    """Files that are parts of a slide: an MRXS file's folder, and those that a VMS or VMU file lists."""
    folders = {path.with_suffix("") for path in files if path.suffix.lower() == ".mrxs"}
    companions = {path for path in files if path.parent in folders}
    for path in files:
        if path.suffix.lower() in (".vms", ".vmu") and path.is_file():
            with path.open(encoding="utf-8", errors="replace") as index:
                companions |= {
                    path.parent / line.partition("=")[2].strip() for line in index.readlines(2**20)
                }
    return companions


def _without_extras(found: Sequence[tuple[str, Path]]) -> tuple[list[tuple[str, Path]], list[Skipped]]:
    """Set aside pictures of slides, which may show a patient's name, and second links to one file."""
    stems = {stem.casefold() for stem, _ in found}
    scanned = {stem.casefold() for stem, path in found if path.name.lower().endswith(SCANNER_ENDINGS)}
    first_paths: dict[tuple[str, str], Path] = {}
    slides, extras = [], []
    for stem, path in found:
        side = SIDE_IMAGE.fullmatch(stem)
        if path.name.lower().endswith(PICTURE_ENDINGS):
            is_side_image = bool(side) or slide_stem(stem).casefold() in scanned
        else:
            is_side_image = side is not None and (side[1] or "").casefold() in stems
        first = first_paths.setdefault((stem, os.path.realpath(path)), path)  # resolve() fails on a loop
        if is_side_image:
            reason = (
                f"{path.name} is named like a slide's label, mask or preview. If it is a scan, rename it."
            )
            extras.append(Skipped(path.name, reason))
        elif first != path:
            extras.append(Skipped(path.name, f"{path} is the same file as {first}, which is used."))
        else:
            slides.append((stem, path))
    return slides, extras
