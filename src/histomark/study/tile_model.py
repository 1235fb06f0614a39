"""What tile learning leaves behind, and its folder on disk."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import torch

from histomark.features.store import Layers
from histomark.methods.history import History
from histomark.methods.perceptron import Perceptron
from histomark.study.tensors import read_part, write_part

ENCODER = "encoder"


@dataclass(frozen=True)
class TileModel:
    """With no adapter and no encoder of its own, it passes the frozen features on."""

    layers: Layers
    adapter: Perceptron | None = None
    encoder: Path | None = None  # tuned at full depth
    classifier: Perceptron | None = None  # from the embedding to tissue logits
    prior: np.ndarray | None = None  # (class,): the tissues' shares among the tiles that it learnt from
    queues: np.ndarray | None = None  # (class, slot, dim), for pictures
    history: History = field(default_factory=History)

    def embed(self, features: np.ndarray) -> np.ndarray:
        return np.maximum(self.adapter(features), 0) if self.adapter else features

    def save(self, folder: Path) -> None:
        """A tuned encoder is written by whoever trained it, into `folder / ENCODER`."""
        arrays = {"prior": self.prior, "queues": self.queues}
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items() if array is not None}
        for name, network in (("adapter", self.adapter), ("classifier", self.classifier)):
            tensors |= network.tensors(name) if network else {}
        write_part(folder / "tiles", {"layers": self.layers, "history": asdict(self.history)}, tensors)

    @classmethod
    def load(cls, folder: Path) -> "TileModel":
        described, tensors = read_part(folder / "tiles")
        return cls(
            layers=described["layers"],
            adapter=Perceptron.from_tensors(tensors, "adapter"),
            encoder=folder / ENCODER if (folder / ENCODER).exists() else None,
            classifier=Perceptron.from_tensors(tensors, "classifier"),
            prior=tensors["prior"].numpy() if "prior" in tensors else None,
            queues=tensors["queues"].numpy() if "queues" in tensors else None,
            history=History(**described["history"]),
        )
