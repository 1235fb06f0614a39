"""What a user may set for a head, and the full recipe that results. No torch here."""

from dataclasses import dataclass
from typing import Literal

DEFAULT_HEAD = "evidence"

Regime = Literal["slides", "vectors", "images"]
Stem = Literal["linear", "mlp", "cnn"]


@dataclass(frozen=True)
class HeadSettings:
    """A head and its training. Whatever is None comes from the head's recipe for the `regime`.

    `slides` is for tile features with a weak signal; `vectors` and `images` (flat 28 x 28) are for bag
    benchmarks. The other fields are described in `Recipe`.
    """

    head: str = DEFAULT_HEAD
    loss: str | None = None
    regime: Regime = "slides"
    epochs: int | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None
    batch_bags: int | None = None
    max_instances: int | None = None
    patience: int | None = None
    balance: bool | None = None
    stem: Stem | None = None
    width: int | None = None
    dropout: float | None = None
    noise: float | None = None
    subtyping: bool | None = None


@dataclass(frozen=True)
class Recipe:
    """Every setting in force for one head."""

    head: str
    loss: str
    regime: Regime
    epochs: int = 10
    min_steps: int = 200  # a small cohort gets more epochs, unless `epochs` was set
    learning_rate: float = 1e-3
    weight_decay: float = 1e-2
    batch_bags: int = 16
    max_instances: int = 1024  # a step sees at most this many of a bag, drawn afresh; prediction sees all
    patience: int = 5  # validation checks without a gain
    balance: bool = False  # weigh bags so that every class counts the same
    stem: Stem = "linear"
    width: int = 128
    dropout: float = 0.0
    noise: float = 0.0  # deviation of the noise added to standardised features
    subtyping: bool = False  # CLAM: the classes' evidence is mutually exclusive
