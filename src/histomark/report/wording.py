"""Numbers and names as the reader sees them."""

from collections.abc import Mapping, Sequence
from typing import Any

METRICS = {
    "macro_auc": "Macro AUC",
    "fold_mean_auc": "Macro AUC, mean over folds",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "macro_f1": "Macro F1",
    "quadratic_kappa": "Quadratic kappa",
    "micro_auc": "Micro AUC",
    "weighted_auc": "Weighted AUC",
    "weighted_f1": "Weighted F1",
    "brier": "Brier score",
    "calibration_error": "Calibration error",
}
BASELINES = {
    "priors": "Class shares alone",
    "site": "Site alone",
    "clinical": "Clinical columns",
    "linear": "Linear model",
}


def number(value: float | None, style: str = ".2f") -> str:
    if value is None:
        return "\N{EN DASH}"
    return format(value, style.replace(".", "z.")).replace("-", "\N{MINUS SIGN}")  # z: no "-0.00"


def interval(estimate: Mapping[str, Any], style: str = ".2f") -> str:
    low, high = number(estimate["low"], style), number(estimate["high"], style)
    return "" if low == high else f"{low} to {high}"


def with_interval(estimate: Mapping[str, Any], style: str = ".2f") -> str:
    """`0.64 (0.60 to 0.67)`."""
    around = interval(estimate, style)
    return number(estimate["value"], style) + (f" ({around})" if around else "")


def count(how_many: int, thing: str) -> str:
    return f"{how_many:,} {thing}{'s' * (how_many != 1)}"


def series(items: Sequence[str]) -> str:
    """`a, b and c`."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def p_value(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"
