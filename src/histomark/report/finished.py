"""A folder that `run` or `predict` wrote, read back for the viewer and for export."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from histomark.errors import HistomarkError, listing
from histomark.inventory import Source
from histomark.progress import log
from histomark.report.tiles import read_tiles, tiles_path
from histomark.slides.discover import find_slides, slide_stem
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
        images |= _find_again(images, slides)
    return FinishedStudy(folder, task, synthetic, cases, images, mpps)


def _find_again(images: Mapping[str, Path | None], root: Path) -> dict[str, Path]:
    sources = find_slides(root).sources
    by_name = {source.name.casefold(): source.path for source in sources}
    found = _by_unique_stem(images, sources)
    found |= {name: by_name[name.casefold()] for name in images if name.casefold() in by_name}
    if not found:
        raise HistomarkError(
            f"{root} holds none of this study's slides ({listing(images)}). Give the folder that does."
        )
    lost = [name for name, path in images.items() if name not in found and not (path and path.exists())]
    if lost:
        log.warning("Not found under %s: %s.", root, listing(lost))
    return found


def _by_unique_stem(images: Mapping[str, Path | None], sources: Sequence[Source]) -> dict[str, Path]:
    """Names depend on a file's neighbours, so a moved slide may have another. Never guess between two."""
    wanted = {name: (slide_stem(path.name) if path else name).casefold() for name, path in images.items()}
    stems = [slide_stem(source.path.name).casefold() for source in sources]
    offered = {stem: source.path for stem, source in zip(stems, sources, strict=True)}
    claims, files = Counter(wanted.values()), Counter(stems)
    return {name: offered[stem] for name, stem in wanted.items() if claims[stem] == files[stem] == 1}
