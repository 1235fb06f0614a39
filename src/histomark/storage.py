"""Atomic writes and format versions: a file is either whole or absent."""

import errno
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from histomark.errors import HistomarkError

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
PARTIAL_SUFFIX = ".partial"
_STRAY_BYTES = "backslashreplace"  # of paths that are not UTF-8; JSON reads them back as they were


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """A hidden place to write a file or a folder, renamed to `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        yield partial
        for file in partial.rglob("*") if partial.is_dir() else [partial]:
            if file.is_file():
                # Without this a power cut can leave an empty file under the final name.
                with file.open("r+b") as stream:
                    os.fsync(stream.fileno())
        if partial.is_dir():
            remove(path)
        partial.replace(path)
    finally:
        _delete(partial)


def remove(path: Path) -> None:
    """Delete a file or a folder, so that a kill midway leaves no part of it under its name."""
    if path.exists():
        _delete(path.replace(path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")))


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8", errors=_STRAY_BYTES)


def write_json(path: Path, content: Any) -> None:
    """Write strict JSON: a value that is not defined must be None, never NaN."""
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise HistomarkError(f"{path} is damaged ({error}). Restore it, or make it again.") from error


def write_csv(path: Path, table: "pd.DataFrame") -> None:
    """Write a table in which no cell is a formula to a spreadsheet."""
    with atomic_path(path) as partial:
        safe = table.map(_as_text).rename(columns=_as_text)
        safe.to_csv(partial, index=False, encoding="utf-8", errors=_STRAY_BYTES)


def _as_text(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def check_version(found: object, path: Path) -> None:
    if found != FORMAT_VERSION:
        raise HistomarkError(
            f"{path} has format version {found}, and this histomark reads version {FORMAT_VERSION}. "
            "Upgrade histomark."
        )


def fingerprint(content: Any) -> str:
    """A short key that changes whenever the JSON-like `content` does."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()[:16]
