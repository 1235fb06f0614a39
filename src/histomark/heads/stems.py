"""The learnt layers that every instance passes through before it is pooled."""

import torch
from torch import Tensor, nn

from histomark.heads.images import SIDE
from histomark.heads.settings import Recipe


class Noise(nn.Module):
    """Gaussian noise while training: it keeps a head from learning single instances by heart."""

    def __init__(self, deviation: float) -> None:
        super().__init__()
        self.deviation = deviation

    def forward(self, instances: Tensor) -> Tensor:
        if self.training and self.deviation:
            return instances.add(torch.randn_like(instances), alpha=self.deviation)
        return instances


def build_stem(dim: int, recipe: Recipe) -> nn.Sequential:
    """(instances, dim) -> (instances, recipe.width)."""
    layers: list[nn.Module] = [Noise(recipe.noise)]
    if recipe.stem == "cnn":
        layers += _convolutions()
        dim = 800
    for _ in range(2 if recipe.stem == "mlp" else 1):
        layers += [nn.Linear(dim, recipe.width), nn.ReLU(inplace=True), nn.Dropout(recipe.dropout)]
        dim = recipe.width
    return nn.Sequential(*layers)


def _convolutions() -> list[nn.Module]:
    """The two-layer network of the MIPL papers: flat 28 x 28 images -> 800 values."""
    layers: list[nn.Module] = [nn.Unflatten(1, (1, SIDE, SIDE))]
    for before, after in ((1, 20), (20, 50)):
        layers += [nn.Conv2d(before, after, 5), nn.MaxPool2d(2), nn.ReLU()]
    return [*layers, nn.Flatten()]
