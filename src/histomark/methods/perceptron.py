"""A trained adapter or tissue classifier, reduced to plain layers.

Saved models hold these, and so do not depend on the code of the method that made them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from histomark.methods.networks import Standardise


@dataclass(frozen=True)
class Perceptron:
    """Affine layers with a ReLU between each two."""

    layers: Sequence[tuple[Tensor, Tensor]]  # weight (out, in) and bias (out,)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        values = torch.as_tensor(features).float()
        for number, (weight, bias) in enumerate(self.layers):
            values = torch.addmm(bias, values.relu_() if number else values, weight.T)
        return values.numpy()

    @classmethod
    @torch.no_grad()
    def of(cls, network: nn.Module) -> "Perceptron":
        """What `network` computes in evaluation mode, up to but without a final ReLU."""
        runs: list[list[tuple[Tensor, Tensor]]] = [[]]
        for layer in network.modules():
            if isinstance(layer, nn.ReLU):
                runs.append([])
            elif not isinstance(layer, nn.Sequential | nn.Dropout):
                runs[-1].append(_affine(layer))
        return cls([_composed(run) for run in runs if run])

    def tensors(self, prefix: str) -> dict[str, Tensor]:
        return {
            f"{prefix}.{number}.{name}": value
            for number, layer in enumerate(self.layers)
            for name, value in zip(("weight", "bias"), layer, strict=True)
        }

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor], prefix: str) -> "Perceptron | None":
        count = sum(name.startswith(f"{prefix}.") for name in tensors) // 2
        layers = [(tensors[f"{prefix}.{n}.weight"], tensors[f"{prefix}.{n}.bias"]) for n in range(count)]
        return cls(layers) if layers else None


def _affine(layer: nn.Module) -> tuple[Tensor, Tensor]:
    """Weight and bias. A weight that only scales each number is a vector."""
    if isinstance(layer, nn.Linear):
        return layer.weight, layer.weight.new_zeros(layer.out_features) if layer.bias is None else layer.bias
    if isinstance(layer, Standardise):
        return 1 / layer.deviation, -layer.mean / layer.deviation
    assert isinstance(layer, nn.BatchNorm1d | nn.SyncBatchNorm), f"{type(layer)} is not affine"
    assert layer.running_var is not None and layer.running_mean is not None
    scale = layer.weight / (layer.running_var + layer.eps).sqrt()
    return scale, layer.bias - layer.running_mean * scale


def _composed(run: Sequence[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    (weight, bias), *rest = [(w.detach().cpu().double(), b.detach().cpu().double()) for w, b in run]
    for next_weight, next_bias in rest:
        if next_weight.ndim == 1:
            weight, bias = next_weight[:, None] * weight, next_weight * bias + next_bias
        else:
            product = next_weight * weight if weight.ndim == 1 else next_weight @ weight
            weight, bias = product, next_weight @ bias + next_bias
    return weight.float().contiguous(), bias.float()
