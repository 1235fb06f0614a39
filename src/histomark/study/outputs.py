"""What a command hands back to Python, and what makes two runs the same study."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from histomark.study.config import as_plain
from histomark.study.settings import MachineSettings, PlaceSettings

if TYPE_CHECKING:
    import pandas as pd

    from histomark.report.results import Results

RESULTS = (
    "report.html",
    "metrics.json",
    "predictions.csv",
    "slides.csv",
    "study.json",
    "settings.toml",
    "tiles",
    "figures",
)


@dataclass(frozen=True)
class Outputs:
    folder: Path | None  # None if nothing was kept on disk
    metrics: Mapping[str, Any] = field(repr=False)  # as in metrics.json
    predictions: "pd.DataFrame" = field(repr=False)  # as in predictions.csv
    finding: str = ""  # the report's opening, in plain sentences
    cautions: tuple[str, ...] = ()  # what the report says to beware of

    @property
    def report(self) -> Path | None:
        return self.folder and self.folder / "report.html"


def publish(staged: Path, results: "Results", out: Path | None) -> Outputs:
    """Write the tables, figures and page to `staged`, on their way to `out`."""
    from histomark.report.finding import cautions, finding  # matplotlib is slow to import
    from histomark.report.tables import predictions_table
    from histomark.report.write import write_results

    metrics = write_results(staged, results)
    found = finding(results, metrics)
    return Outputs(
        out,
        metrics,
        predictions_table(results.predictions),
        "\n".join([found.title, *found.sentences]),
        tuple(cautions(results, metrics["audit"])),
    )


def identity(command: str, input: Path, labels: Path | None, settings: BaseModel) -> dict[str, Any]:
    """Running these again may update a folder, as when a slide is mended. Anything else is another study."""
    elsewhere = {*MachineSettings.model_fields, *PlaceSettings.model_fields}
    chosen = {name: value for name, value in as_plain(settings).items() if name not in elsewhere}
    chosen["the table"] = labels
    for name in ("the table", "task", "splits", "slide_table"):
        if chosen.get(name) and Path(chosen[name]).is_file():
            chosen[name] = hashlib.sha256(Path(chosen[name]).read_bytes()).hexdigest()
    return {"the command": command, "the input folder": str(input.resolve()), **chosen}


def paths_in(settings: BaseModel) -> list[Path]:
    values = (value for _, value in settings if isinstance(value, str | Path))
    return [Path(value) for value in values if Path(value).is_absolute()]
