"""The figures of a study."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from histomark.evaluation.endpoints import questions, triage_curve
from histomark.evaluation.metrics import confidence_bins
from histomark.evaluation.predictions import Predictions
from histomark.report import drawing
from histomark.report.drawing import ACCENT, FAINT, FULL, GREY, HALF, INK, as_svg, short
from histomark.report.palette import class_colours, distinct_colours
from histomark.report.results import Results, TrainingCurves
from histomark.task.task import Task

MOST_LINES = 12
MOST_SITES, FEWEST_AT_SITE = 20, 10
_MOST_POINTS = 300


def study_figures(results: Results, metrics: Mapping[str, Any]) -> dict[str, bytes]:
    """SVG by name, for the figures that these results allow."""
    predictions, figures = results.predictions, {}
    if metrics["cases"]:
        figures["confusion"] = confusion(np.array(metrics["confusion"]), predictions.task)
        figures["reliability"] = reliability(predictions)
    if metrics["macro_auc"]["value"] is not None:
        figures["roc"] = roc(predictions, metrics["by_class"])
        figures["triage"] = triage(predictions)
        if metrics["site_effect"]:
            overall = metrics[metrics["lead_metric"]]["value"]
            figures["sites"] = sites(metrics["by_site"], overall, predictions.task)
    curves = [one for one in results.curves if len(one.steps)]
    if any(one.losses for one in curves):
        figures["losses"] = losses(curves)
    if labelled := [one for one in curves if one.pseudo_labels is not None and one.pseudo_labels.any()]:
        figures["pseudo_labels"] = pseudo_labels(labelled[0], predictions.task)
    return figures


@as_svg
def roc(predictions: Predictions, by_class: Mapping[str, Any]) -> Figure:
    figure, axes = drawing.square("1 \N{MINUS SIGN} specificity", "Sensitivity")
    drawing.diagonal(axes)
    task, probabilities = predictions.task, predictions.probabilities[predictions.scored]
    lines = {
        f"{short(name)} ({by_class[name]['auc']['value']:.2f})": drawing.roc_line(
            axes, probabilities[:, index], predictions.truth == index, color=colour
        )
        for index, (name, colour) in enumerate(zip(task.classes, class_colours(task), strict=True))
        if by_class[name]["auc"]["value"] is not None
    }
    if len(lines) <= MOST_LINES:
        axes.legend(lines.values(), lines, loc="lower right", title="Class (AUC)", alignment="left")
    return figure


@as_svg
def confusion(matrix: np.ndarray, task: Task) -> Figure:
    figure = Figure((HALF, 3.9))
    axes = figure.subplots()
    shares = matrix / matrix.sum(axis=1, keepdims=True).clip(1)
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1.1, edgecolors="white", linewidth=8 / len(matrix))
    if len(matrix) <= MOST_LINES:
        for (row, column), cases in np.ndenumerate(matrix):
            colour = "white" if shares[row, column] > 0.6 else INK if cases else GREY
            axes.text(column + 0.5, row + 0.5, f"{cases:,}", ha="center", va="center", color=colour)
        names, middles = [short(name, 16) for name in task.classes], np.arange(len(matrix)) + 0.5
        crowded = max(map(len, names)) * len(names) > 42
        axes.set_xticks(middles, names, rotation=35 * crowded, ha="right" if crowded else "center")
        axes.set_yticks(middles, names)
    axes.set(xlabel="Predicted", ylabel="Label", ylim=(len(matrix), 0))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure


@as_svg
def reliability(predictions: Predictions) -> Figure:
    figure, axes = drawing.square("Probability given to the likeliest class", "Share that was right")
    drawing.diagonal(axes)
    confidence = predictions.probabilities[predictions.scored].max(axis=1)
    right = predictions.predicted[predictions.scored] == predictions.truth
    _, bins, cases = np.unique(confidence_bins(confidence), return_inverse=True, return_counts=True)
    said, happened = (np.bincount(bins, values) / cases for values in (confidence, right))
    axes.plot(said, happened, color=ACCENT, linewidth=0.8, alpha=0.5)
    axes.scatter(said, happened, 12 + 200 * cases / cases.sum(), color=ACCENT, linewidths=0, clip_on=False)
    for x, y, size in zip(said, happened, cases, strict=True):
        offset = (0, -16 if y > 0.9 else 10)
        axes.annotate(
            f"{size:,}", (x, y), offset, textcoords="offset points", ha="center", color=GREY, size=8
        )
    return figure


@as_svg
def triage(predictions: Predictions) -> Figure:
    figure, axes = drawing.square("Share of tests saved", "Share of positives still tested")
    drawing.diagonal(axes, 1, 0)
    lines = {}
    asked = [(name, one) for name, one in questions(predictions).items() if one.positive.any()][:MOST_LINES]
    colours = dict(zip((name for name, _ in asked), distinct_colours(len(asked)), strict=True))
    if not predictions.task.endpoints:
        colours = dict(zip(predictions.task.classes, class_colours(predictions.task), strict=True))
    for name, question in asked:
        sensitivity, saved = triage_curve(question, np.ones((len(question.scores), 1)))
        [lines[short(name)]] = axes.plot(saved, sensitivity, color=colours[name])
    axes.legend(lines.values(), lines, loc="lower left")
    return figure


@as_svg
def sites(by_site: Mapping[str, Any], overall: float, task: Task) -> Figure:
    largest = dict(sorted(by_site.items(), key=lambda item: -item[1]["cases"])[:MOST_SITES])
    figure = Figure((FULL, 1.2 + 0.22 * len(largest)))
    mix, aucs = figure.subplots(1, 2)
    counts = np.array([site["class_counts"] for site in largest.values()])
    shares = counts / counts.sum(axis=1, keepdims=True)
    starts, rows = shares.cumsum(axis=1) - shares, np.arange(len(counts))
    bars = [
        mix.barh(rows, shares[:, index], 0.72, starts[:, index], color=colour)
        for index, colour in enumerate(class_colours(task))
    ]
    mix.set_yticks(rows, [f"{short(name)} ({site['cases']:,})" for name, site in largest.items()])
    mix.set(xlim=(0, 1), ylim=(len(rows) - 0.4, -0.6), xlabel="Share of the site's cases")
    mix.tick_params(axis="y", length=0)
    mix.spines["left"].set_visible(False)
    drawing.forest(
        aucs,
        [site["macro_auc"] if site["cases"] >= FEWEST_AT_SITE else {} for site in largest.values()],
        None,
    )
    aucs.axvline(0.5, color=FAINT, linestyle="--", linewidth=1, zorder=0)
    aucs.axvline(overall, color=GREY, linewidth=0.8, zorder=0)
    aucs.set(xlim=(-0.02, 1.02), xlabel="Macro AUC within the site")
    class_legend(figure, bars, task.classes)
    return figure


@as_svg
def losses(curves: Sequence[TrainingCurves]) -> Figure:
    names = list(dict.fromkeys(name for one in curves for name in one.losses))
    figure, grid = drawing.panels(len(names), 4, 2.3)
    for axes, name in zip(grid, names, strict=True):
        for one in (one for one in curves if name in one.losses):
            axes.plot(_thinned(one.steps), _thinned(one.losses[name]), color=ACCENT, linewidth=1, alpha=0.6)
        axes.set(title=short(name.replace("_", " ")), xlabel="Step")
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    return figure


@as_svg
def pseudo_labels(curves: TrainingCurves, task: Task) -> Figure:
    counts = _thinned(curves.pseudo_labels)
    shares = counts / counts.sum(axis=2, keepdims=True).clip(1e-9)
    shown = np.flatnonzero(counts.any(axis=(0, 2)))[:MOST_LINES]  # a class named only in sets has no slides
    figure, grid = drawing.panels(len(shown), 5, 2.4)
    for index, axes in zip(shown, grid, strict=True):
        areas = axes.stackplot(_thinned(curves.steps), shares[:, index].T, colors=class_colours(task))
        axes.set(
            title=f"{short(task.classes[index], 16)} slides", xlabel="Step", ylim=(0, 1), yticks=[0, 0.5, 1]
        )
        axes.xaxis.set_major_locator(MaxNLocator(3, integer=True))
        axes.margins(x=0)
    grid[0].set_ylabel("Share of tiles")
    class_legend(figure, areas, task.tissue_names)
    return figure


def class_legend(figure: Figure, marks: Sequence[Any], names: Sequence[str]) -> None:
    if len(names) <= MOST_LINES:
        figure.legend(marks, [short(name) for name in names], loc="outside upper left", ncols=6)


def _thinned(values: Any) -> np.ndarray:
    """At most a few hundred points, each the mean of a run of neighbours."""
    runs = np.array_split(np.asarray(values, dtype=float), min(len(values), _MOST_POINTS))
    return np.array([run.mean(axis=0) for run in runs])
