"""A checked study, in words and small tables for the terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence

from histomark.cohort.cases import Case, Cohort
from histomark.cohort.folds import Plan
from histomark.errors import listing
from histomark.features.estimate import estimate_extraction
from histomark.features.table import find_recipe
from histomark.methods.registry import FROZEN
from histomark.study.inputs import Survey
from histomark.study.settings import Settings
from histomark.task.task import format_label
from histomark.terminal import aligned

TISSUE_SHARE = 0.35  # of the scanned area: a guess, since no pixel has been read
_MOST_ROWS = 10
_FOLD_KINDS = {"split": "One split", "fold column": "Folds from the table", "site": "Folds by site"}


def summary_text(
    settings: Settings, survey: Survey, plan: Plan, notes: Sequence[str], every_file: bool
) -> str:
    cohort, most = survey.cohort, None if every_file else _MOST_ROWS
    patients = len({case.patient for case in cohort.cases})
    by_site: dict[str, list[Case]] = {}
    for case in cohort.cases:
        by_site.setdefault(case.site or "no site", []).append(case)
    sites = sorted(by_site.items(), key=lambda item: -len(item[1])) if len(by_site) > 1 else []
    tested = [(fold.name, [cohort.cases[i] for i in fold.test]) for fold in plan.folds]
    blocks = [
        f"Used: {len(cohort.sources):,} slides in {len(cohort.cases):,} cases of {patients:,} patients.\n"
        + _inputs(survey),
        _counts(cohort, "cases", [("all", cohort.cases), *((f"site {n}", own) for n, own in sites[:most])])
        + _more(len(sites), most, "sites"),
        f"{_FOLD_KINDS.get(plan.kind, 'Folds by patient')}:\n" + _counts(cohort, "tested in", tested),
        _skipped(cohort, most),
        "\n".join(f"Note: {note}" for note in (*cohort.notes, *plan.notes, *notes[:most]))
        + _more(len(notes), most, "notes"),
        "\n".join(_forecast(settings, survey)),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _inputs(survey: Survey) -> str:
    if survey.imported and survey.imported.provenance:
        tiles = sum(file.tiles for file in survey.imported.files.values())
        return f"Features: {tiles:,} tiles of {survey.imported.provenance.describe()}."
    kinds = Counter(f"{probe.format} at {probe.mpp:.3g} um/px" for probe in survey.probes.values())
    return f"Scans: {listing((f'{count:,} {kind}' for kind, count in kinds.most_common()), 12)}."


def _counts(cohort: Cohort, heading: str, groups: Sequence[tuple[str, Sequence[Case]]]) -> str:
    order = cohort.task.classes.index
    labels = sorted(
        {case.label for case in cohort.cases}, key=lambda label: (len(label), [*map(order, label)])
    )
    counts = [(name, Counter(case.label for case in cases)) for name, cases in groups]
    rows = [[name, *(str(own[label]) for label in labels)] for name, own in counts]
    return aligned([[heading, *map(format_label, labels)], *rows])


def _skipped(cohort: Cohort, most: int | None) -> str:
    if not cohort.skipped:
        return "Nothing is left out."
    lines = [f"  {item.name}: {item.reason}" for item in cohort.skipped[:most]]
    return "\n".join([f"Left out: {len(cohort.skipped):,}", *lines]) + _more(len(cohort.skipped), most, "")


def _more(count: int, most: int | None, things: str) -> str:
    hidden = count - most if most else 0
    return (
        f"\n  and {hidden:,} more {things}".rstrip() + "; `histomark check` lists all." if hidden > 0 else ""
    )


def _forecast(settings: Settings, survey: Survey) -> Iterator[str]:
    members = "" if settings.members == 1 else f", {settings.members} members a fold"
    yield f"Model: {settings.method} at {settings.tune} depth, {settings.head} head{members}."
    if survey.imported:
        yield "Nothing needs extracting: expect minutes, and little disk."
        return
    recipe = find_recipe(settings.encoder)
    if recipe is None:
        yield f"{settings.encoder} is not in the encoder table: it is looked for when a study starts."
    tile_mm = (settings.tile_px or (recipe.tile_px if recipe else 256)) * (settings.mpp or 0.5) / 1000
    each = [max(1, round(probe.area_mm2 * TISSUE_SHARE / tile_mm**2)) for probe in survey.probes.values()]
    has_views = settings.tune == "adapter" and settings.method != FROZEN
    views = sum(min(tiles, settings.tiles_per_slide) for tiles in each) * settings.views * has_views
    estimate = estimate_extraction(settings.encoder, sum(each) + views, settings.tile_px)
    yield (
        f"Estimate for about {sum(each):,} tiles, unless they are cached: {_duration(estimate.cpu_seconds)} "
        f"on this machine's CPU or {_duration(estimate.gpu_seconds)} with a GPU, and "
        f"{estimate.bytes / 1e9:.2g} GB of disk. It may be off by a factor of three."
    )
    if settings.tune == "full":
        yield "At full depth each fold also trains the encoder, and extracts all of that again."


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds, 2):.0f} seconds"
