"""What an input folder holds, with every file accounted for."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from histomark.errors import HistomarkError

MAX_FILES = 2_000_000
FEATURE_CACHE = "histomark-features"
OUR_MARK = ".histomark"  # the hidden folder in every folder that histomark writes
_OUR_NAMES = ("tiles", "figures", "model", "cells", "masks", "report.html", "metrics.json", "study.json")


@dataclass(frozen=True)
class Source:
    """One slide, as an image or as a feature file."""

    name: str  # unique in its study, and safe as a file name
    path: Path
    mpp: float | None = None  # the scan's resolution as the table gives it, which overrides the file's


@dataclass(frozen=True)
class Skipped:
    """A file or a table row that takes no part, and why."""

    name: str
    reason: str


@dataclass(frozen=True)
class Inventory:
    kind: Literal["slides", "features"]
    sources: tuple[Source, ...]
    skipped: tuple[Skipped, ...] = ()


def walk(root: Path, our_features: bool = False) -> list[Path]:
    """Every file under `root` that is not hidden, through links, in a fixed order."""
    if not root.exists():
        raise HistomarkError(
            f"{root} does not exist. Give the folder that holds the slides or their features."
        )
    if root.is_file():
        return [root]
    files: list[Path] = []
    visited: set[Path] = set()
    for folder, subfolders, names in os.walk(root, onerror=_warn_unreadable, followlinks=True):
        real = Path(folder).resolve()
        if real in visited:
            subfolders.clear()
            continue
        visited.add(real)
        # People put outputs inside their input folder, and what we wrote there is no input.
        is_ours = OUR_MARK in subfolders and Path(folder) != root
        passed_over = (FEATURE_CACHE, *(_OUR_NAMES if is_ours else ()))
        subfolders[:], names = (
            sorted(name for name in listed if not name.startswith(".") and name not in passed_over)
            for listed in (subfolders, names)
        )
        files += [
            Path(folder, name) for name in names if our_features or not (is_ours and name.endswith(".h5"))
        ]
        if len(files) > MAX_FILES:
            raise HistomarkError(f"{root} holds over {MAX_FILES:,} files. Give the folder of one cohort.")
    return files


def _warn_unreadable(error: OSError) -> None:
    message = "The folder %s cannot be read (%s), so what it holds is left out."
    logging.getLogger("histomark").warning(message, error.filename, error.strerror)


def name_sources(root: Path, found: Sequence[tuple[str, Path]]) -> tuple[Source, ...]:
    """Sources from (stem, path) pairs. Files that share a stem are told apart by folder, then ending."""

    def with_folders(stem: str, path: Path) -> str:
        return "__".join([*path.relative_to(root).parent.parts, stem])

    def with_ending(stem: str, path: Path) -> str:
        return with_folders(path.name, path)

    def as_text(name: str) -> str:
        """A file system lets in bytes that are no text, as in names unpacked from an old zip file."""
        return os.fsencode(name).decode(errors="replace")

    names = [as_text(stem) for stem, _ in found]
    for longer in (with_folders, with_ending):
        counts = Counter(name.casefold() for name in names)
        names = [
            as_text(longer(*file)) if counts[name.casefold()] > 1 else name
            for name, file in zip(names, found, strict=True)
        ]
    return tuple(Source(name, path) for name, (_, path) in zip(names, found, strict=True))
