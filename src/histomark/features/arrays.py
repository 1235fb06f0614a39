"""Arrays inside .h5, .pt, .npy and .npz files, whose shape is known before any of their rows is read."""

import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO

import h5py
import numpy as np
from numpy.lib import format as npy

from histomark.errors import HistomarkError

Rows = np.ndarray | slice
ALL = slice(None)


@dataclass(frozen=True)
class StoredArray:
    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    modified: int  # the file's time when it was opened, in nanoseconds
    offset: int | None = None  # where it starts, if it lies in the file row after row
    load: Callable[[Rows], np.ndarray] | None = None  # how to get at it otherwise

    def read(self, rows: Rows = ALL) -> np.ndarray:
        if not self.path.exists() or self.path.stat().st_mtime_ns != self.modified:
            raise HistomarkError(f"{self.path} was changed while in use. Run the command again.")
        if self.load is not None:
            return self.load(rows)
        assert self.offset is not None
        return np.array(np.memmap(self.path, self.dtype, "r", self.offset, self.shape)[rows])

    def as_table(self) -> "StoredArray":
        """Without the leading axis of a batch of one."""
        if len(self.shape) != 3 or self.shape[0] != 1:
            return self
        return replace(self, shape=self.shape[1:], load=self.load and partial(_first, self.load))


def _first(load: Callable[[Rows], np.ndarray], rows: Rows) -> np.ndarray:
    return load(ALL)[0][rows]


def open_h5(path: Path) -> h5py.File:
    # Finished files never change, and HDF5's own locks fail on many network drives.
    return h5py.File(path, "r", locking=False)


def h5_array(path: Path, dataset: h5py.Dataset) -> StoredArray:
    offset = dataset.id.get_offset() if dataset.file.filename == str(path) else None
    load = partial(_read_chunked, path, dataset.name) if offset is None else None
    return StoredArray(path, dataset.shape, dataset.dtype, path.stat().st_mtime_ns, offset, load)


def _read_chunked(path: Path, name: str, rows: Rows) -> np.ndarray:
    with open_h5(path) as file:
        dataset = file[name]
        if isinstance(rows, slice):
            return dataset[rows]
        if len(rows) > len(dataset) // 4:  # HDF5 picks out many rows more slowly than it reads them all
            return dataset[:][rows]
        unique, order = np.unique(rows, return_inverse=True)
        return dataset[unique][order]


def npy_array(path: Path) -> StoredArray:
    with path.open("rb") as stream:
        shape, by_column, dtype = _npy_header(stream)
        load = partial(_read_npy, path) if by_column else None
        return StoredArray(path, shape, dtype, path.stat().st_mtime_ns, stream.tell(), load)


def npz_arrays(path: Path) -> dict[str, StoredArray]:
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            with archive.open(member) as stream:
                shape, _, dtype = _npy_header(stream)
            name = member.removesuffix(".npy")
            arrays[name] = StoredArray(
                path, shape, dtype, path.stat().st_mtime_ns, load=partial(_read_npz, path, name)
            )
    return arrays


def _npy_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    is_first_version = npy.read_magic(stream) == (1, 0)
    return npy.read_array_header_1_0(stream) if is_first_version else npy.read_array_header_2_0(stream)


def _read_npy(path: Path, rows: Rows) -> np.ndarray:
    return np.array(np.load(path, mmap_mode="r")[rows])


def _read_npz(path: Path, name: str, rows: Rows) -> np.ndarray:
    with np.load(path) as archive:
        return archive[name][rows]
