"""A methods paragraph for a paper, and the versions behind it."""

import platform
from collections.abc import Iterator, Mapping
from importlib import metadata
from typing import Any

from histomark.evaluation.bootstrap import RESAMPLES
from histomark.report.results import Results
from histomark.report.wording import count, series

_PACKAGES = ("histomark", "torch", "timm", "openslide-python", "numpy", "scipy", "scikit-learn")
_DESIGNS = {
    "site": "{folds}-fold cross-validation that held out whole sites",
    "patient": "{folds}-fold cross-validation by patient, stratified by label",
    "fold column": "cross-validation over {folds} folds given in advance",
    "split": "one split into training and test patients",
}
_GLOSSES = {
    "plcc": "PLCC gives each tile the tissues that its slide may hold as candidates, and resolves them "
    "by contrastive learning with a queue for each class.",
    "mixture-em": "That method takes each slide to be a mixture of the tissues that its class may hold, "
    "and fits it by expectation maximisation.",
    "mixture": "The head scores each class by the likelihood of the tiles under the mixtures that it allows.",
    "mixture-clam": (
        "The head averages, two to one, each class's likelihood under the tissue mixtures that it allows, "
        "and a CLAM attention head."
    ),
}


def versions() -> dict[str, str]:
    found: dict[str, str] = {}
    for name in _PACKAGES:
        for distribution in metadata.distributions(name=name):
            found.setdefault(name, distribution.version)
    return found | {"Python": platform.python_version()}


def flat_settings(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from flat_settings(value, f"{prefix}{name}.")
        elif value not in (None, [], ()):
            yield f"{prefix}{name}", ", ".join(map(str, value)) if isinstance(value, list | tuple) else value


def methods_paragraph(results: Results) -> str:
    return " ".join([describe_cohort(results), *_model(results), *describe_evaluation(results)])


def describe_cohort(results: Results) -> str:
    cases = results.cohort.cases
    sites = {case.site for case in cases if case.site}
    slides = count(
        sum(len(case.slides) for case in cases), "synthetic slide" if results.synthetic else "slide"
    )
    sets = sum(len(case.label) > 1 for case in cases)
    return (
        f"We analysed {slides} of {count(len({case.patient for case in cases}), 'patient')}"
        + (f" from {count(len(sites), 'site')}" if sites else "")
        + f", as {count(len(cases), 'case')}, to tell apart {series(results.predictions.task.classes)}."
        + (f" For {count(sets, 'case')} the label was a set of possible classes." if sets else "")
    )


def _model(results: Results) -> Iterator[str]:
    recipe = results.recipe
    if recipe.tile_px and recipe.mpp:
        yield f"Tissue was cut into {recipe.tile_px} px tiles at {recipe.mpp:g} \N{MICRO SIGN}m/px."
    if recipe.encoder:
        early = ", taking the averages of its earlier stages" * (recipe.settings.get("layers") == "early")
        yield f"Tiles were encoded with {recipe.encoder}{early}."
    else:
        yield "Tile features were imported, from an encoder that their files do not name."
    if recipe.method == "frozen":
        yield f"The features were left as they were, and the {recipe.head} head pooled them for each case."
    else:
        tuned = "the whole encoder" if recipe.tune == "full" else "a small network on the frozen features"
        yield (
            f"The {recipe.method} method trained {tuned}, on each fold's training patients alone, "
            f"and the {recipe.head} head pooled the tiles of each case."
        )
    yield from (_GLOSSES[name] for name in (recipe.method, recipe.head) if name in _GLOSSES)
    if (members := recipe.settings.get("members") or 1) > 1:
        yield f"Each fold averaged {members} such models, with different validation patients."
    if recipe.settings.get("blend"):
        yield (
            "Validation patients chose between the head, a model of each case's mean features and their "
            "deviations (kernel ridge and logistic regression, averaged), and a blend of the two."
        )
    if idle := results.uses_head.count(False):
        yield (
            f"In {idle} of {count(len(results.uses_head), 'fold')} the head did not earn a weight by "
            "Schwarz's criterion, and the model of mean features alone made the prediction."
        )


def describe_evaluation(results: Results) -> Iterator[str]:
    predictions = results.predictions
    if results.plan:
        design = _DESIGNS[results.plan.kind].format(folds=len(results.plan.folds))
        yield f"Performance was measured by {design}."
    else:
        yield "The saved model was applied unchanged, averaging over its folds."
    yield (
        "Probabilities were calibrated, with a temperature and a bias for each class, on validation patients "
        f"set aside from training, who also fixed {predictions.coverage:.0%} conformal label sets."
    )
    if len(predictions.scored):
        yield (
            f"Metrics were computed on the {count(len(predictions.scored), 'unseen case')} with a label of "
            "one class; AUC is the unweighted mean of each class against the rest. "
            + "An endpoint also counted the sets that answer it. "
            * bool(predictions.task.endpoints)
            + "Intervals are 95% "
            f"percentile intervals from {RESAMPLES:,} resamples of patients, and differences are paired."
        )
    yield f"Software: {series([f'{name} {version}' for name, version in versions().items()])}."
