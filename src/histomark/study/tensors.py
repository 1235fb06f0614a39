"""A part of a model on disk: NAME.json describes it and NAME.safetensors holds its numbers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from histomark.errors import HistomarkError
from histomark.storage import FORMAT_VERSION, check_version, read_json, write_json


def write_part(stem: Path, described: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
    """Into a folder that is itself being written atomically."""
    write_json(stem.with_suffix(".json"), {"format_version": FORMAT_VERSION, **described})
    dense = {name: tensor.contiguous() for name, tensor in tensors.items()}
    stem.with_suffix(".safetensors").write_bytes(save(dense))


def read_part(stem: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    try:
        described = read_json(stem.with_suffix(".json"))
        check_version(described.pop("format_version", None), stem.with_suffix(".json"))
        return described, load(stem.with_suffix(".safetensors").read_bytes())
    except (FileNotFoundError, SafetensorError) as error:
        raise HistomarkError(
            f"{stem.parent} is incomplete or damaged ({error}). Copy it again, whole."
        ) from error
