"""The charts of a benchmark: accuracy by head, DEMIPL's ablation, and how attention is spread."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from histomark.heads.shallow.names import EMBEDDING_HEADS
from histomark.report.drawing import ACCENT, FAINT, FULL, INK, as_svg, panels
from histomark.storage import atomic_path, remove

ABLATION = {
    "demipl": "DEMIPL",
    "demipl-md": "-MD: no attention loss",
    "demipl-pr": "-PR: label weights without momentum",
    "demipl-av": "-AV: label weights left uniform",
}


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
                partial.write_bytes(figure)


@as_svg
def accuracy_chart(heads: dict[str, Any]) -> Figure:
    figure = Figure((FULL, 0.8 + 0.34 * len(heads)))
    axes = figure.subplots()
    for row, head in enumerate(heads.values()):
        mean, deviation = head["accuracy"]["value"], head["accuracy"]["std"]
        splits = [split["accuracy"] for split in head["splits"]]
        axes.barh(row, mean, height=0.66, xerr=deviation, color=FAINT, ecolor=INK, capsize=4)
        axes.plot(splits, np.full(len(splits), row), ".", color=ACCENT, clip_on=False)
        axes.text(1.02, row, f"{mean:.3f}", va="center")
    axes.set_yticks(range(len(heads)), list(heads))
    axes.set(xlim=(0, 1), ylim=(len(heads) - 0.5, -0.5))
    axes.set_xlabel("Test accuracy: the mean, its deviation, and a dot for each split")
    return figure


@as_svg
def attention_histograms(heads: dict[str, Any]) -> Figure:
    figure, grid = panels(len(heads), most_columns=4, height=2.6)
    for axes, (name, head) in zip(grid, heads.items(), strict=True):
        counts = np.array(head["attention_counts"])
        edges = np.linspace(0, 1, len(counts) + 1)
        axes.bar(edges[:-1], 100 * counts / counts.sum(), edges[1], align="edge", color=ACCENT, ec="white")
        axes.set(title=name, xlim=(0, 1), ylim=(0, 100), xlabel="Attention / the bag's highest")
    figure.supylabel("Test instances (%)", fontsize="medium")
    return figure
