"""The figures of a comparison."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from histomark.report import drawing
from histomark.report.charts import MOST_LINES, class_legend
from histomark.report.drawing import FAINT, FULL, as_svg, short
from histomark.report.palette import class_colours, distinct_colours
from histomark.task.task import Task

Rows = Sequence[Mapping[str, Any]]

MOST_CURVES, MOST_QUEUES = 6, 6
_MOST_KEYS = 400  # of all classes together, which t-SNE lays out in about a second


def comparison_figures(ranked: Rows, truth: np.ndarray, lead: str) -> dict[str, bytes]:
    """SVG by name, from the comparison's rows, best first."""
    task = ranked[0]["cell"].results.predictions.task
    figures = {}
    if len(np.unique(truth)) > 1:
        others = [row for row in ranked if not row["is_reference"]][: MOST_CURVES - 1]
        figures["differences"] = differences(ranked, lead)
        figures["roc"] = roc_by_class([row for row in ranked if row["is_reference"]] + others, truth, task)
    # Queues belong to the tile model, which heads share.
    queued = {
        (row["encoder"], row["method"]): row["cell"].queues
        for row in ranked
        if row["cell"].queues is not None
    }
    one_encoder = len({row["encoder"] for row in ranked}) == 1
    named = {
        method if one_encoder else f"{encoder} + {method}": keys for (encoder, method), keys in queued.items()
    }
    if named:
        figures["queues"] = queues(dict(list(named.items())[:MOST_QUEUES]), task)
    return figures


@as_svg
def differences(rows: Rows, lead: str) -> Figure:
    figure = Figure((FULL, 0.8 + 0.24 * len(rows)))
    own, gap = figure.subplots(1, 2)
    drawing.forest(own, [row["metrics"][lead] for row in rows], [short(row["name"], 44) for row in rows])
    drawing.forest(gap, [row["differences"][lead] for row in rows], None)
    gap.axvline(0, color=FAINT, linestyle="--", linewidth=1, zorder=0)
    own.set_xlabel("Macro AUC")
    gap.set_xlabel("Paired difference from the reference")
    return figure


@as_svg
def roc_by_class(rows: Rows, truth: np.ndarray, task: Task) -> Figure:
    """PLCC, Fig. 4."""
    present = np.unique(truth)[:MOST_LINES]
    figure, grid = drawing.panels(len(present), 4, 2.9)
    for axes, index in zip(grid, present, strict=True):
        drawing.diagonal(axes)
        lines = [
            drawing.roc_line(
                axes, row["probabilities"][:, index], truth == index, color=colour, linewidth=1.2
            )
            for row, colour in zip(rows, distinct_colours(len(rows)), strict=True)
        ]
        axes.set(title=short(task.classes[index]), xlabel="1 \N{MINUS SIGN} specificity")
        axes.set(xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
    grid[0].set_ylabel("Sensitivity")
    figure.legend(lines, [short(row["name"], 44) for row in rows], loc="outside upper left", ncols=3)
    return figure


@as_svg
def queues(by_name: Mapping[str, np.ndarray], task: Task) -> Figure:
    """t-SNE of each model's queues (class, slot, dim), as in PLCC's Fig. 6."""
    from sklearn.manifold import TSNE

    figure, grid = drawing.panels(len(by_name), 3, 3.2)
    for axes, (name, keys) in zip(grid, by_name.items(), strict=True):
        classes, slots, _ = keys.shape
        chosen = np.linspace(0, slots - 1, min(slots, max(2, _MOST_KEYS // classes))).astype(int)
        points = keys[:, chosen].reshape(classes * len(chosen), -1)
        tsne = TSNE(perplexity=min(30, len(points) / 4), max_iter=500, init="random", random_state=0)
        places = tsne.fit_transform(points).reshape(classes, -1, 2)
        dots = [
            axes.scatter(own[:, 0], own[:, 1], 9, color=colour, linewidths=0, alpha=0.8)
            for own, colour in zip(places, class_colours(task), strict=True)
        ]
        axes.set(title=short(name, 40), xticks=[], yticks=[])
        axes.spines[:].set(visible=True, color=FAINT)
    class_legend(figure, dots, task.tissue_names)
    return figure
