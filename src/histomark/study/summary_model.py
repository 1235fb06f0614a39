"""The model of each case's mean features and their deviations, for when no single tile says much."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from histomark.evaluation.linear import LinearModel
from histomark.heads.kernel import KernelModel


@dataclass(frozen=True)
class SummaryModel:
    """The mean of two models' logits. The kernel is the better on common classes, the line on rare ones."""

    kernel: KernelModel
    linear: LinearModel

    @classmethod
    def fit(cls, summaries: np.ndarray, labels: np.ndarray) -> Self:
        """From means and deviations (case, 2, width), and labels, bool (case, class)."""
        return cls(KernelModel.fit(_joined(summaries), labels), LinearModel.fit(summaries[:, 0], labels))

    def scores(self, summaries: np.ndarray) -> np.ndarray:
        return (self.kernel.scores(_joined(summaries)) + self.linear.scores(summaries[:, 0])) / 2

    def tensors(self) -> dict[str, Tensor]:
        arrays = {
            f"{part}.{name}": array for part, own in vars(self).items() for name, array in vars(own).items()
        }
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Self:
        def arrays(prefix: str) -> dict[str, np.ndarray]:
            return {k.removeprefix(prefix): v.numpy() for k, v in tensors.items() if k.startswith(prefix)}

        return cls(KernelModel(**arrays("kernel.")), LinearModel(**arrays("linear.")))


def _joined(summaries: np.ndarray) -> np.ndarray:
    return summaries.reshape(len(summaries), -1)
