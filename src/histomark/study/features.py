"""A cohort's features, whether they were imported or are extracted here."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from histomark.cohort.cases import Case, Cohort
from histomark.errors import HistomarkError, listing
from histomark.features.extract import extract_features
from histomark.features.provenance import Provenance
from histomark.features.settings import ExtractSettings, Views
from histomark.features.store import FeatureFile, Layers, layer_columns
from histomark.features.table import EncoderChoice
from histomark.inventory import Skipped, Source
from histomark.progress import track
from histomark.report.results import SlideFacts
from histomark.slides.locate import locate_slides
from histomark.slides.probe import probe_slides
from histomark.storage import fingerprint
from histomark.study.inputs import Survey, feature_root, slide_note
from histomark.study.settings import PredictSettings, Settings

_ROWS_AT_ONCE = 8192


@dataclass(frozen=True)
class Extractor:
    """Encodes one input's slides, always into the same tiles."""

    folder: Path
    settings: ExtractSettings

    @classmethod
    def of(
        cls,
        input: Path,
        out: Path,
        settings: Settings | PredictSettings,
        tile_px: int | None,
        mpp: float | None,
    ) -> "Extractor":
        # Two cohorts may both have an S1.svs, so each gets a folder of its own.
        origin = input.resolve()
        folder = feature_root(out, settings) / f"{origin.name}-{fingerprint(origin)[:8]}"
        how = ExtractSettings(
            tile_px, mpp, settings.slide_mpp, settings.regions, subfolder=True, overwrite=True
        )
        return cls(folder, replace(how, device=settings.device, cluster=settings.cluster))


@dataclass(frozen=True)
class Features:
    files: Mapping[str, FeatureFile]
    provenance: Provenance
    skipped: tuple[Skipped, ...]
    images: Mapping[str, Source]
    extractor: Extractor | None = None  # None if imported

    @classmethod
    def imported(cls, survey: Survey, settings: Settings | PredictSettings) -> "Features":
        assert survey.imported and survey.imported.provenance
        sources = survey.cohort.sources
        paths = locate_slides(dict.fromkeys(sources), settings.slides) if settings.slides else {}
        images = {name: replace(sources[name], path=path) for name, path in paths.items()}
        probes = probe_slides(list(images.values()), settings.slide_mpp)
        files = {}
        for name, source in sources.items():
            mpp = probes[name].mpp if name in probes else source.mpp or settings.slide_mpp
            files[name] = survey.imported.files[name].with_slide_mpp(mpp)
        return cls(files, survey.imported.provenance, (), images)

    @classmethod
    def extracted(
        cls,
        sources: Mapping[str, Source],
        extractor: Extractor,
        encoder: EncoderChoice,
        views: Views | None = None,
        views_for: Collection[str] = (),
    ) -> "Features":
        found = extract_features(
            list(sources.values()), extractor.folder, encoder, extractor.settings, views, views_for
        )
        # A tuned encoder must be given the very tiles that this one was.
        tiling = replace(extractor.settings, tile_px=found.provenance.tile_px, mpp=found.provenance.mpp)
        return cls(found.files, found.provenance, found.skipped, sources, replace(extractor, settings=tiling))

    def by_encoder(self, encoder: Path | None, names: Collection[str]) -> Mapping[str, FeatureFile]:
        """The named slides' features from an encoder tuned at full depth, or if None from the frozen one."""
        if encoder is None:
            return self.files
        if self.extractor is None:
            raise HistomarkError("This model tuned its whole encoder, so it needs the slides, not features.")
        sources = {name: self.images[name] for name in names}
        again = Features.extracted(sources, self.extractor, EncoderChoice(str(encoder)))
        if again.skipped:
            reasons = listing((f"{slide.name} ({slide.reason})" for slide in again.skipped), 2)
            raise HistomarkError(f"Slides that were read before now fail: {reasons} Run this again.")
        return again.files

    @cached_property
    def _moments(self) -> dict[str, np.ndarray]:
        return {name: _moments_of(self.files[name]) for name in track(self.files, "Summarising slides")}

    def _content_key(self, name: str) -> str:
        """Changes when a slide's features do. Another tool's file is known by its values, not its date."""
        file = self.files[name]
        if file.key:
            return file.key
        values = (self._moments[name], file.features(slice(0, 4)), file.positions())
        digest = hashlib.sha256(b"".join(own.tobytes() for own in values if own is not None))
        return f"{file.tiles}-{digest.hexdigest()}"

    @cached_property
    def content_keys(self) -> dict[str, str]:
        return {name: self._content_key(name) for name in self.files}

    def slide_means(self, names: Collection[str], layers: Layers = "last") -> np.ndarray:
        return self._slide_moments(names, layers)[:, 0]

    def _slide_moments(self, names: Collection[str], layers: Layers) -> np.ndarray:
        columns = layer_columns(layers, self.provenance.dim)
        return np.stack([self._moments[name][:, columns] for name in names])

    def case_summaries(self, cases: Collection[Case], layers: Layers = "last") -> np.ndarray:
        """(cases, 2, width): the mean and the deviation over all tiles of each case's slides."""

        def summary(slides: Collection[str]) -> list[np.ndarray]:
            tiles = [self.files[name].tiles for name in slides]
            mean, square = np.average(self._slide_moments(slides, layers), axis=0, weights=tiles)
            return [mean, np.sqrt((square - mean**2).clip(0))]

        return np.array([summary(case.slides) for case in cases])

    def case_means(self, cases: Collection[Case]) -> np.ndarray:
        return self.case_summaries(cases)[:, 0]

    def facts(self, cohort: Cohort) -> dict[str, SlideFacts]:
        paths = {name: source.path for name, source in self.images.items()}
        files = {name: self.files[name] for name in cohort.sources}
        return {
            name: SlideFacts(file.tiles, file.slide_mpp, paths.get(name), slide_note(file))
            for name, file in files.items()
        }

    @property
    def notes(self) -> list[str]:
        """Cautions about slides, one sentence for all that share one."""
        slides: dict[str, list[str]] = {}
        for name, file in self.files.items():
            for note in (*file.notes, *["damaged tiles were left out"] * bool(file.damaged_tiles)):
                slides.setdefault(note.rstrip("."), []).append(name)
        return [f"{listing(names)}: {note}." for note, names in slides.items()]


def _moments_of(file: FeatureFile) -> np.ndarray:
    """(2, width): the mean of the features, and of their squares."""
    sums = []
    for start in range(0, file.tiles, _ROWS_AT_ONCE):
        rows = file.features(slice(start, start + _ROWS_AT_ONCE), "all").astype(float)
        sums.append([rows.sum(axis=0), np.einsum("tw,tw->w", rows, rows)])
    return np.sum(sums, axis=0) / file.tiles
