"""One self-contained page from a template, and its figures as files."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from histomark.errors import listing
from histomark.report import wording
from histomark.report.methods import flat_settings
from histomark.report.palette import attention_gradient, class_colours
from histomark.report.results import Results
from histomark.storage import atomic_path, write_text


def data_uri(content: bytes, kind: str = "jpeg") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def write_page(
    out: Path, template: str, results: Results, figures: Mapping[str, bytes], **content: Any
) -> None:
    """Write out/report.html and out/figures/<name>.svg."""
    with atomic_path(out / "figures") as folder:
        folder.mkdir()
        for name, svg in figures.items():
            (folder / f"{name}.svg").write_bytes(svg)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("histomark.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": wording.number,
        "interval": wording.interval,
        "counted": wording.count,
        "listing": listing,
        "data_uri": data_uri,
    }
    task = results.predictions.task
    page = environment.get_template(template).render(
        results=results,
        task=task,
        figures=figures,
        colours=dict(zip(task.classes, class_colours(task), strict=True)),
        attention_gradient=attention_gradient(),
        metric_names=wording.METRICS,
        baseline_names=wording.BASELINES,
        settings=list(flat_settings(results.recipe.settings)),
        notes=[
            *dict.fromkeys(
                [*results.cohort.notes, *(results.plan.notes if results.plan else ()), *results.notes]
            )
        ],
        **content,
    )
    write_text(out / "report.html", page)
