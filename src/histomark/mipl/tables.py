"""A benchmark's results as plain text, for the terminal and for results.txt."""

from statistics import fmean
from typing import Any

from histomark.terminal import aligned


def results_text(metrics: dict[str, Any]) -> str:
    """From the contents of metrics.json."""
    parts = ["\n".join([metrics["data"], *metrics["notes"]]), _accuracy_table(metrics["heads"])]
    if metrics["paired_tests"]:
        parts += [
            _tests_table(metrics["paired_tests"]),
            "p is a two-sided paired t-test over the splits. Splits share bags, so it finds too much;\n"
            "the corrected p allows for that. A dash: one split, or the same difference in all of them.",
        ]
    return "\n\n".join(parts) + "\n"


def _accuracy_table(heads: dict[str, Any]) -> str:
    rows = [
        (
            name,
            *(f"{head['accuracy'][part]:.3f}" for part in ("value", "std")),
            "{low:.3f} to {high:.3f}".format(**head["accuracy"]),
            f"{fmean(split['cpu_seconds'] for split in head['splits']):.1f}",
        )
        for name, head in heads.items()
    ]
    return aligned([("head", "accuracy", "deviation", "95% interval", "CPU s a split"), *rows])


def _tests_table(tests: list[dict[str, Any]]) -> str:
    rows = [
        (
            test["first"],
            test["second"],
            f"{test['difference']:+.3f}",
            *("-" if test[name] is None else f"{test[name]:.2g}" for name in ("p", "p_corrected")),
        )
        for test in tests
    ]
    return aligned([("head", "against", "difference", "p", "corrected p"), *rows])
