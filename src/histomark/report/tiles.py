"""tiles/<slide>.parquet: where each tile lies and what the model made of it."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from histomark.errors import HistomarkError
from histomark.storage import FORMAT_VERSION, atomic_path, check_version
from histomark.task.task import Task

BOX = ["x", "y", "size"]
TOP_SHARE = 0.2
_VERSION_KEY = b"histomark_format_version"


def tiles_path(study: Path, slide: str) -> Path:
    return study / "tiles" / f"{slide}.parquet"


def write_tiles(
    path: Path,
    coords: np.ndarray | None,
    size: float | None,
    attention: np.ndarray,
    tile_probabilities: np.ndarray | None,
    task: Task,
) -> None:
    """One row a tile, from level-0 corners (N, 2), attention (N,) and probabilities (N, classes).

    What is not known is null, so that every file of a study has the same columns.
    """
    count = len(attention)
    unknown = pa.nulls(count, pa.int64())
    columns = dict.fromkeys(BOX, unknown)
    if coords is not None:
        columns["x"], columns["y"] = map(pa.array, np.rint(coords).astype(np.int64).T)
    if size is not None:
        columns["size"] = pa.array(np.full(count, round(size), np.int64))
    columns["attention"] = pa.array(np.asarray(attention, np.float32))
    names = [f"p_{name}" for name in task.classes]
    if tile_probabilities is None:
        columns["tissue"] = pa.nulls(count, pa.string())
        columns |= dict.fromkeys(names, pa.nulls(count, pa.float32()))
    else:
        columns["tissue"] = pa.array(task.classes).take(tile_probabilities.argmax(axis=1))
        columns |= zip(names, map(pa.array, np.asarray(tile_probabilities, np.float32).T), strict=True)
    table = pa.table(columns, metadata={_VERSION_KEY: str(FORMAT_VERSION)})
    with atomic_path(path) as partial:
        # Probabilities hardly repeat, so a dictionary of them only costs time.
        pq.write_table(table, partial, use_dictionary=[*BOX, "tissue"], write_statistics=False)


def read_tiles(path: Path) -> pd.DataFrame:
    try:
        with pq.ParquetFile(path) as file:
            table = file.read(use_threads=False)
        version = int(table.schema.metadata[_VERSION_KEY])
    except (OSError, pa.ArrowException, KeyError, TypeError) as error:
        raise HistomarkError(
            f"{path} is missing or is not a table of tiles that histomark wrote. Run the study again."
        ) from error
    check_version(version, path)
    return table.to_pandas(use_threads=False)


def has_places(tiles: pd.DataFrame) -> bool:
    """Whether the tiles can be drawn: features may come without coordinates or a tile size."""
    return len(tiles) > 0 and bool(tiles[BOX].notna().all(axis=None))


def require_places(tiles: pd.DataFrame, slide: str) -> None:
    if not has_places(tiles):
        raise HistomarkError(
            f"The features of {slide} do not say where their tiles lie, so it has no maps. "
            "Run the study on the slides or on .h5 features; STAMP's also need an mpp column in the table."
        )


def require_on_slide(tiles: pd.DataFrame, size: tuple[int, int], slide: str) -> None:
    """Refuse an image of that level-0 size if it cannot be the one that the tiles were cut from."""
    if tiles["x"].max() >= size[0] or tiles["y"].max() >= size[1]:
        raise HistomarkError(
            f"Tiles of {slide} lie outside its image, so that is not the scan they came from. "
            "Give the folder of the original scans with --slides."
        )


def has_tissue(tiles: pd.DataFrame) -> bool:
    return bool(tiles["tissue"].notna().any())


def tissue_indices(tiles: pd.DataFrame, task: Task) -> np.ndarray:
    """Each tile's class as its place in the task (N,), or -1 where there is none."""
    return pd.Index(task.classes).get_indexer(tiles["tissue"])


def attention_ranks(tiles: pd.DataFrame) -> np.ndarray:
    """Each tile's rank by attention within its slide (N,), between 0 and 1; ties share a rank.

    Raw weights span many orders of magnitude and shrink as the bag grows, so maps show ranks.
    """
    return (tiles["attention"].rank(na_option="top").to_numpy() - 0.5) / len(tiles)


def most_attended(tiles: pd.DataFrame, share: float = TOP_SHARE) -> pd.DataFrame:
    """That share of the tiles with the highest attention, highest first, and any that tie with them."""
    return tiles.nlargest(math.ceil(round(share * len(tiles), 6)), "attention", keep="all")
