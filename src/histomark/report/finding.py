"""What was found and what to beware of, in plain sentences."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from histomark.errors import listing
from histomark.report.results import Results
from histomark.report.wording import count, number, p_value, series, with_interval

Metrics = Mapping[str, Any]

FEW_CASES = 20
_WIDE_INTERVAL = 0.25  # of AUC: it then spans weak and good alike
_TCGA_BARCODE = re.compile(r"TCGA-\w\w-\w{4}", re.IGNORECASE)
_RIVALS = {
    "linear": "a linear model on each case's mean features",
    "clinical": "a model of the clinical columns",
}
_LEAKS = {
    "in_training_and_test": "in both training and test, so the results flatter",
    "in_training_and_validation": "in both training and validation, so calibration flatters",
    "tested_twice": "tested in more than one fold",
    "copy_of_a_training_case": "tested on the very features of a training case, so look for copied slides",
}


@dataclass(frozen=True)
class Finding:
    title: str
    sentences: tuple[str, ...]
    tone: Literal["plain", "warning"] = "plain"


def finding(results: Results, metrics: Metrics) -> Finding:
    if by_endpoints_alone(metrics):
        return _endpoints(metrics)
    if not metrics["cases"]:
        return _unscored(results)
    parts = (_result, _chance, _site, _rivals, _label_sets)
    sentences = tuple(filter(None, (" ".join(part(results, metrics)) for part in parts)))
    beats_chance = metrics["chance"]["better_than_chance"]
    if beats_chance is None:
        return Finding("One class alone cannot show whether the model works", sentences, "warning")
    if not beats_chance:
        return Finding("The model is no better than chance", sentences, "warning")
    if metrics["site_effect"] and metrics["site_effect"]["explained_by_site"]:
        return Finding("The model beats chance, but that is largely explained by site", sentences, "warning")
    lead = metrics[metrics["lead_metric"]]
    if metrics["cases"] < FEW_CASES or (lead["high"] or 0) - (lead["low"] or 0) > _WIDE_INTERVAL:
        return Finding("The model beats chance, but the cases are too few to say by how much", sentences)
    auc = lead["value"]
    how = "well" if auc >= 0.85 else "moderately well" if auc >= 0.7 else "only weakly"
    return Finding(f"The model tells the classes apart {how}", sentences)


def by_endpoints_alone(metrics: Metrics) -> bool:
    """Labels such as `wild type` and `mutant` give no macro AUC, but they answer an endpoint."""
    return metrics["macro_auc"]["value"] is None and bool(_answered(metrics))


def _answered(metrics: Metrics) -> dict[str, Metrics]:
    return {name: row for name, row in metrics["by_endpoint"].items() if row["auc"]["value"] is not None}


def _endpoints(metrics: Metrics) -> Finding:
    answered = _answered(metrics)
    sentences = (
        *(
            f"For {name}, AUC is {with_interval(row['auc'])} on {count(row['cases'], 'unseen case')}, "
            f"{row['positives']:,} of them positive; 0.50 is chance."
            for name, row in answered.items()
        ),
        "Nothing here shows that the model tells apart the classes inside a set, or rules out a site effect.",
    )
    if all((row["auc"]["low"] or 0) <= 0.5 for row in answered.values()):
        return Finding("The model is no better than chance", sentences, "warning")
    return Finding(f"These labels can score only endpoints: {series(list(answered))}", sentences)


def _unscored(results: Results) -> Finding:
    predictions = results.predictions
    classes = predictions.task.classes
    shares = [f"{name} for {(predictions.predicted == index).sum():,}" for index, name in enumerate(classes)]
    single = int((predictions.label_sets.sum(axis=1) == 1).sum())
    why = "No case has a label" if results.kind == "prediction" else "No unseen case has a label of one class"
    return Finding(
        f"Predictions for {count(len(predictions.cases), 'case')}",
        (
            f"The likeliest class is {series(shares)}.",
            f"Each case has a label set, meant to hold its true class {predictions.coverage:.0%} of the "
            f"time. It narrows to one class for {single or 'none'} of them.",
            f"{why}, so nothing here says how often the model is right on these slides.",
        ),
    )


def _result(results: Results, metrics: Metrics) -> Iterator[str]:
    cases = count(metrics["cases"], "held-out case" if results.plan else "new case")
    auc = "macro AUC" if len(metrics["classes"]) > 2 else "AUC"
    if metrics["lead_metric"] == "fold_mean_auc":
        yield (
            f"On {cases}, each from a site that its model never saw, {auc} is "
            f"{with_interval(metrics['fold_mean_auc'])} as a mean over folds, and "
            f"{number(metrics['macro_auc']['value'])} pooled; 0.50 is chance."
        )
    elif metrics["macro_auc"]["value"] is not None:
        yield f"On {cases} {auc} is {with_interval(metrics['macro_auc'])}; 0.50 is chance."
    else:
        yield f"With {cases}, and only one class, there is no AUC."
    accuracy = f"The likeliest class is right in {with_interval(metrics['accuracy'], '.0%')} of cases"
    if priors := metrics["baselines"].get("priors"):
        accuracy += f", against {priors['accuracy']['value']:.0%} for always naming the commonest in training"
    yield f"{accuracy}."
    by_class = metrics["by_class"].items()
    if never := [name for name, row in by_class if row["cases"] and row["ppv"]["value"] is None]:
        yield f"No case is predicted to be {' or '.join(never)}."


def _chance(results: Results, metrics: Metrics) -> Iterator[str]:
    chance = metrics["chance"]
    if chance["better_than_chance"] is False:
        yield (
            "This cohort shows no signal: shuffled labels could well do as much "
            f"({p_value(chance['p_value'])}, one-sided; it takes under 0.025)."
        )
        auc = metrics[metrics["lead_metric"]]
        if (auc["low"] or 0) > 0.5:
            yield "That test is stricter than the interval, which takes the trained models as given."
        if (auc["high"] or 0) > 0.7:
            yield "The cases are too few to rule a signal out, either."
        yield "Do not rely on the predictions or the maps."


def _site(results: Results, metrics: Metrics) -> Iterator[str]:
    effect = metrics["site_effect"]
    if effect is None or metrics["macro_auc"]["value"] is None:
        return
    if not effect["site_predicts_label"]:
        yield "No site effect was found: the site alone does not clearly predict the label."
        return
    alone = with_interval(effect["site_alone"])
    yield f"There is a site effect: the site alone, with no image, predicts the label with AUC {alone}."
    within = effect["within_sites"]["macro_auc"]
    if metrics["audit"] and metrics["audit"]["sites_held_out"]:
        yield "Sites were held out, so the model could not score by recognising them."
    elif within["value"] is not None:
        yield f"Among cases from one and the same site the model's AUC is {with_interval(within)}."
    if effect["explained_by_site"]:
        yield "It may be recognising the hospital more than the biology. Expect less at a new site."


def _rivals(results: Results, metrics: Metrics) -> Iterator[str]:
    lead = metrics["lead_metric"]
    for name, rival in _RIVALS.items():
        baseline = metrics["baselines"].get(name)
        if baseline and baseline["model_minus_baseline"][lead]["low"] is not None:
            gap = baseline["model_minus_baseline"][lead]
            verdict = "better than" if gap["low"] > 0 else "worse than" if gap["high"] < 0 else ""
            yield (
                f"The model does {verdict or 'not clearly differ from'} {rival}, whose AUC is "
                f"{number(baseline[lead]['value'])}; the difference is {with_interval(gap, '+.2f')}."
            )


def _label_sets(results: Results, metrics: Metrics) -> Iterator[str]:
    aim = results.predictions.coverage
    yield (
        f"Label sets name {metrics['set_size']['value']:.1f} of the {len(metrics['classes'])} classes on "
        f"average, and hold the true one in {metrics['coverage']['value']:.0%} of cases "
        f"(the aim is {aim:.0%})."
    )
    if metrics["coverage"]["high"] < aim:
        yield "That falls short: these cases are harder than those the model was calibrated on."
    coverages = {name: row["coverage"] for name, row in metrics["by_class"].items() if row["cases"]}
    if poor := [f"{name} ({one['value']:.0%})" for name, one in coverages.items() if one["high"] < aim - 0.1]:
        yield f"They hold it far less often for {series(poor)}, so they cannot rule that out."
    if results.predictions.label_sets.all():
        yield "They rule nothing out: the model is too weak for that, or had too few validation cases."


def cautions(results: Results, audit: Metrics | None) -> list[str]:
    return [*_data_cautions(results), *_leaks(audit), *_flag_cautions(results), *_model_cautions(results)]


def _data_cautions(results: Results) -> Iterator[str]:
    if results.synthetic:
        yield "The slides are synthetic. They show how histomark works, and nothing about real tissue."
    predictions = results.predictions
    sizes = {name: (predictions.truth == index).sum() for index, name in enumerate(predictions.task.classes)}
    if len(predictions.scored) and (few := [f"{name} ({n})" for name, n in sizes.items() if n < FEW_CASES]):
        yield f"Figures are rough for classes with under {FEW_CASES} scored cases: {listing(few)}."
    if results.plan and len({case.site for case in results.cohort.cases} - {None}) < 2:
        yield "The cohort names no second site, so nothing here shows how the model does at another hospital."


def _leaks(audit: Metrics | None) -> Iterator[str]:
    for key, fault in _LEAKS.items():
        if audit and audit[key]:
            yield f"The audit found {count(len(audit[key]), 'patient')} {fault}: {listing(audit[key])}."


def _flag_cautions(results: Results) -> Iterator[str]:
    predictions = results.predictions
    if odd := sorted(predictions.unlike_training):
        yield (
            f"Flagged as unlike the training slides: {count(len(odd), 'slide')} ({listing(odd, 3)}). "
            "Check their stain and resolution before trusting what is predicted for them."
        )
    if seen := sorted(predictions.in_training & {case.patient for case in predictions.cases}):
        yield f"Seen in training, and so never scored: {count(len(seen), 'patient')} ({listing(seen, 3)})."


def _model_cautions(results: Results) -> Iterator[str]:
    recipe = results.recipe
    if recipe.encoder_saw_pathology is False:
        yield (
            f"The encoder, {recipe.encoder}, has seen no pathology before this study's slides. "
            "One that was pretrained on tissue usually does better."
        )
    from_tcga = any(
        _TCGA_BARCODE.search(name) for case in results.cohort.cases for name in (case.patient, *case.slides)
    )
    if from_tcga and recipe.encoder_saw_tcga:
        yield (
            f"The encoder, {recipe.encoder}, was pretrained on TCGA, this cohort's own source. "
            "It may have seen the held-out slides, so the results may flatter."
        )
    elif from_tcga and recipe.encoder_saw_tcga is None and recipe.encoder_saw_pathology is not False:
        yield (
            "This cohort is from TCGA, and what the encoder was trained on is not recorded. "
            "Many are pretrained on TCGA; if this one was, the results may flatter."
        )
    if idle := results.uses_head.count(False):
        where = (
            "The" if idle == len(results.uses_head) else f"In {idle} of {len(results.uses_head)} folds, the"
        )
        yield (
            f"{where} model predicts from each case's mean features alone, since single tiles added nothing "
            "on validation cases. The maps do not explain those calls."
        )
    warnings = dict.fromkeys(warning for curves in results.curves for warning in curves.warnings)
    if warnings:
        yield f"Tile learning gave {count(len(warnings), 'warning')}. {next(iter(warnings))}"
