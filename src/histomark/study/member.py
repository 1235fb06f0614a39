"""One model of an ensemble: a tile model, and heads on what that makes of a case's tiles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import softmax

from histomark.cohort.cases import Case
from histomark.features.store import FeatureFile
from histomark.heads.mixture import MixtureHead
from histomark.heads.trained import TrainedHead
from histomark.study.tensors import read_part, write_part
from histomark.study.tile_model import TileModel

_LEAST_PROBABILITY = 1e-12
_MIXTURE_WEIGHT = 2  # against 1 for a trained head, which is the better at home and the worse abroad
_MIXTURE = "mixture."


class Opinion(NamedTuple):
    """What is thought of one case. Tiles run slide after slide."""

    scores: np.ndarray  # (class,): log-probabilities
    attention: np.ndarray  # (tile,)
    tissue: np.ndarray | None  # (tile, class)


@dataclass(frozen=True)
class Heads:
    """At least one of the two."""

    mixture: MixtureHead | None = None  # reads the tiles' logits
    trained: TrainedHead | None = None  # reads their embeddings

    def predict(self, logits: np.ndarray | None, embedded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One case's probabilities and attention."""
        said, weights = [], []
        if self.mixture:
            assert logits is not None
            said.append(self.mixture.predict([logits]))
            weights.append(_MIXTURE_WEIGHT)
        if self.trained:
            said.append(self.trained.predict([embedded]))
            weights.append(1)
        return (
            np.average([own.probabilities[0] for own in said], axis=0, weights=weights),
            np.average([own.attention[0] for own in said], axis=0, weights=weights),
        )

    def save(self, folder: Path) -> None:
        described, tensors = self.trained.state() if self.trained else (None, {})
        mixture = (
            {_MIXTURE + name: tensor for name, tensor in vars(self.mixture).items()} if self.mixture else {}
        )
        write_part(folder / "head", {"trained": described}, {**tensors, **mixture})

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> "Heads":
        described, tensors = read_part(folder / "head")
        names = [name for name in tensors if name.startswith(_MIXTURE)]
        mixture = {name.removeprefix(_MIXTURE): tensors.pop(name) for name in names}
        return cls(
            MixtureHead(**mixture) if mixture else None,
            described["trained"] and TrainedHead.from_state(described["trained"], tensors, device),
        )


@dataclass(frozen=True)
class Member:
    tiles: TileModel
    heads: Heads

    def judge(self, features: np.ndarray) -> Opinion:
        embedded = self.tiles.embed(features)
        logits = self.tiles.classifier(embedded) if self.tiles.classifier else None
        probabilities, attention = self.heads.predict(logits, embedded)
        tissue = None if logits is None else softmax(logits, axis=1)
        return Opinion(np.log(probabilities.clip(_LEAST_PROBABILITY)), attention, tissue)

    @classmethod
    def load(cls, tiles: Path, head: Path, device: torch.device) -> "Member":
        return cls(TileModel.load(tiles), Heads.load(head, device))


def read_case(case: Case, files: Mapping[str, FeatureFile], model: TileModel) -> np.ndarray:
    parts = [files[name].features(None, model.layers) for name in case.slides]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


class TrainingBags(Sequence[np.ndarray]):
    """Cases as a head is trained on them: a fixed sample of each slide, read and embedded when asked for."""

    def __init__(
        self, cases: Sequence[Case], files: Mapping[str, FeatureFile], model: TileModel, most: int, seed: int
    ) -> None:
        self.cases, self.files, self.model, self.most, self.seed = cases, files, model, most, seed

    def __len__(self) -> int:
        return len(self.cases)

    def __getitem__(self, number: Any) -> Any:
        parts = []
        for name in self.cases[number].slides:
            file = self.files[name]
            rows = file.sample(self.most, self.seed) if file.tiles > self.most else None
            parts.append(file.features(rows, self.model.layers))
        return self.model.embed(np.concatenate(parts))
