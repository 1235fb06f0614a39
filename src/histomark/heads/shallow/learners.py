"""The non-neural learners behind one interface: train by name, predict, store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from histomark.errors import HistomarkError
from histomark.heads.shallow.embeddings import EMBEDDINGS
from histomark.heads.shallow.linear import RECIPES, LinearModel, fit_linear
from histomark.heads.shallow.miplgp import MAX_INSTANCES, GaussianProcess, fit_miplgp
from histomark.heads.shallow.names import SHALLOW_HEADS
from histomark.heads.shallow.plaggd import KernelModel, fit_plaggd

Learner = GaussianProcess | KernelModel | LinearModel


@dataclass(frozen=True, eq=False)
class ShallowModel:
    name: str
    centre: np.ndarray
    scale: np.ndarray
    learner: Learner

    def predict(self, bags: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
        """Probabilities (bags, class), and for each bag its instances' shares in the answer."""
        if isinstance(self.learner, GaussianProcess):
            answers = [
                self.learner.predict((bag.astype(np.float32) - self.centre) / self.scale) for bag in bags
            ]
            return np.stack([answer[0] for answer in answers]), [answer[1] for answer in answers]
        vectors, shares = _embed(self.name, bags)
        return self.learner.probabilities((vectors - self.centre) / self.scale), shares

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arrays = {"centre": self.centre, "scale": self.scale, **vars(self.learner)}
        return {"name": self.name}, {key: np.ascontiguousarray(array) for key, array in arrays.items()}

    @classmethod
    def from_state(cls, description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        name, rest = description["name"], dict(arrays)
        kind = (
            GaussianProcess if name == "miplgp" else KernelModel if name.endswith("pl-aggd") else LinearModel
        )
        return cls(name, rest.pop("centre"), rest.pop("scale"), kind(**rest))


def train_shallow(
    name: str,
    bags: Sequence[np.ndarray],
    candidates: np.ndarray,
    epochs: int | None = None,
    seed: int = 0,
    images: bool = False,
) -> ShallowModel:
    """Train on bags of (instances, dim) and their candidates, bool (bags, class).

    Only the linear learners count `epochs`. With `images`, all features are pixels and share one scale.
    """
    if name not in SHALLOW_HEADS:
        raise HistomarkError(f"{name!r} is not a non-neural head. Choose from {', '.join(SHALLOW_HEADS)}.")
    rng = np.random.default_rng(seed)
    rows, candidates = (
        _instances(bags, candidates, rng) if name == "miplgp" else (_embed(name, bags)[0], candidates)
    )
    centre, scale = _standard_units(rows, images)
    rows = (rows - centre) / scale
    learner: Learner
    if name == "miplgp":
        learner = fit_miplgp(rows, candidates, rng)
    elif name.endswith("pl-aggd"):
        learner = fit_plaggd(rows, candidates)
    else:
        learner = fit_linear(rows, candidates, RECIPES[name.partition("-")[2]], epochs, rng)
    return ShallowModel(name, centre, scale, learner)


def _embed(name: str, bags: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    embedded = [EMBEDDINGS[name.partition("-")[0]](bag) for bag in bags]
    return np.stack([vector for vector, _ in embedded]), [shares for _, shares in embedded]


def _instances(
    bags: Sequence[np.ndarray], candidates: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Instances and their bags' candidates. A bag gives no more than an even share of the limit."""
    most = max(MAX_INSTANCES // len(bags), 1)
    kept = [bag[rng.permutation(len(bag))[:most]] for bag in bags]
    return np.concatenate(kept, dtype=np.float32), candidates.repeat([len(bag) for bag in kept], axis=0)


def _standard_units(rows: np.ndarray, shared_scale: bool) -> tuple[np.ndarray, np.ndarray]:
    centre, variance = rows.mean(axis=0, dtype=np.float64), rows.var(axis=0, dtype=np.float64)
    scale = np.sqrt(variance.mean(keepdims=True) if shared_scale else variance)
    # A feature that varies by rounding alone is constant, and must not be blown up.
    constant = scale <= 1e-6 * np.abs(centre)
    return centre.astype(rows.dtype), np.where(constant, 1, scale).astype(rows.dtype)
