"""How the files that were given became the cases that were scored."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from histomark.report.results import Results
from histomark.report.wording import count
from histomark.task.task import format_label


@dataclass(frozen=True)
class Step:
    size: int
    what: str
    loss: str = ""  # what the step before it had and this one lacks


@dataclass(frozen=True)
class Flow:
    steps: list[Step]
    labels: list[tuple[str, int, int]]  # a label, its cases, and those of them that were predicted
    skipped: dict[str, list[str]]  # names by reason, the commonest first


def cohort_flow(results: Results) -> Flow:
    cohort, predictions = results.cohort, results.predictions
    slides = sum(len(case.slides) for case in cohort.cases)
    patients = len({case.patient for case in cohort.cases})
    steps = [
        Step(slides + len(cohort.skipped), "files and table rows"),
        Step(slides, "slides used", _loss({"skipped": len(cohort.skipped)})),
        Step(len(cohort.cases), f"cases, of {count(patients, 'patient')}"),
    ]
    if never_tested := len(cohort.cases) - len(predictions.cases):
        steps.append(Step(len(predictions.cases), "held out", _loss({"only for training": never_tested})))
    if results.kind != "prediction":
        sizes = predictions.labels.sum(axis=1)[predictions.unseen]
        lost = {
            "seen in training": int((~predictions.unseen).sum()),
            "labelled with a set": int((sizes > 1).sum()),
            "unlabelled": int((sizes == 0).sum()),
        }
        steps.append(Step(len(predictions.scored), "scored", _loss(lost)))
    return Flow(steps, _labels(results), _by_reason(results))


def _loss(sizes: dict[str, int]) -> str:
    return ", ".join(f"{size:,} {why}" for why, size in sizes.items() if size)


def _labels(results: Results) -> list[tuple[str, int, int]]:
    everyone = Counter(case.label for case in results.cohort.cases if case.label)
    predicted = Counter(case.label for case in results.predictions.cases)
    place = {name: index for index, name in enumerate(results.cohort.task.classes)}
    ordered = sorted(
        everyone, key=lambda label: (len(label), [place.get(name, len(place)) for name in label])
    )
    return [(format_label(label), everyone[label], predicted[label]) for label in ordered]


def _by_reason(results: Results) -> dict[str, list[str]]:
    """Reasons that differ only in the row or the file that they name are one reason."""
    names = defaultdict(list)
    for skipped in results.cohort.skipped:
        reason = re.sub(r"\brow \d+ of ", "a row of ", skipped.reason)
        if reason.startswith((f"{skipped.name}.", f"{skipped.name} ")) and not reason.startswith("a row"):
            reason = "The file " + reason.removeprefix(skipped.name).partition(" ")[2]
        names[reason].append(skipped.name)
    return dict(sorted(names.items(), key=lambda item: -len(item[1])))
