"""The work on one slide: reuse its features if nothing has changed, or else read, encode and write them."""

import hashlib
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import h5py
import numpy as np

from histomark.errors import HistomarkError
from histomark.features.folder import FeatureFolder, stamps
from histomark.features.layouts import open_features
from histomark.features.masks import write_mask_picture
from histomark.features.provenance import Provenance
from histomark.features.settings import ExtractSettings, Views
from histomark.features.store import EXTRACTION_VERSION, FeatureFile
from histomark.features.writing import Record, Spool, read_record, spool, write_features, write_views
from histomark.inventory import Source
from histomark.slides.augment import augment
from histomark.slides.blocks import TileBlock, read_tiles
from histomark.slides.discover import slide_files
from histomark.slides.focus import in_focus
from histomark.slides.mask import TissueMask
from histomark.slides.regions import read_regions
from histomark.slides.slide import Slide, open_slide
from histomark.slides.tiles import TILING_VERSION, TileGrid, lay_tiles
from histomark.slides.tissue import find_tissue
from histomark.storage import fingerprint

Encode = Callable[[Iterable[TileBlock]], Iterator[tuple[np.ndarray, np.ndarray]]]


class BadSlideError(Exception):
    """This slide cannot be used. Any other error, such as a full disk, stops the whole job."""


@dataclass
class Outcome:
    file: FeatureFile | None = None
    reason: str = ""  # why there is no file
    encoded: int = 0  # tiles and views; 0 if all was reused
    reading_seconds: float = 0.0
    decoding_seconds: float = 0.0  # the part of reading that a core was at work


@dataclass(frozen=True)
class SlideJob:
    source: Source
    folder: FeatureFolder
    settings: ExtractSettings
    provenance: Provenance
    tile_px: int
    mpp: float
    settings_key: str
    views: Views | None = None
    regions: Path | None = None

    def run(self, encode: Encode, precision: Callable[[], str]) -> Outcome:
        """Call with the slide's lock held. Neither argument is called if all can be reused."""
        outcome = Outcome()
        try:
            outcome.file = _Work(self, encode, precision, outcome).finish()
        except BadSlideError as error:
            outcome.reason = str(error)
        return outcome


class _Work:
    def __init__(self, job: SlideJob, encode: Encode, precision: Callable[[], str], outcome: Outcome) -> None:
        self.job, self.encode, self.precision, self.outcome = job, encode, precision, outcome
        self.source, self.folder, self.settings = job.source, job.folder, job.settings
        self.mask: TissueMask | None = None
        self.blurred = 0
        self.path = job.folder.features_path(job.source.name)
        self.slide_hash, slide_mpp = self._identify()
        with self._reading():
            drawn = job.regions and _hash_files([job.regions])
        self.key = fingerprint(
            [job.settings_key, self.slide_hash, slide_mpp, drawn, TILING_VERSION, EXTRACTION_VERSION]
        )

    def finish(self) -> FeatureFile:
        file = self._reusable()
        if file is None:
            self._extract()
            file = open_features(Source(self.source.name, self.path))
        if self.settings.masks:
            self._draw_mask(file, self.settings.masks / f"{file.name}.jpg")
        return self._with_views(file, self.job.views) if self.job.views else file

    def _identify(self) -> tuple[str, float]:
        """The slide's hash and resolution. Its bytes are read only if its files are new or were touched."""
        with self._reading():
            parts = slide_files(self.source.path)
            question = ["slide", stamps(parts), self.source.mpp, self.settings.slide_mpp, TILING_VERSION]
        if (known := self.folder.recall(question)) is None:
            with self._slide() as slide, self._reading():
                mpp = slide.require_mpp()
                known = [_hash_files(parts), mpp]
            self.folder.remember(question, known)
        return known[0], known[1]

    def _reusable(self) -> FeatureFile | None:
        record = read_record(self.path) if self.path.exists() else None
        if record is None or record["key"] != self.key:
            if record and not self.settings.overwrite:
                self._spare_namesake(record["slide_hash"], Path(record["slide_path"]))
            return None
        try:
            return open_features(Source(self.source.name, self.path))
        except HistomarkError:
            return None

    def _spare_namesake(self, its_hash: str, its_path: Path) -> None:
        if its_hash != self.slide_hash and its_path.exists() and not its_path.samefile(self.source.path):
            raise BadSlideError(
                f"{self.path} holds the features of another slide of the same name, {its_path}. "
                "Use another folder, or add --overwrite."
            )

    def _extract(self) -> None:
        job = self.job
        with self._slide() as slide:
            grid, notes = self._lay_tiles(slide)
            with self._spool(len(grid.coords)) as vectors:
                self._fill(vectors, self._sharp(read_tiles(slide, grid.coords, grid.size, job.tile_px)))
                record = Record(
                    key=self.key,
                    settings=job.settings_key,
                    provenance=job.provenance,
                    layout=self.settings.layout,
                    slide_path=str(self.source.path.absolute()),
                    slide_hash=self.slide_hash,
                    slide_mpp=slide.require_mpp(),
                    slide_size=slide.size,
                    tile_size=grid.size,
                    blurred_tiles=self.blurred,
                    damaged_tiles=int((~vectors.filled).sum()) - self.blurred,
                    notes=notes,
                    precision=self.precision(),
                )
                self.folder.remember(["wrote", self.path.name], True)
                write_features(self.path, vectors, grid.coords[vectors.filled], record)

    def _lay_tiles(self, slide: Slide) -> tuple[TileGrid, list[str]]:
        with self._reading():
            mask = self.mask = find_tissue(slide)
            regions = read_regions(self.job.regions, slide) if self.job.regions else None
            grid = lay_tiles(slide, mask, self.job.tile_px, self.job.mpp, regions)
        notes = [note for note in (mask.note, slide.resolution.note) if note]
        if self.settings.regions and not regions:
            notes.append("has no file of regions, so all its tissue is used")
        return grid, notes

    def _sharp(self, blocks: Iterator[TileBlock]) -> Iterator[TileBlock]:
        for block in blocks:
            keep = in_focus(block.pixels, self.job.mpp)
            self.blurred += int((~keep).sum())
            yield block if keep.all() else TileBlock(block.index[keep], block.pixels[keep])

    def _draw_mask(self, file: FeatureFile, path: Path) -> None:
        if self.mask is None and not path.exists():
            with self._slide() as slide, self._reading():
                self.mask = find_tissue(slide)
        if self.mask is not None:
            write_mask_picture(path, self.mask, file)

    def _with_views(self, file: FeatureFile, views: Views) -> FeatureFile:
        path = self.folder.views_path(file.name, fingerprint(asdict(views)))
        if (read_record(path) or {}).get("key") != self.key:
            coords, size = file.coords(), file.tile_size
            assert coords is not None and size is not None
            rows, rng = file.sample(views.tiles, views.seed), file.generator(views.seed, purpose=1)
            with self._slide() as slide, self._spool(len(rows) * views.count) as vectors:
                blocks = (
                    TileBlock(block.index * views.count + view, augment(block.pixels, rng, views.strength))
                    for block in read_tiles(slide, coords[rows], size, self.job.tile_px)
                    for view in range(views.count)
                )
                self._fill(vectors, blocks)
                write_views(path, vectors, rows[vectors.filled[:: views.count]], file.dim, self.key)
        return replace(file, views_path=path)

    def _spool(self, rows: int) -> AbstractContextManager[Spool]:
        return spool(self.folder.hidden, rows, self.job.provenance.dim + self.job.provenance.early_dim)

    def _fill(self, vectors: Spool, blocks: Iterator[TileBlock]) -> None:
        for rows, features in self.encode(self._watched(blocks)):
            if not np.isfinite(features).all():
                raise BadSlideError(
                    f"The encoder gave NaN or infinite values for {self.source.path.name}. "
                    "If it does so for every slide, its weights are damaged: get them again."
                )
            vectors.put(rows, features)
            self.outcome.encoded += len(rows)
        if not vectors.filled.any():
            cause = (
                "has no tissue in focus: every tile is blurred or blank. Look at the scan"
                if self.blurred
                else "is damaged: no tile can be read. Copy it again"
            )
            raise BadSlideError(f"{self.source.path.name} {cause}.")

    def _watched(self, blocks: Iterator[TileBlock]) -> Iterator[TileBlock]:
        while True:
            with self._reading():
                block = next(blocks, None)
            if block is None:
                return
            yield block

    def _slide(self) -> Slide:
        with self._reading():
            return open_slide(self.source.path, self.source.mpp, self.settings.slide_mpp)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Time the block, and lay whatever goes wrong in it at the slide's door."""
        start, cpu_start = time.perf_counter(), time.thread_time()
        try:
            yield
        except HistomarkError as error:
            raise BadSlideError(str(error)) from error
        except Exception as error:  # decoders fail in any number of ways
            raise BadSlideError(
                f"{self.source.path.name} cannot be read ({error}). Copy it again."
            ) from error
        finally:
            self.outcome.reading_seconds += time.perf_counter() - start
            self.outcome.decoding_seconds += time.thread_time() - cpu_start


def is_foreign(folder: FeatureFolder, path: Path) -> bool:
    """Whether a file with no record is somebody else's, rather than one of ours that was damaged."""
    try:
        h5py.File(path, "r", locking=False).close()
    except OSError:
        return not folder.recall(["wrote", path.name])
    return True


def _hash_files(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()
