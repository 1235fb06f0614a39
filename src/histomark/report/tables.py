"""The files of a study that programs read."""

from typing import Any

import pandas as pd

from histomark.evaluation.predictions import UNLIKE_TRAINING, Predictions
from histomark.report.results import Results
from histomark.storage import FORMAT_VERSION
from histomark.task.task import format_label


def case_records(predictions: Predictions) -> list[dict[str, Any]]:
    classes = predictions.task.classes
    return [
        {
            "name": case.name,
            "patient": case.patient,
            "slides": list(case.slides),
            "label": format_label(case.label),
            "site": case.site,
            "fold": predictions.folds[row] if predictions.folds else None,
            "predicted": classes[predictions.predicted[row]],
            "probabilities": predictions.probabilities[row].tolist(),
            "label_set": format_label(tuple(classes[c] for c in predictions.label_sets[row].nonzero()[0])),
            "flags": predictions.flags[row],
        }
        for row, case in enumerate(predictions.cases)
    ]


def predictions_table(predictions: Predictions) -> pd.DataFrame:
    columns = [f"p_{name}" for name in predictions.task.classes]
    return pd.DataFrame(
        {
            "patient": record["patient"],
            "slides": "|".join(record["slides"]),
            **{name: record[name] for name in ("label", "fold", "predicted")},
            **dict(zip(columns, record["probabilities"], strict=True)),
            "label_set": record["label_set"],
            "case": record["name"],
            "site": record["site"],
            "resolved": resolved,
            "flags": "; ".join(record["flags"]),
        }
        for record, resolved in zip(case_records(predictions), predictions.resolved, strict=True)
    )


def slides_table(results: Results) -> pd.DataFrame:
    predictions = results.predictions
    held_out = dict(zip((case.name for case in predictions.cases), predictions.resolved, strict=True))
    resolved = {**results.resolved, **held_out}
    used = [
        {
            "slide": name,
            "status": "used",
            "mpp": results.slides[name].mpp,
            "tiles": results.slides[name].tiles,
            "case": case.name,
            "resolved": resolved.get(case.name),
            "note": "; ".join(
                filter(
                    None, [UNLIKE_TRAINING * (name in predictions.unlike_training), results.slides[name].note]
                )
            ),
        }
        for case in results.cohort.cases
        for name in case.slides
    ]
    skipped = [
        {"slide": one.name, "status": "skipped", "reason": one.reason} for one in results.cohort.skipped
    ]
    columns = ["slide", "status", "reason", "mpp", "tiles", "case", "resolved", "note"]
    # As objects, so that a gap in the column does not turn counts of tiles into decimals.
    table = pd.DataFrame([*used, *skipped], columns=columns, dtype=object)
    return table.where(table.notna(), "")


def study_record(results: Results) -> dict[str, Any]:
    """What the viewer needs to find and show each predicted case."""
    slides = {name: results.slides[name] for case in results.predictions.cases for name in case.slides}
    return {
        "format_version": FORMAT_VERSION,
        "kind": results.kind,
        "synthetic": results.synthetic,
        "task": results.predictions.task.to_dict(),
        "cases": case_records(results.predictions),
        "slides": {
            name: {
                "path": facts.image and str(facts.image.absolute()),
                "mpp": facts.mpp,
                "tiles": facts.tiles,
            }
            for name, facts in slides.items()
        },
    }
