"""The variables of a MATLAB file, whichever version saved it."""

import zlib
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy import io, sparse

from histomark.errors import HistomarkError, listing
from histomark.storage import atomic_path

MAX_BYTES = 16 * 2**30
_DAMAGE = (OSError, ValueError, TypeError, LookupError, RuntimeError, zlib.error, io.matlab.MatReadError)


def read_mat(path: Path) -> dict[str, Any]:
    """Arrays by name; a cell array holds objects. The fields of a struct stand beside the other variables."""
    if not path.is_file():
        raise HistomarkError(f"{path} is not a file. Give a MATLAB .mat file.")
    if path.stat().st_size > MAX_BYTES:
        raise HistomarkError(
            f"{path} is over {MAX_BYTES // 2**30} GB, the most that is read. Save fewer bags."
        )
    try:
        return _read_hdf5(path) if h5py.is_hdf5(path) else _read_classic(path)
    except _DAMAGE as error:
        raise HistomarkError(
            f"{path} cannot be read as a MATLAB file ({error}). Copy it again, or save it with -v7 or -v7.3."
        ) from error


def write_mat(path: Path, variables: dict[str, np.ndarray]) -> None:
    with atomic_path(path) as partial, partial.open("wb") as stream:
        io.savemat(stream, variables, do_compression=True)


def variable(variables: dict[str, Any], name: str, path: Path) -> Any:
    if name not in variables:
        raise HistomarkError(
            f"{path} has no variable called {name}; it has {listing(variables) or 'none'}. "
            f"Check that it is the right file, or save the variable as {name}."
        )
    return variables[name]


def dense(value: Any, what: str) -> np.ndarray:
    if not sparse.issparse(value):
        return np.asarray(value)
    if 8 * value.shape[0] * value.shape[1] > MAX_BYTES:
        raise HistomarkError(f"{what} is too large to use once its zeros are filled in. Use fewer features.")
    return value.toarray()


def counting_numbers(value: Any, what: str) -> np.ndarray:
    """A row or column of MATLAB's numbers, which count from 1, as int64 (n,). `what` opens a message."""
    array = dense(value, what)
    if array.dtype.kind not in "buif" or (np.squeeze(array).ndim > 1 and array.size):
        raise HistomarkError(f"{what}: this is not a row or a column of numbers. Save it as one.")
    numbers = array.ravel().astype(np.float64)
    wrong = ~((numbers >= 1) & (numbers < 2**31) & (numbers == np.floor(numbers)))
    if wrong.any():
        raise HistomarkError(
            f"{what}: found {numbers[wrong][0]:g}, but whole numbers from 1 are needed, as in MATLAB. "
            "If yours count from 0, add 1 to all of them."
        )
    return numbers.astype(np.int64)


def _read_classic(path: Path) -> dict[str, Any]:
    with path.open("rb") as stream:
        variables = {name: value for name, value in io.loadmat(stream).items() if not name.startswith("__")}
    structs = [value.flat[0] for value in variables.values() if value.dtype.names and value.size == 1]
    return {name: struct[name] for struct in structs for name in struct.dtype.names} | variables


def _read_hdf5(path: Path) -> dict[str, Any]:
    with h5py.File(path) as file:
        nodes = {name: node for name, node in file.items() if not name.startswith("#")}
        fields = {name: field for node in nodes.values() if _is_struct(node) for name, field in node.items()}
        return {name: _from_hdf5(node) for name, node in (fields | nodes).items()}


def _is_struct(node: Any) -> bool:
    return isinstance(node, h5py.Group) and "MATLAB_sparse" not in node.attrs


def _from_hdf5(node: Any) -> Any:
    """Version 7.3 stores arrays with their axes reversed, and a cell as references to its contents."""
    if _is_struct(node) or node.attrs.get("MATLAB_class") == b"char":
        return np.array("not numbers")
    if isinstance(node, h5py.Group):
        starts = node["jc"][()].astype(np.int64)
        stored = (
            (node["data"][()], node["ir"][()].astype(np.int64), starts)
            if "data" in node
            else ([], [], starts)
        )
        matrix = sparse.csc_array(stored, shape=(int(node.attrs["MATLAB_sparse"]), len(starts) - 1))
        matrix.check_format()
        return matrix
    if node.attrs.get("MATLAB_empty"):
        return np.empty((0, 0))
    if node.nbytes > MAX_BYTES:
        raise ValueError(f"{node.name} is over {MAX_BYTES // 2**30} GB")
    array = np.asarray(node[()]).T
    if h5py.check_ref_dtype(node.dtype) is None:
        return array
    cells = np.empty(array.shape, dtype=object)
    for place, reference in np.ndenumerate(array):
        cells[place] = _from_hdf5(node.file[reference])
    return cells
