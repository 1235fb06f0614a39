"""A rough forecast of what extraction takes, from the encoder table alone."""

import os
from dataclasses import dataclass

from histomark.features.table import encoder_table, find_recipe

# One core's rate is about what benchmarks/extraction.py finds with AVX2. A GPU's is a guess for a recent
# one in half precision; there the reading of tiles is often the limit.
_CORE_GFLOPS = 80
_GPU_GFLOPS = 60_000
_TILES_READ_A_CORE_SECOND = 600


@dataclass(frozen=True)
class Estimate:
    cpu_seconds: float  # on this machine's cores
    gpu_seconds: float  # with one GPU beside them
    bytes: int
    is_known: bool  # False if the encoder is not in the table, and ResNet-50 stood in for it


def estimate_extraction(
    encoder: str, tiles: int, tile_px: int | None = None, cores: int | None = None
) -> Estimate:
    """Good to a factor of two or three."""
    known = find_recipe(encoder)
    recipe = known or encoder_table()["resnet50"]
    assert recipe.gflops and recipe.dim
    cores = cores or available_cores()
    work = tiles * recipe.gflops * ((tile_px or recipe.tile_px) / 224) ** 2
    early_share = 3 if recipe.architecture.startswith("vit") else 0.5  # of the width, in float16
    reading = tiles / _TILES_READ_A_CORE_SECOND / cores
    return Estimate(
        cpu_seconds=work / _CORE_GFLOPS / cores + reading,
        gpu_seconds=max(work / _GPU_GFLOPS, reading),
        bytes=round(tiles * recipe.dim * (4 + 2 * early_share)),
        is_known=known is not None,
    )


def available_cores() -> int:
    """Those that this process may use, which under a job scheduler are fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
