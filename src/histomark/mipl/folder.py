"""A benchmark's output folder: whose it is, and the splits that it has already finished."""

import hashlib
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from histomark.errors import HistomarkError, listing
from histomark.heads.classifier import BagClassifier
from histomark.heads.registry import HEADS, recipe_for
from histomark.heads.settings import HeadSettings
from histomark.mipl.bagset import BagSet, Split
from histomark.mipl.runner import SplitResult, run_split
from histomark.storage import FORMAT_VERSION, check_version, fingerprint, read_json, remove, write_json

MARKER = "benchmark.json"


def content_key(bagset: BagSet) -> str:
    """Changes with any value or label, but not with the file's name or the way it was saved."""
    digest = hashlib.sha256(str([bag.shape for bag in bagset.bags]).encode())
    for array in (*bagset.bags, bagset.candidates, bagset.labels):
        digest.update(array.tobytes())
    return digest.hexdigest()[:16]


def visible_files(folder: Path) -> list[str]:
    """What stands in an output folder, which need not exist yet."""
    if any(path.exists() and not path.is_dir() for path in (folder, *folder.parents)):
        raise HistomarkError(f"{folder} is a file, or lies inside one. Give a folder for the output.")
    return sorted(path.name for path in folder.glob("[!.]*"))


def claim(out: Path, identity: dict[str, Any], overwrite: bool) -> None:
    """Take a folder that is empty, or that holds results for the same data and settings."""
    held = visible_files(out)
    if held and not overwrite:
        earlier = read_json(out / MARKER) if MARKER in held else None
        if not isinstance(earlier, dict) or "format_version" not in earlier:
            raise HistomarkError(
                f"{out} holds other files ({listing(held)}). Give a new folder, or add --overwrite."
            )
        check_version(earlier["format_version"], out / MARKER)
        changed = [name for name, value in identity.items() if earlier.get(name) != value]
        if changed and (out / "splits").exists():
            raise HistomarkError(
                f"{out} holds a benchmark with different {listing(changed)}. "
                "Give a new folder, or add --overwrite."
            )
    # Written last, it marks a finished run, and an earlier one must not pass for this one.
    remove(out / "metrics.json")
    write_json(out / MARKER, {"format_version": FORMAT_VERSION, **identity})


def run_or_recall(
    out: Path, identity: dict[str, Any], bagset: BagSet, split: Split, classifier: BagClassifier
) -> SplitResult:
    """The split's result, which is computed only if nothing that it depends on has been tried here before."""
    key = fingerprint(
        [identity, split.train.tolist(), split.test.tolist(), recipe_of(classifier), version("histomark")]
    )
    path = out / "splits" / classifier.head / f"{split.name}-{key}.json"
    if path.exists():
        return SplitResult(**read_json(path))
    result = run_split(bagset, split, classifier)
    write_json(path, asdict(result))
    return result


def recipe_of(classifier: BagClassifier) -> dict[str, Any] | None:
    """Every setting of a neural head; the others have none. Bad settings are refused here."""
    if classifier.head not in HEADS:
        return None
    settings = HeadSettings(
        classifier.head, loss=classifier.loss, regime=classifier.regime, epochs=classifier.epochs
    )
    return asdict(recipe_for(settings))
