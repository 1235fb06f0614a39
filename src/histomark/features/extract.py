"""Slides in, one feature file a slide out. Whatever is already there and still right is reused."""

import gc
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from histomark.errors import HistomarkError, listing
from histomark.features.discover import FeatureSet
from histomark.features.folder import FeatureFolder, stamps
from histomark.features.job import Outcome, SlideJob, is_foreign
from histomark.features.provenance import Provenance
from histomark.features.runner import Runner, run_on_cluster
from histomark.features.settings import ExtractSettings, Views
from histomark.features.store import EXTRACTION_VERSION
from histomark.features.table import DEFAULT_ENCODER, EncoderChoice, find_recipe
from histomark.features.writing import read_record
from histomark.inventory import Skipped, Source
from histomark.progress import log, progress_bar
from histomark.slides.regions import match_regions
from histomark.storage import fingerprint, is_disk_full

if TYPE_CHECKING:
    from histomark.features.encoder import Encoder

_DEFAULTS = ExtractSettings()
_BUSY = 0.8  # an encoder at work for this share of the time is what the rest waits for


@dataclass(frozen=True)
class Extraction(FeatureSet):
    provenance: Provenance
    folder: Path
    reused: int  # slides
    encoded: int  # tiles and views
    seconds: float
    limit: str | None  # what held the rate back: "the model", "decoding" or "the disk"

    def summary(self) -> str:
        text = (
            f"Features of {len(self.files):,} slides ({self.reused:,} reused, {len(self.skipped):,} skipped)."
        )
        if self.encoded:
            text += f" Encoded {self.encoded:,} tiles at {self.encoded / self.seconds:,.1f} a second"
            text += f"; the limit is {self.limit}." if self.limit else "."
        return text


def extract_features(
    sources: Sequence[Source],
    folder: Path,
    encoder: "EncoderChoice | Encoder | str" = DEFAULT_ENCODER,
    settings: ExtractSettings = _DEFAULTS,
    views: Views | None = None,
    views_for: Collection[str] | None = None,
) -> Extraction:
    """Write `folder/<slide>.h5` for every source; a slide that cannot be used is skipped, with its reason.

    With `views`, the slides named in `views_for` (all if None) also get `FeatureFile.views()`.
    """
    try:
        return _extract(sources, FeatureFolder(folder.absolute()), encoder, settings, views, views_for)
    except OSError as error:
        raise HistomarkError(
            f"The disk of {folder} is full. Finished slides are kept: free some space and run this again."
            if is_disk_full(error)
            else f"Features cannot be written into {folder} ({error}). Check the folder and its rights."
        ) from error


def _extract(
    sources: Sequence[Source],
    store: FeatureFolder,
    chosen: "EncoderChoice | Encoder | str",
    settings: ExtractSettings,
    views: Views | None,
    views_for: Collection[str] | None,
) -> Extraction:
    regions = _regions(settings.regions, sources)
    encoder = _LazyEncoder(EncoderChoice(chosen) if isinstance(chosen, str) else chosen)
    provenance = encoder.provenance(store, settings)
    tile_px, mpp = provenance.tile_px, provenance.mpp
    assert tile_px and mpp
    key = fingerprint([provenance.identity, settings.layout, settings.regions is not None])
    if settings.subfolder:
        store = FeatureFolder(store.path / f"{provenance.slug}-{tile_px}px-{key[:8]}")
    with_views = {source.name for source in sources} if views_for is None else set(views_for)
    settings = replace(settings, masks=settings.masks and settings.masks.absolute())
    jobs = [
        SlideJob(
            replace(source, path=source.path.absolute()),  # a cluster's workers start in other folders
            *(store, settings, provenance, tile_px, mpp, key),
            views=views if source.name in with_views else None,
            regions=regions.get(source.name),
        )
        for source in sources
    ]
    runner = Runner(lambda: encoder.built, tile_px, settings.device)
    outcomes: dict[int, Outcome] = {}
    with store.joined(key), progress_bar("Extracting features", len(jobs)) as advance:
        if not settings.overwrite:
            _refuse_clashes(store, sources, provenance, key)
        start = time.perf_counter()
        if settings.cluster:
            finished = run_on_cluster(settings.cluster, jobs, encoder.saved(store, provenance))
        else:
            finished = runner.run_all(jobs)
        with closing(finished):
            for position, outcome in finished:
                outcomes[position] = outcome
                advance(1)
    seconds = time.perf_counter() - start
    named = {source.name: outcomes[position] for position, source in enumerate(sources)}
    extraction = Extraction(
        files={name: outcome.file for name, outcome in named.items() if outcome.file},
        skipped=tuple(Skipped(name, outcome.reason) for name, outcome in named.items() if not outcome.file),
        provenance=provenance,
        folder=store.path,
        reused=sum(bool(outcome.file) and not outcome.encoded for outcome in named.values()),
        encoded=sum(outcome.encoded for outcome in named.values()),
        seconds=seconds,
        limit=_limit(runner, named.values()),
    )
    log.info(extraction.summary())
    return extraction


@contextmanager
def _quick_imports() -> Iterator[None]:
    """torch and timm make countless objects that never die. Not collecting them saves a second or two."""
    if "timm" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


class _LazyEncoder:
    """Importing timm and loading weights take seconds, which a run that reuses everything is spared."""

    def __init__(self, chosen: "EncoderChoice | Encoder") -> None:
        self.chosen = chosen

    @cached_property
    def built(self) -> "Encoder":
        with _quick_imports():
            from histomark.features.encoder import load_encoder

        return load_encoder(self.chosen) if isinstance(self.chosen, EncoderChoice) else self.chosen

    def provenance(self, store: FeatureFolder, settings: ExtractSettings) -> Provenance:
        choice = self.chosen
        if not isinstance(choice, EncoderChoice):
            return choice.provenance(settings.tile_px, settings.mpp)
        given = stamps(Path(name).expanduser() for name in (choice.name, choice.weights) if name)
        question = [
            *(
                EXTRACTION_VERSION,
                asdict(choice),
                find_recipe(choice.name),
                [stamp for stamp in given if stamp[1:]],
            ),
            *(settings.tile_px, settings.mpp, [version(name) for name in ("histomark", "timm", "torch")]),
        ]
        known = store.recall(question)
        if known and known["files"] == stamps(Path(stamp[0]) for stamp in known["files"]):
            return Provenance.from_dict(known["provenance"])
        provenance = self.built.provenance(settings.tile_px, settings.mpp)
        store.remember(question, {"files": stamps(self.built.files), "provenance": provenance.to_dict()})
        return provenance

    def saved(self, store: FeatureFolder, provenance: Provenance) -> Path:
        path = store.hidden / "encoders" / provenance.key
        with store.lock(f"/{provenance.key}"):
            if not path.exists():
                from histomark.features.encoder import save_encoder

                save_encoder(self.built, path)
        return path


def _regions(folder: Path | None, sources: Sequence[Source]) -> dict[str, Path]:
    if folder is None:
        return {}
    if not (found := match_regions(folder.absolute(), [source.name for source in sources])):
        raise HistomarkError(
            f"No file in {folder} is named after a slide. Name them SLIDE.geojson or SLIDE.xml."
        )
    return found


def _refuse_clashes(store: FeatureFolder, sources: Sequence[Source], ours: Provenance, key: str) -> None:
    wanted = {store.features_path(source.name) for source in sources}
    foreign = []
    for path in sorted(store.path.glob("[!.]*.h5")):
        record = read_record(path)
        if record is None and path in wanted and is_foreign(store, path):
            foreign.append(path.name)
        elif record is not None and record.get("settings") != key:
            theirs = Provenance.from_dict(record["provenance"])
            difference = "; ".join(theirs.differences(ours)) or "the layout, or the use of regions"
            raise HistomarkError(
                f"{store.path} holds features of {theirs.describe()}, made with other settings than these "
                f"({difference}). Use another folder, or add --overwrite to replace them."
            )
    if foreign:
        raise HistomarkError(
            f"{store.path} holds {listing(foreign)}, which histomark did not write. "
            "Use another folder, or add --overwrite to replace them."
        )


def _limit(runner: Runner, outcomes: Collection[Outcome]) -> str | None:
    if runner.engine is None:
        return None
    if runner.engine.busy_share > _BUSY:
        return "the model"
    decoding = sum(outcome.decoding_seconds for outcome in outcomes)
    return "decoding" if 3 * decoding > sum(outcome.reading_seconds for outcome in outcomes) else "the disk"
