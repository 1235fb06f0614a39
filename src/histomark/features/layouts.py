"""Open a feature file of histomark, CLAM, TRIDENT or STAMP, or a bare array, from its header alone."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from histomark.errors import HistomarkError, listing
from histomark.features.arrays import StoredArray, h5_array, npy_array, npz_arrays, open_h5
from histomark.features.provenance import Provenance
from histomark.features.pt_files import pt_arrays
from histomark.features.store import RECORD, FeatureFile
from histomark.features.table import find_recipe
from histomark.inventory import Source
from histomark.storage import check_version

H5_SUFFIXES = (".h5", ".hdf5")
SUFFIXES = (*H5_SUFFIXES, ".pt", ".pth", ".npz", ".npy")  # of two files for one slide, the first is used
MAX_TILES, MAX_DIM, MAX_VALUES = 5_000_000, 65_536, 4_000_000_000

_FEATURE_NAMES = ("features", "feats", "patch_embeddings", "embeddings", "arr_0")
_AGAIN = "Extract this slide's features again"


@dataclass(frozen=True)
class _Contents:
    arrays: Mapping[str, StoredArray] = field(default_factory=dict)
    attributes: Mapping[str, Any] = field(default_factory=dict)  # of the file and its arrays together


def open_features(source: Source) -> FeatureFile:
    path = source.path
    try:
        contents = _contents(path)
        vectors = _vectors(contents)
        if RECORD in contents.attributes:
            return _ours(source.name, contents, vectors)
        return _theirs(source.name, contents, vectors).with_slide_mpp(source.mpp)
    except HistomarkError as error:
        raise HistomarkError(f"{path.name} cannot be used: {str(error).rstrip('.')}.") from error
    except Exception as error:  # each of the parsers has its own ways of failing on a damaged file
        raise HistomarkError(f"{path.name} is damaged or cannot be read ({error}). {_AGAIN}.") from error


def _contents(path: Path) -> _Contents:
    suffix = path.suffix.lower()
    if not path.stat().st_size:
        raise HistomarkError(f"it is empty. {_AGAIN}")
    if suffix == ".npy":
        return _Contents({"features": npy_array(path)})
    if suffix not in H5_SUFFIXES:
        return _Contents(npz_arrays(path) if suffix == ".npz" else pt_arrays(path))
    arrays = {}
    attributes: dict[str, Any] = {}
    with open_h5(path) as file:
        for name, item in file.items():
            if isinstance(item, h5py.Dataset):
                arrays[name] = h5_array(path, item)
                attributes |= dict(item.attrs) if RECORD not in file.attrs else {}
        attributes |= dict(file.attrs)
    return _Contents(arrays, {k: v.decode() if isinstance(v, bytes) else v for k, v in attributes.items()})


def _vectors(contents: _Contents) -> StoredArray:
    found = [contents.arrays[name].as_table() for name in _FEATURE_NAMES if name in contents.arrays]
    if not found:
        held = listing(contents.arrays) or "no array"
        raise HistomarkError(f"it holds {held}, and no `features`. Give the folder of tile features")
    shape = found[0].shape
    if 0 in shape:
        raise HistomarkError("it has no tiles. Check that the slide holds tissue")
    if len(shape) == 1 or contents.attributes.get("feat_type", "tile") != "tile":
        raise HistomarkError("it describes a whole slide, not its tiles. Give the folder of tile features")
    if len(shape) != 2 or found[0].dtype.kind != "f":
        raise HistomarkError(f"it holds {found[0].dtype} {shape}, not floats (tiles, width). {_AGAIN}")
    if shape[0] > MAX_TILES or shape[1] > MAX_DIM or shape[0] * shape[1] > MAX_VALUES:
        raise HistomarkError(
            f"its shape {shape} is past the limits of {MAX_TILES:,} tiles, a width of {MAX_DIM:,} and "
            f"{MAX_VALUES:,} values. Use larger tiles"
        )
    return found[0]


def _ours(name: str, contents: _Contents, vectors: StoredArray) -> FeatureFile:
    record = json.loads(contents.attributes[RECORD])
    check_version(record["format_version"], vectors.path)
    scale = record["slide_mpp"] if record["layout"] == "stamp" else None
    corners = _corners(contents, vectors)
    return FeatureFile(
        name,
        replace(Provenance.from_dict(record["provenance"]), dim=vectors.shape[1]),
        vectors,
        corners,
        side=record["tile_size"] * (scale or 1),
        microns_per_unit=scale and 1.0,
        slide_mpp=record["slide_mpp"],
        early=contents.arrays.get("early"),
        slide_hash=record["slide_hash"],
        blurred_tiles=record["blurred_tiles"],
        damaged_tiles=record["damaged_tiles"],
        notes=tuple(record["notes"]),
        key=record["key"],
    )


def _theirs(name: str, contents: _Contents, vectors: StoredArray) -> FeatureFile:
    corners = _corners(contents, vectors)
    if "feats" in contents.arrays and corners and vectors.path.suffix.lower() in H5_SUFFIXES:
        return _stamp(name, contents.attributes, vectors, corners)
    attributes = dict(contents.attributes)
    for companion in _companions(vectors.path):
        if corners and "patch_size" in attributes:
            break
        if "coords" in companion.arrays and companion.arrays["coords"].shape == (vectors.shape[0], 2):
            corners = corners or companion.arrays["coords"]
            attributes = dict(companion.attributes) | attributes
    provenance, side = Provenance(vectors.shape[1]), None
    if attributes.keys() >= {"patch_size", "target_magnification"}:
        encoder = attributes.get("encoder") or _trident_encoder(vectors.path)
        # TRIDENT records a power, not a resolution: 20x stands for 0.5 um/px.
        mpp = 10 / float(attributes["target_magnification"])
        provenance = _provenance(vectors, "TRIDENT", encoder, attributes["patch_size"], mpp)
    elif "encoder" in attributes:
        provenance = replace(provenance, encoder=str(attributes["encoder"]))
    if "patch_size_level0" in attributes:
        side = float(attributes["patch_size_level0"])
    elif attributes.keys() >= {"patch_size", "patch_level"}:
        side = float(attributes["patch_size"]) * int(np.ravel(attributes.get("downsample", 1))[0])
    elif corners:
        side = _usual_step(corners.read())
    return FeatureFile(name, provenance, vectors, corners, side)


def _stamp(
    name: str, attributes: Mapping[str, Any], vectors: StoredArray, corners: StoredArray
) -> FeatureFile:
    microns, scale = attributes.get("tile_size_um", attributes.get("tile_size")), 1.0
    if microns is None and _usual_step(corners.read()) == 224:
        microns, scale = 256, 256 / 224  # the first STAMP wrote pixels of 256 um tiles shrunk to 224
    if microns is None:
        return FeatureFile(name, Provenance(vectors.shape[1]), vectors)  # coordinates of no known unit
    tile_px = attributes.get("tile_size_px", 224)
    provenance = _provenance(vectors, "STAMP", attributes.get("extractor"), tile_px, microns / tile_px)
    return FeatureFile(name, provenance, vectors, corners, float(microns) / scale, scale)


def _provenance(vectors: StoredArray, tool: str, encoder: str | None, tile_px: Any, mpp: float) -> Provenance:
    recipe = find_recipe(encoder) if encoder else None
    return Provenance(
        dim=vectors.shape[1],
        tool=tool,
        encoder=encoder,
        tile_px=int(tile_px),
        mpp=round(float(mpp), 4),
        pathology=recipe.pathology if recipe else None,
        tcga=recipe.tcga if recipe else None,
    )


def _corners(contents: _Contents, vectors: StoredArray) -> StoredArray | None:
    if "coords" not in contents.arrays:
        return None
    corners = contents.arrays["coords"].as_table()
    if corners.shape != (vectors.shape[0], 2) or corners.dtype.kind not in "iuf":
        raise HistomarkError(f"it has {vectors.shape[0]} tiles but coordinates {corners.shape}. {_AGAIN}")
    return corners


def _companions(path: Path) -> Iterator[_Contents]:
    """The files in which CLAM and TRIDENT keep what a feature file lacks."""
    above, stem = path.absolute().parent.parent, path.stem
    for place in (
        above / "h5_files" / f"{stem}.h5",
        above / "patches" / f"{stem}_patches.h5",
        above / "patches" / f"{stem}.h5",
        above.parent / "patches" / f"{stem}.h5",
    ):
        if place != path.absolute() and place.is_file():
            try:
                yield _contents(place)
            except (OSError, HistomarkError):
                continue  # the features are of use without it


def _trident_encoder(path: Path) -> str | None:
    folder = path.absolute().parent.name
    return folder.removeprefix("features_") if folder.startswith("features_") else None


def _usual_step(corners: np.ndarray) -> float | None:
    """The commonest distance to the next tile in a row or a column."""
    steps = []
    for points in (corners, corners[:, ::-1]):
        gaps = np.diff(points[np.lexsort(points.T)].astype(np.float64), axis=0)
        steps.append(np.rint(gaps[(gaps[:, 1] == 0) & (gaps[:, 0] > 0), 0]))
    values, counts = np.unique(np.concatenate(steps), return_counts=True)
    return float(values[counts.argmax()]) if len(values) else None
