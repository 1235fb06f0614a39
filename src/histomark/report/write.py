"""Write out a finished study, external validation or prediction."""

from pathlib import Path
from typing import Any

from histomark.evaluation.audit import audit_split
from histomark.evaluation.baselines import fit_baselines
from histomark.evaluation.evaluate import evaluate
from histomark.report.charts import study_figures
from histomark.report.finding import by_endpoints_alone, cautions, finding
from histomark.report.flow import cohort_flow
from histomark.report.gallery import build_gallery
from histomark.report.methods import methods_paragraph
from histomark.report.page import write_page
from histomark.report.results import Results
from histomark.report.tables import case_records, predictions_table, slides_table, study_record
from histomark.storage import FORMAT_VERSION, write_csv, write_json


def measure(results: Results) -> dict[str, Any]:
    """The content of metrics.json."""
    cohort, plan, predictions = results.cohort, results.plan, results.predictions
    fitted = fit_baselines(cohort, plan, predictions.cases, results.mean_features) if plan else {}
    metrics = evaluate(predictions, {**fitted, **results.baselines})
    audit = audit_split(cohort, plan, results.mean_features) if plan else None
    # Folds that each hold one class have no AUC of their own.
    has_mean = metrics.get("fold_mean_auc", {}).get("value") is not None
    by_site = audit is not None and audit["sites_held_out"] and has_mean
    return metrics | {
        "lead_metric": "fold_mean_auc" if by_site else "macro_auc",
        "audit": audit,
        "classes": list(predictions.task.classes),
        "kind": results.kind,
        "format_version": FORMAT_VERSION,
    }


def write_tables(out: Path, results: Results) -> dict[str, Any]:
    """Write everything but the page and its figures, and return the metrics."""
    metrics = measure(results)
    write_csv(out / "predictions.csv", predictions_table(results.predictions))
    write_csv(out / "slides.csv", slides_table(results))
    write_json(out / "study.json", study_record(results))
    write_json(out / "metrics.json", metrics)
    return metrics


def write_results(out: Path, results: Results) -> dict[str, Any]:
    """Write the tables, the figures and the page, whose maps come from out/tiles; return the metrics."""
    metrics = write_tables(out, results)
    write_page(
        out,
        "study.html",
        results,
        figures=study_figures(results, metrics),
        metrics=metrics,
        by_classes=metrics["cases"] and not by_endpoints_alone(metrics),
        is_scored=metrics["cases"] or by_endpoints_alone(metrics),
        finding=finding(results, metrics),
        cautions=cautions(results, metrics["audit"]),
        flow=cohort_flow(results),
        gallery=build_gallery(out, results),
        cases=case_records(results.predictions),
        methods=methods_paragraph(results),
    )
    return metrics
