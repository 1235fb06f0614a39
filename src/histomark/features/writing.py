"""Write feature files of any size in little memory, whole or not at all."""

import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from histomark.features.arrays import open_h5
from histomark.features.provenance import Provenance
from histomark.features.store import RECORD
from histomark.storage import FORMAT_VERSION, atomic_path

_BYTES_AT_ONCE = 1 << 23


@dataclass(frozen=True)
class Record:
    """What a feature file says of itself."""

    key: str  # of everything that went into it
    settings: str  # key of what a whole folder must share
    provenance: Provenance
    layout: str
    slide_path: str
    slide_hash: str
    slide_mpp: float
    slide_size: tuple[int, int]
    tile_size: int  # in level-0 pixels
    blurred_tiles: int
    damaged_tiles: int
    notes: list[str]
    precision: str
    format_version: int = FORMAT_VERSION


def read_record(path: Path) -> dict[str, Any] | None:
    """None if histomark did not write the file, or if it is damaged past telling."""
    try:
        with open_h5(path) as file:
            return json.loads(file.attrs[RECORD])
    except (OSError, KeyError, ValueError, RuntimeError):
        return None


class Spool:
    """Vectors that arrive in any order, kept in a nameless file that goes when its process does."""

    def __init__(self, stream: IO[bytes], rows: int, dim: int) -> None:
        self._stream, self.dim = stream, dim
        self.filled = np.zeros(rows, dtype=bool)

    def put(self, rows: np.ndarray, vectors: np.ndarray) -> None:
        for row, vector in zip(rows.tolist(), vectors.astype(np.float32, copy=False), strict=True):
            self._stream.seek(row * self.dim * 4)
            self._stream.write(vector.tobytes())
        self.filled[rows] = True

    def parts(self) -> Iterator[np.ndarray]:
        """The filled rows in order, some at a time."""
        self._stream.seek(0)
        step = max(1, _BYTES_AT_ONCE // (self.dim * 4))
        for start in range(0, len(self.filled), step):
            part = np.frombuffer(self._stream.read(step * self.dim * 4), np.float32).reshape(-1, self.dim)
            yield part[self.filled[start : start + len(part)]]


@contextmanager
def spool(folder: Path, rows: int, dim: int) -> Iterator[Spool]:
    with tempfile.TemporaryFile(dir=folder) as stream:
        yield Spool(stream, rows, dim)


def write_features(path: Path, vectors: Spool, coords: np.ndarray, record: Record) -> None:
    """`coords` (tiles, 2) are those of the spool's filled rows, in level-0 pixels."""
    provenance = record.provenance
    assert provenance.mpp and provenance.tile_px
    root: dict[str, Any] = {RECORD: json.dumps(asdict(record))}
    shape = (len(coords), provenance.dim)
    if record.layout == "stamp":
        root |= {"extractor": provenance.encoder, "unit": "um", "feat_type": "tile"}
        root |= {"tile_size_um": provenance.tile_px * provenance.mpp, "tile_size_px": provenance.tile_px}
        microns = (coords * record.slide_mpp).astype(np.float32)
        _write(path, "feats", vectors, shape, np.dtype("<f2"), {"coords": microns}, {"/": root})
        return
    name = path.stem.encode(errors="replace").decode()
    described = {key: value for key, value in provenance.to_dict().items() if value is not None}
    grid = {
        "name": name,
        "patch_size": provenance.tile_px,
        "patch_size_level0": record.tile_size,
        "level0_magnification": 10 / record.slide_mpp,
        "target_magnification": 10 / provenance.mpp,
        "overlap": 0,
        "level0_width": record.slide_size[0],
        "level0_height": record.slide_size[1],
    }
    attributes = {
        "/": root | described,
        "features": {"name": name, "encoder": provenance.encoder},
        "coords": grid,
    }
    _write(path, "features", vectors, shape, np.dtype("<f4"), {"coords": coords.astype(np.int64)}, attributes)


def write_views(path: Path, vectors: Spool, rows: np.ndarray, dim: int, key: str) -> None:
    """The spool holds every view of the first of `rows`, then every view of the next."""
    shape = (len(rows), int(vectors.filled.sum()) // len(rows), dim)
    root = {RECORD: json.dumps({"format_version": FORMAT_VERSION, "key": key})}
    _write(path, "features", vectors, shape, np.dtype("<f4"), {"rows": rows}, {"/": root})


def _write(
    path: Path,
    name: str,
    vectors: Spool,
    shape: tuple[int, ...],
    dtype: np.dtype,
    others: Mapping[str, np.ndarray],
    attributes: Mapping[str, Mapping[str, Any]],
) -> None:
    """The spool's first columns become `name`, of the given shape, and any others `early`.

    HDF5 lays the file out in memory and Python writes it, since HDF5 does not survive a full disk.
    """
    dim = shape[-1]
    spooled = [(name, 0, dim, dtype)]
    if vectors.dim > dim:
        spooled.append(("early", dim, vectors.dim, np.dtype("<f2")))
    sketch = _Sketch()
    with h5py.File(sketch, "w") as file:
        for other, values in others.items():
            file[other] = values
        plan = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        plan.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        plan.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
        offsets = [
            file.create_dataset(title, (*shape[:-1], stop - start), kind, dcpl=plan).id.get_offset()
            for title, start, stop, kind in spooled
        ]
        for owner, described in attributes.items():
            file[owner].attrs.update(described)
    with atomic_path(path) as partial, partial.open("wb") as stream:
        for position, data in sketch.writes:
            stream.seek(position)
            stream.write(data)
        for offset, (_, start, stop, kind) in zip(offsets, spooled, strict=True):
            stream.seek(offset)
            largest = np.finfo(kind).max
            for part in vectors.parts():
                stream.write(part[:, start:stop].clip(-largest, largest).astype(kind, copy=False).tobytes())
        stream.truncate(sketch.size)


class _Sketch:
    """A file that only remembers what was written where."""

    def __init__(self) -> None:
        self.writes: list[tuple[int, bytes]] = []
        self.position = self.size = 0

    def seek(self, position: int, whence: int = os.SEEK_SET) -> int:
        self.position = position + (self.size if whence == os.SEEK_END else 0)
        return self.position

    def tell(self) -> int:
        return self.position

    def read(self, count: int) -> bytes:
        return bytes(count)

    def write(self, data: bytes) -> None:
        self.writes.append((self.position, bytes(data)))
        self.position += len(data)
        self.size = max(self.size, self.position)

    def truncate(self, size: int) -> None:
        self.size = size

    def flush(self) -> None:
        pass
