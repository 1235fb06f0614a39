"""Serve bags to the trainer in bounded memory, however large the cohort."""

import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from histomark.heads.checks import checked_bag
from histomark.heads.layout import Layout

CACHE_BYTES = 768 * 2**20


def as_tensor(array: np.ndarray) -> Tensor:
    """Share the array's memory. It may be read-only, as a memory map is: nothing here writes to it."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return torch.from_numpy(np.ascontiguousarray(array))


def sample_rows(instances: Tensor, most: int, rng: np.random.Generator) -> Tensor:
    """At most `most` rows, in their order."""
    if len(instances) <= most:
        return instances
    return instances[torch.from_numpy(np.sort(rng.choice(len(instances), most, replace=False)))]


def read_samples(
    bags: Sequence[np.ndarray], names: Sequence[object], dim: int, most: int, rng: np.random.Generator
) -> Iterator[Tensor]:
    """Check every bag and yield a sample of each."""
    for number, name in enumerate(names):
        yield sample_rows(as_tensor(checked_bag(bags[number], name, dim)), most, rng)


class Feed:
    """Packs bags into batches. Bags stay in memory while they fit; the rest are read at each visit."""

    def __init__(
        self,
        bags: Sequence[np.ndarray],
        names: Sequence[object],
        dim: int,
        inputs: nn.Module,
        most: int,
        room: int = CACHE_BYTES,
    ) -> None:
        self.bags, self.names, self.dim, self.inputs, self.most, self.room = (
            bags,
            names,
            dim,
            inputs,
            most,
            room,
        )
        self.kept: dict[int, Tensor] = {}

    def batch(
        self, numbers: Sequence[int], rng: np.random.Generator, device: torch.device
    ) -> tuple[Tensor, Layout]:
        samples = [self.sample(number, self.most, rng) for number in numbers]
        return torch.cat(samples).to(device), Layout([len(sample) for sample in samples], device)

    def sample(self, number: int, most: int, rng: np.random.Generator) -> Tensor:
        if number not in self.kept:
            raw = as_tensor(checked_bag(self.bags[number], self.names[number], self.dim))
            if raw.nbytes > self.room:
                return self.inputs(sample_rows(raw, most, rng))
            self.kept[number] = self.inputs(raw)
            self.room -= self.kept[number].nbytes
        return sample_rows(self.kept[number], most, rng)
