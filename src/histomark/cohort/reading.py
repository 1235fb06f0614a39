"""A cohort from a folder's inventory and its tables: one to learn from, or one to predict."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from histomark.cohort.cases import Cohort, Pooling
from histomark.cohort.entries import Entry, one_per_file
from histomark.cohort.headings import roles_of
from histomark.cohort.ids import Barcode
from histomark.cohort.labelling import label_entries, written
from histomark.cohort.layout import Layout, lay_out, unmatched
from histomark.cohort.options import IGNORED, TableOptions
from histomark.cohort.pooling import borrowed_labels, choose_pooling, form_cases, is_normal
from histomark.cohort.rows import bare_entry, read_entries
from histomark.cohort.splits import apply_split_file, name_splits
from histomark.errors import HistomarkError, listing
from histomark.inventory import Inventory, Skipped, Source
from histomark.task.inference import built_in_like, infer_task
from histomark.task.task import Task

_DEFAULTS = TableOptions()
_BORROWED = "normal tissue by its TCGA sample code, so its patient's label is not its own"


def read_cohort(
    inventory: Inventory, labels: Path, options: TableOptions = _DEFAULTS, task: Task | None = None
) -> Cohort:
    """The labelled cases of a study. With no task, the classes are the labels found."""
    layout = lay_out(Path(labels), _sources(inventory), options, task)
    rows, files = unmatched(layout, inventory)
    entries = read_entries(layout, inventory.sources)
    notes = [layout.describe()]
    task = _study_task(task, layout, entries, options, notes)
    entries, label_notes = label_entries(entries, layout, task, options.merge, strict=True)
    entries, repeats = one_per_file(entries if options.splits else name_splits(entries))
    entries, left_out = _usable(entries, options)
    pooling, pooling_notes = choose_pooling(entries)
    cases, case_notes = form_cases(entries, pooling, list(layout.covariates), strict=True)
    notes += label_notes + pooling_notes + case_notes + _cautions(layout, entries, options)
    skipped = (*inventory.skipped, *layout.table.skipped, *repeats, *rows, *files, *left_out)
    return Cohort(task, cases, _with_resolutions(entries), skipped, pooling, tuple(notes)).settled()


def read_new_cohort(
    inventory: Inventory, labels: Path | None, options: TableOptions, task: Task, pooling: Pooling
) -> Cohort:
    """Cases for a model with this task and pooling. Every file is predicted, labelled or not."""
    sources = _sources(inventory)
    entries: list[Entry] = []
    notes: list[str] = []
    covariates: list[str] = []
    skipped = list(inventory.skipped)
    if labels is not None:
        options = replace(options, split_column=IGNORED, fold_column=IGNORED)
        layout = lay_out(Path(labels), sources, options, task)
        rows, files = unmatched(layout, inventory)
        reader = replace(task, missing=task.missing + options.missing)
        entries, notes = label_entries(
            read_entries(layout, sources), layout, reader, options.merge, strict=False
        )
        entries, repeats = one_per_file(entries)
        notes.insert(0, layout.describe())
        if not layout.labels:
            notes.append("No label column was found, so nothing is scored; --label-column names one.")
        if files:
            notes.append(
                f"Predicted but not scored: {listing(f'{file.name} ({file.reason})' for file in files)}."
            )
        if borrowed := borrowed_labels(entries):
            notes.append(f"Predicted but not scored: {listing(sorted(borrowed))} ({_BORROWED}).")
        entries = [
            replace(
                entry,
                label=() if entry.source.name in borrowed else entry.label,
                patient=entry.patient or entry.source.name,
            )
            for entry in entries
        ]
        skipped += [*layout.table.skipped, *repeats, *rows]
        covariates = list(layout.covariates)
    listed = {entry.source.name for entry in entries}
    entries += [bare_entry(source, len(covariates)) for source in sources if source.name not in listed]
    entries.sort(key=lambda entry: entry.source.name)
    if pooling == "case" and not any(entry.case for entry in entries):
        notes.append("The model pools slides by a case column. There is none, so each slide is its own case.")
    cases, case_notes = form_cases(entries, pooling, covariates, strict=False)
    return Cohort(
        task,
        cases,
        _with_resolutions(entries),
        tuple(skipped),
        pooling,
        (*notes, *case_notes),
        fixed_task=True,
    )


def _sources(inventory: Inventory) -> Sequence[Source]:
    if not inventory.sources:
        found = listing((f"{item.name} ({item.reason})" for item in inventory.skipped), 3) or "it is empty"
        raise HistomarkError(
            f"The input holds no usable {inventory.kind}: {found}. Give the folder that does."
        )
    return inventory.sources


def _study_task(
    task: Task | None, layout: Layout, entries: Sequence[Entry], options: TableOptions, notes: list[str]
) -> Task:
    headings = layout.table.headings
    if not layout.labels:
        raise HistomarkError(
            f"{layout.table.name} has no label column under a usual name. "
            f"Choose --label-column from {listing(filter(None, headings), 15)}."
        )
    if task is None:
        cells = (cell for entry in entries for cell in entry.label_cells)
        task = infer_task(headings[layout.labels[0]], cells, options.missing)
        notes.append(f"With no --task, the classes are the labels found: {listing(task.classes, 10)}.")
        if name := built_in_like(task):
            notes.append(
                f"These are classes of --task {name}, which also knows the tissue that each may hold."
            )
    return replace(task, missing=task.missing + options.missing)


def _usable(entries: Sequence[Entry], options: TableOptions) -> tuple[list[Entry], list[Skipped]]:
    """The entries that can be learnt from, and the others with their reasons."""
    borrowed = borrowed_labels(entries)
    reasons = {}
    for entry in entries:
        if not entry.label:
            reasons[entry.source.name] = f"no label ({written(entry)}) in {entry.place}"
        elif not entry.patient:
            reasons[entry.source.name] = f"{entry.place} names no patient, so it could leak across folds"
        elif entry.source.name in borrowed:
            reasons[entry.source.name] = _BORROWED
    strangers: list[Skipped] = []
    if options.splits:
        entries, strangers = apply_split_file(Path(options.splits), entries)
    for column in ("split", "fold"):
        if any(getattr(entry, column) for entry in entries if entry.source.name not in reasons):
            for entry in entries:
                if not getattr(entry, column):
                    reasons.setdefault(entry.source.name, f"it has no {column}, while other slides do")
            break
    skipped = [Skipped(name, reason) for name, reason in reasons.items()]
    return [entry for entry in entries if entry.source.name not in reasons], strangers + skipped


def _cautions(layout: Layout, entries: Sequence[Entry], options: TableOptions) -> list[str]:
    notes = []
    unit = "slide" if (column := layout.roles["patient"]) is None else layout.table.headings[column]
    is_guessed = not options.patient_column and "slide" in roles_of(unit)  # `ID` may only number the rows
    if (column is None or is_guessed) and not all(Barcode.of(entry.patient) for entry in entries):
        notes.append(
            f"With no patient column, each {unit} counts as its own patient. If some share one, "
            "name the column with --patient-column, or results will flatter."
        )
    if sum(len(label) == 1 for label in {entry.label for entry in entries}) < 2:
        notes.append(
            "Under two classes are the whole label of a case, so there will be no macro AUC. If the labels "
            "are a status, such as positive and negative, leave out --task to learn and score just that."
        )
    if normal := [entry.source.name for entry in entries if is_normal(entry)]:
        notes.append(
            f"Normal tissue by its TCGA sample code, used as its own row labels it: {listing(normal, 3)}."
        )
    return notes


def _with_resolutions(entries: Sequence[Entry]) -> dict[str, Source]:
    return {
        entry.source.name: replace(entry.source, mpp=entry.mpp) if entry.mpp else entry.source
        for entry in entries
    }
