"""The charts of a benchmark: accuracy by head, DEMIPL's ablation, and how attention is spread."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from histomark.heads.shallow.names import EMBEDDING_HEADS
from histomark.report.palette import distinct_colours
from histomark.storage import atomic_path, remove

ABLATION = {
    "demipl": "DEMIPL",
    "demipl-md": "-MD: no attention loss",
    "demipl-pr": "-PR: label weights without momentum",
    "demipl-av": "-AV: label weights left uniform",
}
PANELS_IN_A_ROW = 4


def write_figures(folder: Path, heads: dict[str, Any]) -> None:
    """From the `heads` of metrics.json. A chart that these heads do not call for is removed."""
    variants = {title: heads[name] for name, title in ABLATION.items() if name in heads}
    attending = {name: head for name, head in heads.items() if name not in EMBEDDING_HEADS}
    figures = {
        "accuracy": accuracy_chart(heads),
        "ablation": accuracy_chart(variants) if len(variants) > 1 else None,
        "attention": attention_histograms(attending) if attending else None,
    }
    for name, figure in figures.items():
        if figure is None:
            remove(folder / f"{name}.svg")
        else:
            with atomic_path(folder / f"{name}.svg") as partial:
                figure.savefig(partial, format="svg")


def accuracy_chart(heads: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(7, 1 + 0.36 * len(heads)), layout="constrained")
    axes = figure.subplots()
    dark, _, _, _, light = distinct_colours(5)
    for row, head in enumerate(heads.values()):
        mean, deviation = head["accuracy"]["value"], head["accuracy"]["std"]
        splits = [split["accuracy"] for split in head["splits"]]
        axes.barh(row, mean, height=0.66, xerr=deviation, color=light, capsize=4)
        axes.plot(splits, np.full(len(splits), row), ".", color=dark, clip_on=False)
        axes.text(1.02, row, f"{mean:.3f}", va="center")
    axes.set_yticks(range(len(heads)), list(heads))
    axes.set(
        xlim=(0, 1), ylim=(len(heads) - 0.5, -0.5), xlabel="Test accuracy: mean, deviation and each split"
    )
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def attention_histograms(heads: dict[str, Any]) -> Figure:
    columns, rows = min(len(heads), PANELS_IN_A_ROW), -(-len(heads) // PANELS_IN_A_ROW)
    figure = Figure(figsize=(2 + 2.2 * columns, 0.6 + 2.2 * rows), layout="constrained")
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for axes, (name, head) in zip(panels, heads.items(), strict=False):
        counts = np.array(head["attention_counts"])
        edges = np.linspace(0, 1, len(counts) + 1)
        axes.bar(
            edges[:-1],
            100 * counts / counts.sum(),
            edges[1],
            align="edge",
            color=distinct_colours(1),
            ec="white",
        )
        axes.set(title=name, xlim=(0, 1))
        axes.spines[["top", "right"]].set_visible(False)
    for unused in panels[len(heads) :]:
        unused.remove()
    figure.supxlabel("Attention, as a share of the bag's highest", fontsize="medium")
    figure.supylabel("Test instances (%)", fontsize="medium")
    return figure
