"""One model of an ensemble: a tile model, and a head on what that makes of a case's tiles."""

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

AnyHead = TrainedHead | MixtureHead


class Opinion(NamedTuple):
    """What is thought of one case. Tiles run slide after slide."""

    scores: np.ndarray  # (class,): log-probabilities
    attention: np.ndarray  # (tile,)
    tissue: np.ndarray | None  # (tile, class)


@dataclass(frozen=True)
class Member:
    tiles: TileModel
    head: AnyHead

    def judge(self, features: np.ndarray) -> Opinion:
        embedded = self.tiles.embed(features)
        logits = self.tiles.classifier(embedded) if self.tiles.classifier else None
        bag = logits if isinstance(self.head, MixtureHead) else embedded
        assert bag is not None
        (probabilities,), (attention,) = self.head.predict([bag])
        tissue = None if logits is None else softmax(logits, axis=1)
        return Opinion(np.log(probabilities.clip(_LEAST_PROBABILITY)), attention, tissue)

    @classmethod
    def load(cls, tiles: Path, head: Path, device: torch.device) -> "Member":
        described, tensors = read_part(head / "head")
        if not described:
            return cls(TileModel.load(tiles), MixtureHead(**tensors))
        return cls(TileModel.load(tiles), TrainedHead.from_state(described, tensors, device))


def save_head(head: AnyHead, folder: Path) -> None:
    if isinstance(head, MixtureHead):
        write_part(folder / "head", {}, vars(head))
    else:
        write_part(folder / "head", *head.state())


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
