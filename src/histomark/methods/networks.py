"""The small networks that the methods share."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional

ADAPTER_WIDTH = 256


class Standardise(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, mean: Tensor, deviation: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", mean)
        self.register_buffer("deviation", deviation)

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.deviation


def adapter(mean: Tensor, deviation: Tensor) -> nn.Sequential:
    """One layer on a frozen encoder's standardised features."""
    return nn.Sequential(Standardise(mean, deviation), *hidden_layer(len(mean), ADAPTER_WIDTH))


def hidden_layer(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU()]


def projector(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    """The two layers that BYOL and PLCC use both as projector and as predictor."""
    return nn.Sequential(*hidden_layer(inputs, hidden), nn.Linear(hidden, outputs))


def plain_projector(inputs: int, outputs: int) -> nn.Sequential:
    """MoCo v2's and PiCO's, without batch normalisation."""
    return nn.Sequential(nn.Linear(inputs, inputs), nn.ReLU(), nn.Linear(inputs, outputs))


def unit(vectors: Tensor) -> Tensor:
    return functional.normalize(vectors.float(), dim=-1)


class Target(nn.Module):
    """A slowly moving copy of an online network. It keeps its own batch statistics."""

    def __init__(self, *online: nn.Module) -> None:
        super().__init__()
        self.network = copy.deepcopy(nn.Sequential(*online)).requires_grad_(False)
        # A tuple, so that the online layers are not registered, and saved, a second time.
        self._online = online

    @torch.no_grad()
    def follow(self, momentum: float) -> None:
        """target <- momentum * target + (1 - momentum) * online (PLCC, Eq. 2)."""
        online: list[Tensor] = [parameter for layers in self._online for parameter in layers.parameters()]
        torch._foreach_lerp_(list(self.network.parameters()), online, 1 - momentum)

    @torch.no_grad()
    def forward(self, view: Tensor) -> Tensor:
        """Unit-length keys (PLCC, Eq. 5)."""
        return unit(self.network(view))
