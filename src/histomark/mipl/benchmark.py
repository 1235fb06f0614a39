"""Compare heads on a benchmark file: all that `histomark mipl` does."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histomark.devices import pick_device
from histomark.errors import HistomarkError
from histomark.heads.classifier import BagClassifier
from histomark.heads.registry import HEADS, check_name
from histomark.heads.settings import DEFAULT_HEAD
from histomark.heads.shallow.names import SHALLOW_HEADS
from histomark.mipl.bagset import BagSet, Split
from histomark.mipl.figures import write_figures
from histomark.mipl.files import find_data_file, read_bagset
from histomark.mipl.folder import claim, content_key, recipe_of, run_or_recall
from histomark.mipl.kinds import bag_kind
from histomark.mipl.runner import SplitResult
from histomark.mipl.significance import paired_tests, summarise
from histomark.mipl.splits import MAX_SPLITS, PUBLISHED_SPLITS, find_index, read_splits, stratified_splits
from histomark.mipl.tables import results_text
from histomark.progress import log, track
from histomark.storage import FORMAT_VERSION, write_csv, write_json, write_text


def run_benchmark(
    data: Path | str,
    out: Path | str,
    heads: Sequence[str] | str = DEFAULT_HEAD,
    *,
    splits: int | None = None,
    loss: str | None = None,
    epochs: int | None = None,
    seed: int = 0,
    device: str = "auto",
    kind: str = "auto",
    overwrite: bool = False,
) -> dict[str, Any]:
    """Train each head on each split, write the results to `out`, and return what metrics.json holds.

    `heads` may be one text, with commas. `splits` takes the first so many. `kind` is `images`, `vectors` or
    `auto`. Splits that `out` has already finished are not run again.
    """
    names, out = _head_names(heads), Path(out)
    _check_options(names, splits, loss, epochs, seed)
    pick_device(device)
    path = find_data_file(Path(data))
    bagset = read_bagset(path)
    regime = bag_kind(bagset.bags, kind)
    chosen, origin = _choose_splits(path, bagset, splits, seed)
    classifiers = [
        BagClassifier(
            name, loss=loss if name in HEADS else None, regime=regime, epochs=epochs, seed=seed, device=device
        )
        for name in names
    ]
    recipes = {classifier.head: recipe_of(classifier) for classifier in classifiers}
    identity = {"data": content_key(bagset), "kind": regime, "loss": loss, "epochs": epochs, "seed": seed}
    claim(out, identity, overwrite)
    notes = [_describe(bagset, regime), origin, *_cautions(bagset, chosen)]
    for note in notes:
        log.info(note)

    results: dict[str, dict[str, SplitResult]] = {name: {} for name in names}
    for split, classifier in track([(s, c) for s in chosen for c in classifiers], "Training heads"):
        result = results[classifier.head][split.name] = run_or_recall(
            out, identity, bagset, split, classifier
        )
        log.info("%s, %s: accuracy %.3f", split.name, classifier.head, result.accuracy)

    metrics = {
        "format_version": FORMAT_VERSION,
        **_scores(results, chosen),
        "data": bagset.name,
        "kind": regime,
        "seed": seed,
        "recipes": recipes,
        "notes": notes,
    }
    _write(out, metrics)
    return metrics


def _head_names(heads: Sequence[str] | str) -> list[str]:
    typed = (heads if isinstance(heads, str) else ",".join(heads)).replace(",", " ").lower().split()
    for name in typed or [""]:
        check_name("head", name, [*HEADS, *SHALLOW_HEADS])
    return list(dict.fromkeys(typed))


def _check_options(
    heads: list[str], splits: int | None, loss: str | None, epochs: int | None, seed: int
) -> None:
    if splits is not None and not 1 <= splits <= MAX_SPLITS:
        raise HistomarkError(f"There cannot be {splits} splits. Ask for 1 to {MAX_SPLITS}.")
    if epochs is not None and epochs < 1:
        raise HistomarkError(f"There cannot be {epochs} epochs. Ask for at least 1.")
    if not 0 <= seed < 2**32:
        raise HistomarkError(f"The seed is {seed}. Give one from 0 to {2**32 - 1}.")
    if loss is not None and not any(head in HEADS for head in heads):
        raise HistomarkError(f"Only neural heads take a loss, and {heads[0]} is not one. Leave the loss out.")


def _choose_splits(path: Path, bagset: BagSet, count: int | None, seed: int) -> tuple[list[Split], str]:
    index = find_index(path)
    if index is None:
        drawn = stratified_splits(bagset.labels, count or PUBLISHED_SPLITS, seed)
        return drawn, (
            f"Splits: {len(drawn)}, drawn here (70/30, stratified, seed {seed}) "
            "because there is no index folder beside the data. They are not a paper's splits."
        )
    found = read_splits(index, len(bagset.bags))
    if count is not None and count > len(found):
        raise HistomarkError(f"{index} holds {len(found)} splits, not {count}. Ask for at most {len(found)}.")
    return found[
        :count
    ], f"Splits: {len(found[:count])} of the {len(found)} in the index folder beside the data."


def _describe(bagset: BagSet, kind: str) -> str:
    instances = "28 x 28 images" if kind == "images" else f"vectors of {bagset.bags[0].shape[1]} values"
    return (
        f"{len(bagset.bags):,} bags of {instances}, {bagset.candidates.shape[1]} classes, "
        f"{bagset.candidates.sum(axis=1).mean():.2f} candidates a bag."
    )


def _cautions(bagset: BagSet, splits: list[Split]) -> list[str]:
    counts = {
        "Bags whose true label is not among their candidates": np.sum(
            ~bagset.candidates[np.arange(len(bagset.labels)), bagset.labels]
        ),
        "Bags that a split uses for neither training nor the test": len(bagset.bags)
        - min(len(split.train) + len(split.test) for split in splits),
    }
    return [f"{what}: {count}. Check that this is meant." for what, count in counts.items() if count]


def _scores(results: dict[str, dict[str, SplitResult]], splits: list[Split]) -> dict[str, Any]:
    accuracies = {
        head: np.array([result.accuracy for result in own.values()]) for head, own in results.items()
    }
    test_bags = len(np.unique(np.concatenate([split.test for split in splits])))
    heads = {
        head: {
            "accuracy": summarise(accuracies[head], test_bags),
            "splits": [
                {"split": name, "accuracy": result.accuracy, "cpu_seconds": round(result.cpu_seconds, 2)}
                for name, result in own.items()
            ],
            "attention_counts": np.sum([result.attention_counts for result in own.values()], axis=0).tolist(),
        }
        for head, own in results.items()
    }
    first = next(iter(heads))
    test_to_train = float(np.mean([len(split.test) / len(split.train) for split in splits]))
    return {
        "accuracy": heads[first]["accuracy"],
        "head": first,
        "heads": heads,
        "paired_tests": paired_tests(accuracies, test_to_train),
    }


def _write(out: Path, metrics: dict[str, Any]) -> None:
    rows = [{"head": head, **split} for head, own in metrics["heads"].items() for split in own["splits"]]
    write_csv(out / "accuracy.csv", pd.DataFrame(rows))
    write_text(out / "results.txt", results_text(metrics))
    write_figures(out / "figures", metrics["heads"])
    write_json(out / "metrics.json", metrics)
