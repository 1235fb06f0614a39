"""Which slides make one case."""

from collections import Counter
from collections.abc import Sequence

from histomark.cohort.cases import Case, Pooling
from histomark.cohort.entries import Entry, grouped
from histomark.cohort.folds import divided_patients
from histomark.cohort.matching import barcode_of
from histomark.errors import HistomarkError, listing
from histomark.task.task import Label, format_label


def choose_pooling(entries: Sequence[Entry]) -> tuple[Pooling, list[str]]:
    """One rule for the whole study, so that no label decides which slides share a bag."""
    if any(entry.case for entry in entries):
        return "case", []
    if mixed := [group for group in grouped(entries, lambda entry: entry.patient) if len(_labels(group)) > 1]:
        return "slide", [
            f"Labels differ within a patient: {listing(map(_disagreement, mixed), 3)}. "
            "Every slide is therefore its own case; a case column would say which to pool."
        ]
    return "patient", []


def borrowed_labels(entries: Sequence[Entry]) -> set[str]:
    """TCGA slides of normal tissue whose label is, or may be, that of the patient's tumour."""
    normal = {entry.source.name for entry in entries if is_normal(entry)}
    tumours = {(entry.patient, entry.label) for entry in entries if entry.source.name not in normal}
    return {
        entry.source.name
        for entry in entries
        if entry.source.name in normal and (not entry.names_sample or (entry.patient, entry.label) in tumours)
    }


def is_normal(entry: Entry) -> bool:
    code = barcode_of(entry.source)
    return code is not None and code.is_normal


def form_cases(
    entries: Sequence[Entry], pooling: Pooling, covariates: Sequence[str], *, strict: bool
) -> tuple[tuple[Case, ...], list[str]]:
    """Cases in the order of their names, and notes. Labels that differ in a case stop a `strict` reading."""

    def bag(entry: Entry) -> tuple[str, str, bool]:
        shared = {"patient": entry.patient, "case": entry.case, "slide": ""}[pooling]
        # Training never pools normal tissue with a tumour unless told to, so neither does prediction.
        if not shared or (pooling == "patient" and not strict and is_normal(entry)):
            return entry.patient, entry.source.name, False
        return entry.patient, shared, True

    groups = grouped(entries, bag)
    notes = []
    if mixed := [_disagreement(group) for group in groups if len(_labels(group)) > 1]:
        if strict:
            raise HistomarkError(
                f"Slides of one case have different labels: {listing(mixed, 3)}. "
                "Give them one label, or a case each."
            )
        notes.append(
            f"Cases whose slides have different labels are predicted but not scored: {listing(mixed, 3)}."
        )
    for column in ("split", "fold"):
        if divided := {
            group[0].patient for group in groups if len({getattr(entry, column) for entry in group}) > 1
        }:
            raise divided_patients(column, divided)
    names = _distinct([bag(group[0])[:2] for group in groups])
    if varied := [name for name, group in zip(names, groups, strict=True) if _varies(group)]:
        notes.append(f"The slides of {listing(varied)} differ in site or covariates; the first's are used.")
    cases = (_case(name, group, covariates) for name, group in zip(names, groups, strict=True))
    return tuple(sorted(cases, key=lambda case: case.name)), notes


def _distinct(bags: Sequence[tuple[str, str]]) -> list[str]:
    """Names for (patient, case) pairs. Many patients may each have a case called `tumour`."""
    counts = Counter(name for _, name in bags)
    names = [name if counts[name] == 1 else f"{patient} {name}" for patient, name in bags]
    if clashes := [name for name, count in Counter(names).items() if count > 1]:
        raise HistomarkError(
            f"Two cases would be called {listing(clashes)}. Give each its own id in the case column."
        )
    return names


def _labels(group: Sequence[Entry]) -> list[Label]:
    return sorted({entry.label for entry in group if entry.label})


def _disagreement(group: Sequence[Entry]) -> str:
    return f"{group[0].patient} ({' and '.join(map(format_label, _labels(group)))})"


def _details(group: Sequence[Entry]) -> list[list[str]]:
    """The values given for the site, then for each covariate."""
    rows = ((entry.site, *entry.covariates) for entry in group)
    return [list(filter(None, values)) for values in zip(*rows, strict=True)]


def _varies(group: Sequence[Entry]) -> bool:
    return len(group) > 1 and any(len(set(values)) > 1 for values in _details(group))


def _case(name: str, group: Sequence[Entry], covariates: Sequence[str]) -> Case:
    labels = _labels(group)
    site, *values = (given[0] if given else "" for given in _details(group))
    return Case(
        name=name,
        patient=group[0].patient,
        slides=tuple(entry.source.name for entry in group),
        label=labels[0] if len(labels) == 1 else (),
        site=site or None,
        split=group[0].split or None,
        fold=group[0].fold or None,
        covariates=dict(zip(covariates, values, strict=True)),
    )
