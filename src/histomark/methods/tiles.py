"""The tiles that a method learns from, and the batches drawn from them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from histomark.methods.base import Batch, Method
from histomark.methods.distributed import rank, world_size
from histomark.methods.settings import STEPS, TileSettings

# Given tile numbers and a count, that many independent views of those tiles.
ViewSource = Callable[[np.ndarray, int, np.random.Generator, torch.device], tuple[Tensor, ...]]


@dataclass(frozen=True)
class TileSet:
    """Tiles are numbered slide after slide."""

    labels: np.ndarray  # (slide, class) bool
    counts: np.ndarray  # (slide,): how many tiles each gave
    may_contain: np.ndarray  # (class, class) bool
    views: ViewSource
    neighbour_views: ViewSource | None = None

    def __len__(self) -> int:
        return len(self.slide)

    @cached_property
    def slide(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @cached_property
    def candidates(self) -> np.ndarray:
        """(slide, class): the union, over the classes in a slide's label, of what each may contain."""
        return self.labels @ self.may_contain

    @cached_property
    def shares(self) -> np.ndarray:
        """(slide, class): each slide's label spread evenly over its classes."""
        return self.labels / self.labels.sum(axis=1, keepdims=True)

    @cached_property
    def class_sizes(self) -> np.ndarray:
        return self.counts @ self.shares


class Batches:
    """Batch n depends on the seed and n alone, so a resumed training draws what an unbroken one would."""

    def __init__(
        self, tiles: TileSet, method: type[Method], settings: TileSettings, seed: int, device: torch.device
    ) -> None:
        self.tiles, self.method, self.seed, self.device = tiles, method, seed, device
        self.balanced = settings.balance_tiles
        self.size = max(2, settings.batch_size // world_size()) * world_size()
        epochs = settings.tile_epochs
        self.steps = epochs * max(1, len(tiles) // self.size) if epochs else settings.tile_steps or STEPS

        per_tile = tiles.shares @ (1 / tiles.class_sizes.clip(min=1)) if self.balanced else 1
        weights = per_tile * tiles.counts / np.sum(per_tile * tiles.counts)
        self.label_shares = weights @ tiles.shares
        self._by_label = np.lexsort(tiles.labels[tiles.slide].T)
        self._cumulative = np.cumsum((weights / tiles.counts.clip(min=1))[tiles.slide][self._by_label])
        self._first_tiles = np.cumsum(tiles.counts) - tiles.counts
        self._shuffled = (-1, self._by_label)

    def index(self, step: int) -> np.ndarray:
        """The numbers of the tiles of a step, over all processes."""
        rng = np.random.default_rng([self.seed, step])
        together = min(self.method.tiles_together, self.size // 2)
        if together == 1:
            return self._spread(self.size, rng) if self.balanced else self._next_in_epoch(step)
        slides = self.tiles.slide[self._spread(-(-self.size // together), rng)].repeat(together)[: self.size]
        return self._first_tiles[slides] + rng.integers(self.tiles.counts[slides])

    def _spread(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """One draw from each of `count` equal parts of the weight, which keeps class shares near exact."""
        points = (rng.permutation(count) + rng.random(count)) / count * self._cumulative[-1]
        return self._by_label[np.searchsorted(self._cumulative, points)]

    def _next_in_epoch(self, step: int) -> np.ndarray:
        epoch, place = divmod(step, max(1, len(self.tiles) // self.size))
        known, order = self._shuffled
        if known != epoch:
            order = np.random.default_rng([self.seed, epoch, 1, 1]).permutation(len(self.tiles))
            self._shuffled = (epoch, order)
        return order.take(np.arange(place * self.size, (place + 1) * self.size), mode="wrap")

    def __getitem__(self, step: int) -> Batch:
        tiles, device = self.tiles, self.device
        index = np.split(self.index(step), world_size())[rank()]
        slide = tiles.slide[index]
        rng = np.random.default_rng([self.seed, step, 2, rank() + 1])
        return Batch(
            views=tiles.views(index, self.method.view_count, rng, device),
            neighbour=tiles.neighbour_views(index, 1, rng, device)[0] if tiles.neighbour_views else None,
            index=torch.as_tensor(index, device=device),
            slide=torch.as_tensor(slide, device=device),
            label_set=torch.as_tensor(tiles.labels[slide], device=device),
            candidates=torch.as_tensor(tiles.candidates[slide], device=device),
            progress=step / self.steps,
        )
