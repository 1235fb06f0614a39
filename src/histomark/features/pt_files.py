"""Find the arrays in a .pt file without torch, and without running anything that the file names.

Such a file is a pickle of calls. Each call is answered here by an inert record, and the records that
describe a tensor or a NumPy array are then read as data.
"""

import pickle
import struct
import zipfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from histomark.errors import HistomarkError
from histomark.features.arrays import Rows, StoredArray

_BFLOAT = np.dtype("<u2")
_STORAGES = {
    f"{name}Storage": np.dtype(code)
    for name, code in {"Float": "<f4", "Half": "<f2", "Double": "<f8", "Long": "<i8", "Int": "<i4"}.items()
} | {"BFloat16Storage": _BFLOAT}
_KNOWN_CALLS = {
    *("_rebuild_tensor_v2", "_rebuild_parameter", "_reconstruct", "_frombuffer"),
    *("ndarray", "dtype", "scalar", "encode", "bytes", *_STORAGES),
}
_KNOWN_MODULES = ("torch", "numpy", "_codecs", "builtins", "__builtin__")


class _Call:
    name = ""
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Recorder(pickle.Unpickler):
    def __init__(self, stream: IO[bytes], storages: dict[str, np.dtype]) -> None:
        super().__init__(stream, encoding="latin1")
        self.storages = storages

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return dict
        if name not in _KNOWN_CALLS or module.partition(".")[0] not in _KNOWN_MODULES:
            raise HistomarkError(
                f"it holds a Python object ({module}.{name}), and code from a file is never run. "
                "Save the features alone, as a tensor"
            )
        return type(name, (_Call,), {"name": name})

    def persistent_load(self, reference: Any) -> str:
        _, kind, key, *_ = reference
        self.storages[key] = _STORAGES[kind.name]
        return key


def pt_arrays(path: Path) -> dict[str, StoredArray]:
    """The arrays of a saved dictionary by key; a lone tensor or array is called `features`."""
    calls, storages = _parse(path)
    arrays = {}
    for name, call in calls.items():
        if call.name == "_rebuild_tensor_v2":
            key, start, shape, strides = call.arguments[:4]
            dtype, offset = storages[key]
            arrays[name] = _tensor(path, dtype, offset + start * dtype.itemsize, shape, strides)
        elif call.name in ("_reconstruct", "_frombuffer"):
            shape, dtype, _, _ = _numpy_parts(call)
            load = partial(_read_numpy, path, name)
            arrays[name] = StoredArray(path, shape, dtype, path.stat().st_mtime_ns, load=load)
    return arrays


def _parse(path: Path) -> tuple[dict[str, _Call], dict[str, tuple[np.dtype, int]]]:
    """The top-level records, and the type and place in the file of each tensor's storage."""
    dtypes: dict[str, np.dtype] = {}
    with path.open("rb") as stream:
        is_zip = stream.read(2) == b"PK"
        stream.seek(0)
        content, offsets = _parse_zip(stream, dtypes) if is_zip else _parse_before_zip(stream, dtypes)
    calls = {}
    for name, call in content.items() if isinstance(content, Mapping) else [("features", content)]:
        if isinstance(call, _Call):
            calls[str(name)] = call.arguments[0] if call.name == "_rebuild_parameter" else call
    return calls, {key: (dtype, offsets[key]) for key, dtype in dtypes.items()}


def _parse_zip(stream: IO[bytes], dtypes: dict[str, np.dtype]) -> tuple[Any, dict[str, int]]:
    with zipfile.ZipFile(stream) as archive:
        members = {item.filename.partition("/")[2]: item for item in archive.infolist()}
        with archive.open(members["data.pkl"]) as pickled:
            content = _Recorder(pickled, dtypes).load()
    offsets = {}
    for key in dtypes:
        member = members[f"data/{key}"]
        if member.compress_type != zipfile.ZIP_STORED:
            raise ValueError("it was compressed after torch wrote it")
        stream.seek(member.header_offset + 26)  # the lengths of the two fields that precede the data
        offsets[key] = member.header_offset + 30 + sum(struct.unpack("<HH", stream.read(4)))
    return content, offsets


def _parse_before_zip(stream: IO[bytes], dtypes: dict[str, np.dtype]) -> tuple[Any, dict[str, int]]:
    """Before torch 1.6: three pickles of header, the content, the storages' keys, then each storage."""
    *_, content, keys = (_Recorder(stream, dtypes).load() for _ in range(5))
    offsets = {}
    for key in keys:
        (count,) = struct.unpack("<q", stream.read(8))
        offsets[key] = stream.tell()
        stream.seek(count * dtypes[key].itemsize, 1)
    return content, offsets


def _tensor(
    path: Path, dtype: np.dtype, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]
) -> StoredArray:
    span = 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    if all(shape) and offset + span * dtype.itemsize > path.stat().st_size:
        raise ValueError("it is cut short")
    load = partial(_read_tensor, path, dtype, offset, span, shape, strides)
    return StoredArray(
        path, shape, np.dtype("f4") if dtype == _BFLOAT else dtype, path.stat().st_mtime_ns, load=load
    )


def _read_tensor(
    path: Path,
    dtype: np.dtype,
    offset: int,
    span: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    rows: Rows,
) -> np.ndarray:
    storage = np.memmap(path, dtype, "r", offset, (span,))
    steps = [stride * dtype.itemsize for stride in strides]
    values = np.array(np.ndarray(shape, dtype, storage, strides=steps)[rows], order="C")
    # A bfloat16 is the upper half of a float32.
    return (values.astype(np.uint32) << 16).view(np.float32) if dtype == _BFLOAT else values


def _numpy_parts(call: _Call) -> tuple[tuple[int, ...], np.dtype, bool, Any]:
    """Shape, type, whether it is stored by column, and the bytes or the call that gives them."""
    if call.name == "_frombuffer":
        data, kind, shape, order = call.arguments
        by_column = order == "F"
    else:
        _, shape, kind, by_column, data = call.state
    return shape, np.dtype(kind.arguments[0]).newbyteorder(kind.state[1]), by_column, data


def _read_numpy(path: Path, name: str, rows: Rows) -> np.ndarray:
    shape, dtype, by_column, data = _numpy_parts(_parse(path)[0][name])
    raw = data.arguments[0].encode("latin1") if isinstance(data, _Call) else data
    return np.array(
        np.frombuffer(raw, dtype).reshape(shape, order="F" if by_column else "C")[rows], order="C"
    )
