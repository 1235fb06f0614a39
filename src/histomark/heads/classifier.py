"""Every bag learner behind one estimator in scikit-learn's manner."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from histomark.devices import pick_device
from histomark.errors import HistomarkError
from histomark.heads.checks import checked_bag, checked_candidates
from histomark.heads.labels import encode_candidates
from histomark.heads.registry import HEADS, check_name
from histomark.heads.settings import DEFAULT_HEAD, HeadSettings, Regime, Stem
from histomark.heads.shallow.learners import train_shallow
from histomark.heads.shallow.names import SHALLOW_HEADS
from histomark.heads.trained import Prediction, resolve
from histomark.heads.trainer import train_head


class _CheckedBags(Sequence[np.ndarray]):
    """The user's bags by position, each checked as it is read."""

    def __init__(self, bags: Any, dim: int | None = None) -> None:
        if isinstance(bags, pd.DataFrame | Mapping | str) or not hasattr(bags, "__getitem__"):
            raise HistomarkError(
                "The bags must be a list, with one (instances, features) array for each bag."
            )
        self.bags = bags.tolist() if isinstance(bags, pd.Series) else bags
        self.dim = dim or (checked_bag(self.bags[0], 0).shape[1] if len(bags) else 0)

    def __len__(self) -> int:
        return len(self.bags)

    def __getitem__(self, number: Any) -> Any:
        return checked_bag(self.bags[number], number, self.dim)


class BagClassifier(ClassifierMixin, BaseEstimator):
    """Learns from bags of instances, each labelled with a class or with a set that holds its class.

    `head` names a neural head or a non-neural learner; of the other settings, which are those of
    `HeadSettings`, the latter use only `epochs`. After `fit`, `classes_` lists the classes.
    """

    def __init__(
        self,
        head: str = DEFAULT_HEAD,
        *,
        loss: str | None = None,
        regime: Regime = "vectors",
        epochs: int | None = None,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        batch_bags: int | None = None,
        max_instances: int | None = None,
        patience: int | None = None,
        balance: bool | None = None,
        stem: Stem | None = None,
        width: int | None = None,
        dropout: float | None = None,
        noise: float | None = None,
        subtyping: bool | None = None,
        seed: int = 0,
        device: str = "auto",
    ) -> None:
        self.head = head
        self.loss = loss
        self.regime = regime
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.batch_bags = batch_bags
        self.max_instances = max_instances
        self.patience = patience
        self.balance = balance
        self.stem = stem
        self.width = width
        self.dropout = dropout
        self.noise = noise
        self.subtyping = subtyping
        self.seed = seed
        self.device = device

    def fit(self, bags: Any, candidates: Any, validation: tuple[Any, Any] | None = None) -> Self:
        """`bags` holds one (instances, features) array a bag, and may read them lazily.

        `candidates` holds one label or one set of labels a bag, or is a 0/1 matrix (bags, classes).
        `validation`, a pair of the same kinds, turns on early stopping.
        """
        check_name("head", self.head, [*HEADS, *SHALLOW_HEADS])
        checked = _CheckedBags(bags)
        classes, mask = encode_candidates(candidates)
        mask = checked_candidates(mask, len(checked))
        self.model_: Any
        if self.head in SHALLOW_HEADS:
            self.model_ = train_shallow(
                self.head, checked, mask, epochs=self.epochs, seed=self.seed, images=self.regime == "images"
            )
        else:
            settings = HeadSettings(
                **{field.name: getattr(self, field.name) for field in fields(HeadSettings)}
            )
            if validation is not None:
                validation = (
                    _CheckedBags(validation[0], checked.dim),
                    encode_candidates(validation[1], classes)[1],
                )
            self.model_ = train_head(checked, mask, settings, validation, self.seed, pick_device(self.device))
        self.classes_, self.n_features_in_ = classes, checked.dim
        return self

    def explain(self, bags: Any) -> Prediction:
        """`predict_proba` and `attention` in one pass."""
        check_is_fitted(self)
        return Prediction(*self.model_.predict(_CheckedBags(bags, self.n_features_in_)))

    def predict_proba(self, bags: Any) -> np.ndarray:
        """(bags, classes), in the order of `classes_`."""
        return self.explain(bags).probabilities

    def predict(self, bags: Any) -> np.ndarray:
        best = self.predict_proba(bags).argmax(axis=1)
        return self.classes_[best]

    def attention(self, bags: Any) -> list[np.ndarray]:
        """For each bag, the weight of each instance in its prediction."""
        return self.explain(bags).attention

    def resolve(self, bags: Any, candidates: Any) -> np.ndarray:
        """The likeliest class of each bag among its own candidates."""
        probabilities = self.predict_proba(bags)
        mask = checked_candidates(encode_candidates(candidates, self.classes_)[1], len(probabilities))
        return self.classes_[resolve(probabilities, mask).argmax(axis=1)]

    def score(self, bags: Any, candidates: Any, sample_weight: Any = None) -> float:
        """The share of bags whose prediction is among their candidates: with plain labels, the accuracy."""
        best = self.predict_proba(bags).argmax(axis=1)
        mask = encode_candidates(candidates, self.classes_)[1]
        if len(mask) != len(best):
            raise HistomarkError(
                f"There are {len(best)} bags but {len(mask)} labels. Give one label for each bag."
            )
        return float(np.average(mask[np.arange(len(best)), best], weights=sample_weight))
