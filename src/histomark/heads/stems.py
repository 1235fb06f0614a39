"""The learnt layers that every instance passes through before it is pooled."""

from torch import nn

from histomark.heads.settings import Recipe

IMAGE_SIDE = 28


def build_stem(dim: int, recipe: Recipe) -> nn.Sequential:
    """(instances, dim) -> (instances, recipe.width)."""
    layers: list[nn.Module] = [nn.Dropout(recipe.input_dropout)]
    if recipe.stem == "cnn":
        layers += _convolutions()
        dim = 800
    for _ in range(2 if recipe.stem == "mlp" else 1):
        layers += [nn.Linear(dim, recipe.width), nn.ReLU(inplace=True), nn.Dropout(recipe.dropout)]
        dim = recipe.width
    return nn.Sequential(*layers)


def _convolutions() -> list[nn.Module]:
    """The two-layer network of the MIPL papers: flat 28 x 28 images -> 800 values."""
    layers: list[nn.Module] = [nn.Unflatten(1, (1, IMAGE_SIDE, IMAGE_SIDE))]
    for before, after in ((1, 20), (20, 50)):
        layers += [nn.Conv2d(before, after, 5), nn.MaxPool2d(2), nn.ReLU()]
    return [*layers, nn.Flatten()]
