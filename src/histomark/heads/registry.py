"""The heads and losses by name, as rows of data. No torch here."""

import math
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from numbers import Integral
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, get_args

from histomark.errors import HistomarkError
from histomark.heads.settings import HeadSettings, Recipe, Stem

if TYPE_CHECKING:
    from histomark.heads.base import Head

REGIMES: dict[str, dict[str, Any]] = {
    "slides": {"noise": 1.0},
    "vectors": {"epochs": 20, "learning_rate": 1e-2, "batch_bags": 32},
    "images": {"epochs": 20, "learning_rate": 3e-3, "noise": 0.4},
}


@dataclass(frozen=True)
class HeadRow:
    """A head's class in this package, its own loss, and its departures from a regime's recipe.

    `recipes` is keyed by regime; the key `all` holds for every regime.
    """

    target: str
    loss: str
    summary: str
    recipes: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)


_DEMIPL = HeadRow(
    "demipl:DEMIPL",
    "momentum",
    "disambiguation attention (Tang et al. 2023)",
    {"vectors": {"epochs": 30, "dropout": 0.3}},
)

HEADS = {
    "evidence": HeadRow(
        "evidence:EvidenceHead",
        "marginal",
        "per-class pooling of instance evidence",
        {
            "vectors": {
                "loss": "neighbours",
                "stem": "mlp",
                "epochs": 35,
                "learning_rate": 5e-3,
                "noise": 0.25,
            },
            "images": {"loss": "neighbours", "epochs": 15, "dropout": 0.3, "noise": 0.3},
        },
    ),
    "abmil": HeadRow("abmil:ABMIL", "marginal", "gated attention (Ilse et al. 2018)"),
    "clam": HeadRow(
        "clam:CLAM", "marginal", "CLAM-SB: gated attention with an instance loss (Lu et al. 2021)"
    ),
    "clam-mb": HeadRow("clam:MultiBranchCLAM", "marginal", "CLAM with one attention branch a class"),
    "transmil": HeadRow("transmil:TransMIL", "marginal", "Nystrom self-attention (Shao et al. 2021)"),
    "demipl": _DEMIPL,
    "demipl-md": replace(_DEMIPL, summary="DEMIPL without its attention loss", target="demipl:PlainDEMIPL"),
    "demipl-pr": replace(_DEMIPL, summary="DEMIPL with PRODEN's weights", loss="proden"),
    "demipl-av": replace(_DEMIPL, summary="DEMIPL with uniform weights", loss="average"),
    "elimipl": HeadRow("elimipl:ELIMIPL", "conjugate", "scaled additive attention (Tang et al. 2024)"),
    "miplma": HeadRow("miplma:MIPLMA", "margin", "attention that sharpens with time (Tang et al. 2024)"),
    "fastmipl": HeadRow(
        "fastmipl:FastMIPL",
        "linear",
        "Bayesian per-class attention (Yang et al. 2025)",
        {"all": {"width": 64, "batch_bags": 64}, "images": {"learning_rate": 1e-2}},
    ),
}

LOSSES = {
    "marginal": "losses:MarginalLoss",
    "neighbours": "neighbours:NeighbourLoss",
    "linear": "losses:LinearLoss",
    "average": "losses:AverageLoss",
    "momentum": "losses:MomentumLoss",
    "proden": "losses:ProdenLoss",
    "cdl": "losses:CalibratedLoss",
    "cdl-cn": "losses:NonCandidateCalibratedLoss",
    "conjugate": "losses:ConjugateLoss",
    "margin": "losses:MarginLoss",
}

_COUNTS = ("epochs", "batch_bags", "max_instances", "patience", "width")


def recipe_for(settings: HeadSettings) -> Recipe:
    """The head's recipe for the regime, with whatever `settings` fix; bad settings are refused here."""
    check_name("head", settings.head, HEADS)
    check_name("regime", settings.regime, REGIMES)
    row = HEADS[settings.head]
    chosen = {name: value for name, value in asdict(settings).items() if value is not None}
    if settings.epochs is not None:
        chosen["min_steps"] = 0
    own = {"loss": row.loss, **row.recipes.get("all", {}), **row.recipes.get(settings.regime, {})}
    recipe = Recipe(**(REGIMES[settings.regime] | own | chosen))
    check_name("loss", recipe.loss, LOSSES)
    check_name("stem", recipe.stem, get_args(Stem))
    if recipe.loss == "linear" and recipe.head != "fastmipl":
        raise HistomarkError(
            f"The linear loss needs the bounded scores of fastmipl; with {recipe.head} it has no minimum. "
            "Choose another loss."
        )
    _check_ranges(recipe)
    return recipe


def build_head(dim: int, classes: int, recipe: Recipe) -> "Head":
    return find(HEADS[recipe.head].target)(dim, classes, recipe)


def find(target: str) -> Any:
    return resolve_name(f"histomark.heads.{target}")


def check_name(kind: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise HistomarkError(f"There is no {kind} called {name!r}. Choose one of: {', '.join(known)}.")


def _check_ranges(recipe: Recipe) -> None:
    counts = {name: getattr(recipe, name) for name in _COUNTS}
    rules = {
        name: (isinstance(n, Integral) and int(n) >= 1, "a whole number from 1") for name, n in counts.items()
    }
    rules |= {
        "learning_rate": (0 < recipe.learning_rate < math.inf, "above 0"),
        "weight_decay": (0 <= recipe.weight_decay < math.inf, "0 or more"),
        "noise": (0 <= recipe.noise < math.inf, "0 or more"),
        "dropout": (0 <= recipe.dropout < 1, "from 0 to below 1"),
    }
    for name, (holds, allowed) in rules.items():
        if not holds:
            raise HistomarkError(f"The head's {name} is {getattr(recipe, name)}. It must be {allowed}.")
