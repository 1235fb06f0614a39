"""Encoders, methods and heads side by side, on the same cases and folds (PLCC, Tables IV to VI)."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histomark.errors import HistomarkError
from histomark.evaluation.bootstrap import TAIL
from histomark.evaluation.evaluate import Scorer, differences, estimates
from histomark.report.comparison_charts import comparison_figures
from histomark.report.comparison_maps import RegionShares, region_shares, side_by_side
from histomark.report.finding import Finding, cautions
from histomark.report.flow import cohort_flow
from histomark.report.methods import describe_cohort, describe_evaluation
from histomark.report.page import write_page
from histomark.report.results import Cell, Comparison
from histomark.report.wording import METRICS, count, number, series, with_interval
from histomark.report.write import measure
from histomark.storage import write_csv

Row = dict[str, Any]

_FACTORS = ("encoder", "method", "head")
_FIRST_METRICS = ("accuracy", "macro_auc", "macro_f1")


def write_comparison(out: Path, comparison: Comparison) -> pd.DataFrame:
    """Write comparison.csv, the figures and the page, and return the table."""
    results = comparison.cells[comparison.reference].results
    metrics, scorer = measure(results), Scorer(results.predictions)
    lead = metrics["lead_metric"]
    shares = region_shares(comparison)
    rows = _rows(comparison, scorer, shares)
    table = pd.DataFrame(map(_flat, rows))
    write_csv(out / "comparison.csv", table)
    ranked = sorted(rows, key=lambda row: -(row["metrics"][lead]["value"] or 0))
    warnings = (line for cell in comparison.cells for line in cautions(cell.results, metrics["audit"]))
    write_page(
        out,
        "comparison.html",
        results,
        figures=comparison_figures(ranked, scorer.truth, lead),
        rows=rows,
        lead=lead,
        extras=list(dict.fromkeys(name for row in rows for name in row["extras"])),
        finding=_finding(ranked, metrics),
        cautions=[*dict.fromkeys(warnings), *shares.notes],
        flow=cohort_flow(results),
        shares=shares,
        maps=side_by_side(comparison, [row["name"] for row in rows], shares),
        methods=" ".join([describe_cohort(results), _design(rows), *describe_evaluation(results)]),
    )
    return table


def _rows(comparison: Comparison, scorer: Scorer, shares: RegionShares) -> list[Row]:
    recipes = [
        {factor: getattr(cell.results.recipe, factor) or "imported" for factor in _FACTORS}
        for cell in comparison.cells
    ]
    varied = [factor for factor in _FACTORS if len({recipe[factor] for recipe in recipes}) > 1] or ["method"]
    names = [" + ".join(recipe[factor] for factor in varied) for recipe in recipes]
    rows = []
    for index, (cell, recipe) in enumerate(zip(comparison.cells, recipes, strict=True)):
        probabilities = _aligned(cell, scorer)
        draws = scorer.draws(probabilities)
        rows.append(
            recipe
            | {
                "name": names[index] + f" ({index + 1})" * (names.count(names[index]) > 1),
                "cell": cell,
                "is_reference": index == comparison.reference,
                "probabilities": probabilities,
                "metrics": estimates(draws),
                "differences": differences(draws, scorer.own_draws),
                "p_value": scorer.chance(probabilities)["p_value"],
                "extras": shares.columns(index),
            }
        )
    return rows


def _aligned(cell: Cell, scorer: Scorer) -> np.ndarray:
    """The cell's probabilities for the reference's scored cases, in their order."""
    predictions = cell.results.predictions
    row = {case.name: index for index, case in enumerate(predictions.cases)}
    if row.keys() != {case.name for case in scorer.predictions.cases}:
        raise HistomarkError(
            f"{cell.folder} predicts other cases than the reference does, so the two cannot be paired. "
            "Its slides.csv says which slides it skipped; compare again without them."
        )
    return predictions.probabilities[[row[scorer.predictions.cases[index].name] for index in scorer.rows]]


def _flat(row: Row) -> Row:
    names = dict.fromkeys([*_FIRST_METRICS, *row["metrics"]])
    flat = {factor: row[factor] for factor in _FACTORS} | {
        name: row["metrics"][name]["value"] for name in names
    }
    flat |= row["extras"] | {"reference": row["is_reference"]}
    for name in names:
        flat |= {f"{name}_{end}": row["metrics"][name][end] for end in ("low", "high")}
        gap = row["differences"][name]
        flat |= {
            f"{name}_diff": gap["value"],
            f"{name}_diff_low": gap["low"],
            f"{name}_diff_high": gap["high"],
        }
    return flat


def _finding(ranked: Sequence[Row], metrics: Mapping[str, Any]) -> Finding:
    lead, cases = metrics["lead_metric"], metrics["cases"]
    if metrics[lead]["value"] is None:
        why = "Under two classes are the whole label of a held-out case, so no model has a macro AUC."
        cure = "If the labels are a status, such as positive and negative, leave out --task."
        return Finding("These labels cannot rank the models", (why, cure), "warning")
    best, reference = ranked[0], next(row for row in ranked if row["is_reference"])
    sentences = [
        f"{count(len(ranked), 'model')} learnt from the same folds and met the same "
        f"{count(cases, 'held-out case')}. {METRICS[lead]} runs from "
        f"{number(ranked[-1]['metrics'][lead]['value'])} to {with_interval(best['metrics'][lead])}; "
        "0.50 is chance.",
        *_yardsticks(metrics),
    ]
    if len(ranked) > 1:
        sentences.append(_against_reference(ranked, reference, lead))
        sentences.append(
            "The best of several is flattered by having been chosen, and the intervals allow neither for "
            "that nor for the luck of training. Confirm it on another cohort."
        )
    # Bonferroni: among many models, one would pass by luck.
    if all(row["p_value"] is None or row["p_value"] >= TAIL / len(ranked) for row in ranked):
        why = "Shuffled labels could well do as much, once the number of models tried is allowed for."
        if (best["metrics"][lead]["high"] or 0) > 0.7:
            why += " The cases are too few to rule a signal out, either."
        sentences.insert(1, why)
        return Finding("The models are no better than chance", tuple(sentences), "warning")
    tied = sum(row["metrics"][lead]["value"] == best["metrics"][lead]["value"] for row in ranked) - 1
    title = f"The highest AUC is that of {best['name']}" + (f" and {count(tied, 'other')}" if tied else "")
    return Finding(title, tuple(sentences))


def _yardsticks(metrics: Mapping[str, Any]) -> Iterator[str]:
    if linear := metrics.get("baselines", {}).get("linear"):
        yield f"A linear model on mean features gets {with_interval(linear[metrics['lead_metric']])}."
    if (effect := metrics.get("site_effect")) and effect["site_predicts_label"]:
        held_out = metrics["audit"] and metrics["audit"]["sites_held_out"]
        yield (
            f"There is a site effect: the site alone, with no image, gets "
            f"{with_interval(effect['site_alone'])}. "
            + ("These folds hold sites out." if held_out else "These folds let a model profit from it.")
        )


def _against_reference(ranked: Sequence[Row], reference: Row, lead: str) -> str:
    gaps: Mapping[str, Any] = {row["name"]: row["differences"][lead] for row in ranked}
    sides = {
        "ahead of": [name for name, gap in gaps.items() if (gap["low"] or 0) > 0],
        "behind": [name for name, gap in gaps.items() if (gap["high"] or 0) < 0],
    }
    clear = [f"Clearly {side} it: {series(names)}." for side, names in sides.items() if names]
    return " ".join([f"The reference is {reference['name']}.", *(clear or ["None clearly differs from it."])])


def _design(rows: Sequence[Row]) -> str:
    tried = (
        f"{factor}{'s' * (len(names) > 1)} {series(names)}"
        for factor in _FACTORS
        for names in [list(dict.fromkeys(row[factor] for row in rows))]
    )
    return f"Models were trained on identical folds with the {'; the '.join(tried)}."
