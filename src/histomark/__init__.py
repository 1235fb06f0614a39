"""Biomarker models from whole slide images and a lab's spreadsheet."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from histomark.errors import HistomarkError as HistomarkError
    from histomark.heads.classifier import BagClassifier as BagClassifier
    from histomark.mipl.benchmark import run_benchmark as run_benchmark
    from histomark.report.qupath import export_qupath as export_qupath
    from histomark.report.viewer.server import view as view
    from histomark.study.check import check as check
    from histomark.study.compare import compare as compare
    from histomark.study.demo import demo as demo
    from histomark.study.extract import extract as extract
    from histomark.study.model import load as load
    from histomark.study.predict import predict as predict
    from histomark.study.run import run as run

# Each is imported on first use, so that `histomark --help` and `check` do not wait for torch.
_HOMES = {
    "BagClassifier": "heads.classifier",
    "HistomarkError": "errors",
    "check": "study.check",
    "compare": "study.compare",
    "demo": "study.demo",
    "export_qupath": "report.qupath",
    "extract": "study.extract",
    "load": "study.model",
    "predict": "study.predict",
    "run": "study.run",
    "run_benchmark": "mipl.benchmark",
    "view": "report.viewer.server",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'histomark' has no attribute {name!r}")
    return getattr(import_module(f"histomark.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
