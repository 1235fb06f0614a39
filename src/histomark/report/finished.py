"""A folder that `run` or `predict` wrote, read back for the viewer and for export."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from histomark.errors import HistomarkError
from histomark.report.tiles import read_tiles, tiles_path
from histomark.slides.locate import locate_slides
from histomark.slides.slide import Slide, open_slide
from histomark.storage import check_version, read_json
from histomark.task.task import Task


@dataclass(frozen=True)
class FinishedStudy:
    folder: Path
    task: Task
    synthetic: bool
    cases: Sequence[Mapping[str, Any]]  # the records of study.json
    images: Mapping[str, Path | None]  # by slide name; None for a study of imported features
    mpps: Mapping[str, float | None]

    def tiles(self, slide: str) -> pd.DataFrame:
        return read_tiles(tiles_path(self.folder, slide))

    def open(self, slide: str) -> Slide:
        path = self.images[slide]
        if path is None:
            raise HistomarkError(f"The image of {slide} is not known. Give its folder with --slides.")
        if not path.exists():
            raise HistomarkError(f"{slide} is no longer at {path}. Give its new folder with --slides.")
        return open_slide(path, mpp=self.mpps[slide])


def load_study(folder: Path, slides: Path | None = None) -> FinishedStudy:
    """Read `folder`. Images found under `slides` take the place of those that it recorded."""
    path = folder / "study.json"
    if not path.is_file():
        raise HistomarkError(
            f"{folder} holds no finished study. Give the --out folder of `histomark run` or `predict`."
        )
    record = read_json(path)
    try:
        check_version(record["format_version"], path)
        task, cases, synthetic = Task.from_dict(record["task"]), record["cases"], record["synthetic"]
        facts = {name: record["slides"][name] for case in cases for name in case["slides"]}
        images = {name: Path(fact["path"]) if fact["path"] else None for name, fact in facts.items()}
        mpps = {name: fact["mpp"] for name, fact in facts.items()}
        if any(Path(name).name != name for name in facts):
            raise KeyError("a slide's name is a path")
    except (KeyError, TypeError) as error:
        raise HistomarkError(f"{path} is damaged ({error}). Restore it, or make it again.") from error
    if slides is not None:
        images |= locate_slides(images, slides)
    return FinishedStudy(folder, task, synthetic, cases, images, mpps)
