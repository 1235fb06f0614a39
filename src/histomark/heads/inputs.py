"""The fixed map from raw instances to what a head sees. It is fitted on training bags, without labels."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from histomark.errors import HistomarkError
from histomark.heads.images import SIDE, ImageDescriber
from histomark.heads.settings import Recipe

CLIP = 8.0


class Standardiser(nn.Module):
    """Zero mean and unit variance for each feature, (instances, dim) -> the same."""

    mean: Tensor
    scale: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.out_dim = dim
        self.register_buffer("mean", torch.zeros(dim))
        self.register_buffer("scale", torch.ones(dim))

    def fit(self, bags: Iterable[Tensor]) -> None:
        """One pass, one bag in memory at a time (Chan's update of the moments)."""
        count, mean, squares = 0, self.mean.double(), torch.zeros(self.out_dim, dtype=torch.float64)
        for bag in bags:
            values = bag.double()
            own_mean = values.mean(dim=0)
            shift, share = own_mean - mean, len(bag) / (count + len(bag))
            squares += (values - own_mean).square_().sum(dim=0) + shift.square() * count * share
            mean += shift * share
            count += len(bag)
        deviation = (squares / count).sqrt()
        self.mean.copy_(mean)
        # A feature that never varied in training says nothing, whatever it does later.
        self.scale.copy_(torch.where(deviation > 1e-7 * mean.abs() + 1e-30, 1 / deviation, 0))

    def forward(self, instances: Tensor) -> Tensor:
        # A feature that was almost silent in training must not drown the rest on a new slide.
        return (instances - self.mean).mul_(self.scale).clamp_(-CLIP, CLIP)


class PixelStandardiser(Standardiser):
    """One mean and one scale for all features, as a convolution needs."""

    def fit(self, bags: Iterable[Tensor]) -> None:
        super().fit(bag.reshape(-1, 1) for bag in bags)


def build_inputs(dim: int, recipe: Recipe) -> Standardiser | ImageDescriber:
    if recipe.regime != "images" and recipe.stem != "cnn":
        return Standardiser(dim)
    if dim != SIDE**2:
        raise HistomarkError(
            f"The images regime and the cnn stem take {SIDE} x {SIDE} images, but an instance has {dim} "
            "values. Use the vectors regime and another stem."
        )
    return PixelStandardiser(dim) if recipe.stem == "cnn" else ImageDescriber()
