"""A whole study on generated slides."""

from pathlib import Path
from typing import Any

from histomark.errors import HistomarkError
from histomark.slides.synthetic import DEMO_MPP, DEMO_TILE_PX, write_demo_cohort
from histomark.storage import atomic_path
from histomark.study.inputs import as_path
from histomark.study.outputs import Outputs
from histomark.study.run import run

DEFAULT_FOLDER = "histomark-demo"
# Small, so that two cores finish in a minute or two.
OPTIONS = {
    "task": "egfr",
    "encoder": "resnet18",
    "tile_px": DEMO_TILE_PX,
    "mpp": DEMO_MPP,
    "views": 1,
    "members": 2,
    "tile_steps": 600,
}


def demo(out: Path | str = DEFAULT_FOLDER, *, overwrite: bool = False, **options: Any) -> Outputs | None:
    """Paint a synthetic EGFR cohort in `out/synthetic-input`, and `run` on it with any further `options`."""
    out = as_path(out)
    cohort = out / "synthetic-input"
    if not cohort.exists():
        with atomic_path(cohort) as partial:
            write_demo_cohort(partial)
    if not (cohort / "labels.csv").exists():
        raise HistomarkError(f"{cohort} is not the demo's. Give another --out.")
    settings: dict[str, Any] = {**OPTIONS, "feature_dir": out / "features", **options}
    return run(cohort / "slides", cohort / "labels.csv", out, overwrite=overwrite, synthetic=True, **settings)
