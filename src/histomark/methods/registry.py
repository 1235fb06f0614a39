"""The tile methods by name. Listing them does not import torch."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from histomark.methods.base import Method

FROZEN = "frozen"
DEFAULT_METHOD = "mixture-em"
WITHOUT_TISSUE = (FROZEN, "moco", "byol", "simtriplet")  # they learn no classifier of tiles
_CLASSES = {
    "plcc": "Plcc",
    "plcc-no-specificity": "PlccNoSpecificity",
    "plcc-no-pll": "PlccNoPll",
    "plcc-no-proportion": "PlccNoProportion",
    "mixture-em": "MixtureEm",
    "pseudo-label": "PseudoLabel",
    "lerousseau": "Lerousseau",
    "pico": "Pico",
    "moco": "Moco",
    "byol": "Byol",
    "simtriplet": "SimTriplet",
}
METHODS = (FROZEN, *_CLASSES)


def method_class(name: str) -> type["Method"]:
    module = import_module(f"histomark.methods.{name.replace('-', '_')}")
    return getattr(module, _CLASSES[name])
