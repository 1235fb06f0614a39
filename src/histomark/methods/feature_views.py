"""Views at adapter depth: cached features of augmented tiles, moved further, under noise and dropout."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

NOISE, DROPOUT = 0.3, 0.1
# Another hospital differs by more than a few cached views do, and in ways that no augmentation imitates.
VIEW_STRETCH, TILE_STRETCH = 1.25, 0.15


class FeatureViews:
    def __init__(self, slides: Sequence[np.ndarray]) -> None:
        """Each slide gives (tile, view, dim). Imported features have just the one view."""
        self.features = torch.from_numpy(np.concatenate(slides))
        sample = self.features[:: max(1, len(self.features) // 10_000)].flatten(0, 1).float()
        self.mean, deviation = sample.mean(dim=0), sample.std(dim=0, correction=0)
        # A feature that is all but constant here must not be blown up on other slides.
        self.deviation = deviation.clamp(min=max(0.1 * float(deviation.median()), 1e-6))

    def __call__(
        self, index: np.ndarray, count: int, rng: np.random.Generator, device: torch.device
    ) -> tuple[Tensor, ...]:
        stored = self.features.shape[1]
        which = rng.permuted(np.tile(np.arange(max(stored, count)) % stored, (len(index), 1)), axis=1)
        views = self._at(index, which[:, :count].T).add_(self.displacements((count, len(index)), rng))
        # One uniform draw a number serves both: its lowest values drop the number, the others shift it.
        draw = torch.from_numpy(rng.random(views.shape, dtype=np.float32))
        kept = draw >= DROPOUT
        shift = draw.sub_((1 + DROPOUT) / 2).mul_(NOISE * 12**0.5 / (1 - DROPOUT))
        return tuple(torch.where(kept, views.addcmul_(shift, self.deviation), self.mean).to(device))

    def displacements(self, shape: tuple[int, ...], rng: np.random.Generator) -> Tensor:
        """(*shape, dim): part of the way between two random tiles, plus a random multiple of what
        augmentation did to the first."""
        tiles, stored, _ = self.features.shape
        first, second = rng.integers(tiles, size=(2, *shape))
        plain = self._at(first, 0)
        moves = (plain - self._at(second, 0)).mul_(TILE_STRETCH)
        if stored > 1:
            augmented = self._at(first, rng.integers(1, stored, shape))
            amounts = torch.from_numpy(rng.standard_normal((*shape, 1), dtype=np.float32))
            moves.addcmul_(augmented - plain, amounts, value=VIEW_STRETCH)
        return moves

    def _at(self, tiles: np.ndarray, views: np.ndarray | int) -> Tensor:
        return torch.from_numpy(self.features.numpy()[tiles, views]).float()
