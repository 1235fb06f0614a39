"""Views at adapter depth: cached features of augmented tiles, under noise and dropout."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

NOISE, DROPOUT = 0.3, 0.1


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
        views = self.features[torch.from_numpy(index), torch.from_numpy(which[:, :count].T)].float()
        # One uniform draw a number serves both: its lowest values drop the number, the others shift it.
        draw = torch.from_numpy(rng.random(views.shape, dtype=np.float32))
        kept = draw >= DROPOUT
        shift = draw.sub_((1 + DROPOUT) / 2).mul_(NOISE * 12**0.5 / (1 - DROPOUT))
        return tuple(torch.where(kept, views.addcmul_(shift, self.deviation), self.mean).to(device))
