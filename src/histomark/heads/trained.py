"""A head after training: prediction, and its state as JSON and tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from histomark.errors import HistomarkError
from histomark.heads.checks import checked_bag
from histomark.heads.feed import as_tensor
from histomark.heads.inputs import build_inputs
from histomark.heads.layout import Layout
from histomark.heads.registry import build_head
from histomark.heads.settings import Recipe

CHUNK = 4096  # instances that pass through the stem at once


class Prediction(NamedTuple):
    probabilities: np.ndarray  # (bags, classes)
    attention: list[np.ndarray]  # for each bag (instances,), summing to 1


def resolve(probabilities: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """The probabilities (bags, classes) given that the class is a candidate; the argmax resolves the set."""
    inside = np.maximum(probabilities, np.finfo(np.float64).tiny) * candidates
    return inside / inside.sum(axis=1, keepdims=True)


class TrainedHead:
    """`history` has one entry an epoch: its `loss` and, where it was checked, its `validation_loss`."""

    def __init__(self, dim: int, classes: int, recipe: Recipe, device: torch.device | str = "cpu") -> None:
        self.dim, self.classes, self.recipe, self.device = dim, classes, recipe, torch.device(device)
        self.inputs = build_inputs(dim, recipe)
        self.network = build_head(self.inputs.out_dim, classes, recipe).to(self.device).eval()
        self.history: list[dict[str, float]] = []

    def predict(self, bags: Sequence[np.ndarray], names: Sequence[object] | None = None) -> Prediction:
        """Each bag is read once and scored alone, on all of its instances. `names` are for messages."""
        probabilities, attention = np.empty((len(bags), self.classes)), []
        for number in range(len(bags)):
            bag = checked_bag(bags[number], number if names is None else names[number], self.dim)
            probabilities[number], weights = self._predict_bag(as_tensor(bag))
            attention.append(weights)
        return Prediction(probabilities, attention)

    def resolve(self, bags: Sequence[np.ndarray], candidates: np.ndarray) -> np.ndarray:
        """For bags with known candidate sets, each class's probability within the set: (bags, classes)."""
        return resolve(self.predict(bags).probabilities, candidates)

    @torch.inference_mode()
    def _predict_bag(self, bag: Tensor) -> tuple[np.ndarray, np.ndarray]:
        hidden = torch.cat(
            [self.network.stem(self.inputs(part).to(self.device)) for part in bag.split(CHUNK)]
        )
        pooled = self.network.pool(hidden, Layout([len(bag)], self.device))
        probabilities = pooled.logits[0].cpu().double().softmax(dim=0)
        # Where each class attends for itself, show the evidence for the class that won.
        column = int(probabilities.argmax()) if pooled.attention.shape[1] > 1 else 0
        return probabilities.numpy(), pooled.attention[:, column].cpu().numpy().copy()

    def _modules(self) -> nn.ModuleDict:
        return nn.ModuleDict({"inputs": self.inputs, "network": self.network})

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """All that `from_state` needs: a dict for JSON and a dict for safetensors."""
        described = {"dim": self.dim, "classes": self.classes, "recipe": asdict(self.recipe)}
        tensors = {
            name: value.cpu().contiguous().clone() for name, value in self._modules().state_dict().items()
        }
        return described | {"history": self.history}, tensors

    @classmethod
    def from_state(
        cls, described: Mapping[str, Any], tensors: Mapping[str, Tensor], device: torch.device | str = "cpu"
    ) -> Self:
        try:
            with torch.random.fork_rng(devices=[]):
                trained = cls(described["dim"], described["classes"], Recipe(**described["recipe"]), device)
            trained._modules().load_state_dict(tensors)
            trained.history = list(described["history"])
        except (KeyError, TypeError, RuntimeError) as error:
            raise HistomarkError(
                f"The saved head does not match its description ({error}). Restore the model, or train again."
            ) from error
        return trained
