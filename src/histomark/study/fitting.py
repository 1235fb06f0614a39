"""Fit one fold. It is never told its test cases, and validation cases teach no tile and no head."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from scipy.special import softmax

from histomark.cohort.cases import Case
from histomark.devices import pick_device
from histomark.errors import HistomarkError
from histomark.evaluation.calibration import Calibration
from histomark.heads.blend import Blend
from histomark.heads.mixture import MixtureHead
from histomark.heads.trainer import train_head
from histomark.methods import distributed
from histomark.methods.settings import TileSettings
from histomark.storage import atomic_path, fingerprint
from histomark.study.features import Features
from histomark.study.fold_model import FoldModel, opinions
from histomark.study.member import Heads, Member, TrainingBags
from histomark.study.recipe import head_settings
from histomark.study.settings import MIXTURE, MIXTURE_HEADS, Settings
from histomark.study.summary_model import SummaryModel
from histomark.study.tile_model import ENCODER, TileModel
from histomark.study.tile_training import TileLearner
from histomark.task.task import Task

_TILES_FOR_SHARES = 128
_TILE_SETTINGS = {*TileSettings.model_fields, "method", "layers", "views", "seed"}


@dataclass(frozen=True)
class Part:
    """One member's division of the cases that its fold does not test."""

    train: Sequence[Case]
    val: Sequence[Case]
    seed: int


@dataclass(frozen=True)
class FoldJob:
    """Each piece of work has a folder named for all that it depends on, and is done if that is absent."""

    name: str
    parts: Sequence[Part]
    settings: Settings
    task: Task
    features: Features
    work: Path

    def fit(self) -> None:
        """Every process of a torchrun job learns from tiles; the first does the rest."""
        try:
            self._fit(pick_device(self.settings.device))
        except torch.OutOfMemoryError as error:
            raise HistomarkError(
                "The GPU ran out of memory. Give a smaller --batch-size, or use more GPUs."
            ) from error

    def _fit(self, device: torch.device) -> None:
        learner = TileLearner(self.settings, self.task, self.features, self.work)
        for part in self.parts:
            if not distributed.as_first_sees(self.tiles_folder(part).exists()):
                labels = {name: case.label for case in part.train for name in case.slides}
                learner.learn(labels, part.seed, device, self.tiles_folder(part))
            if self.settings.tune == "full" and distributed.world_size() > 1:
                # Asking waits for the first process to write the encoder. All then share the extraction.
                distributed.as_first_sees(True)
                self.features.by_encoder(self.tiles_folder(part) / ENCODER, self.features.files)
            if distributed.rank() == 0 and not self.head_folder(part).exists():
                heads = self._fit_heads(part, device)
                with atomic_path(self.head_folder(part)) as partial:
                    heads.save(partial)
        if distributed.rank() == 0 and not self.folder.exists():
            model = self._combine(self._members(device))
            with atomic_path(self.folder) as partial:
                model.save(partial)

    def on_worker(self) -> "FoldJob":
        """A copy for a cluster's worker, which must not hand work back to the cluster that waits for it."""
        extractor = self.features.extractor
        local = extractor and replace(extractor, settings=replace(extractor.settings, cluster=None))
        return replace(self, features=replace(self.features, extractor=local))

    def model(self) -> FoldModel:
        device = pick_device(self.settings.device)
        return FoldModel.load(self.folder, self._members(device), device)

    def export(self, folder: Path) -> None:
        """Gather the pieces as `FoldModel.load` wants them."""
        shutil.copytree(self.folder, folder)
        for number, part in enumerate(self.parts, start=1):
            for piece in (self.tiles_folder(part), self.head_folder(part)):
                shutil.copytree(piece, folder / str(number), dirs_exist_ok=True)

    def tiles_folder(self, part: Part) -> Path:
        settings = self.settings.model_dump(include=_TILE_SETTINGS)
        key = [version("histomark"), settings, self.task.to_dict(), part.seed, self._content(part.train)]
        return self.work / f"tiles-{fingerprint(key)}"

    def head_folder(self, part: Part) -> Path:
        settings = [self.settings.head, head_settings(self.settings), self.settings.head_tiles]
        return (
            self.work
            / f"head-{fingerprint([self.tiles_folder(part).name, settings, self._content(part.val)])}"
        )

    @property
    def folder(self) -> Path:
        heads = [self.head_folder(part).name for part in self.parts]
        return (
            self.work / f"fold-{fingerprint([self.name, heads, self.settings.blend, self.settings.coverage])}"
        )

    @property
    def pieces(self) -> list[Path]:
        return [
            self.folder,
            *(find(part) for part in self.parts for find in (self.tiles_folder, self.head_folder)),
        ]

    def _content(self, cases: Sequence[Case]) -> list[object]:
        keys = self.features.content_keys
        return [[case.label, [[name, keys[name]] for name in case.slides]] for case in cases]

    def _labels(self, cases: Sequence[Case]) -> np.ndarray:
        return self.task.mask([case.label for case in cases])

    def _members(self, device: torch.device) -> list[Member]:
        return [Member.load(self.tiles_folder(part), self.head_folder(part), device) for part in self.parts]

    def _fit_heads(self, part: Part, device: torch.device) -> Heads:
        tiles = TileModel.load(self.tiles_folder(part))
        names = [name for case in (*part.train, *part.val) for name in case.slides]
        files = self.features.by_encoder(tiles.encoder, names)
        mixture = None
        if self.settings.head in MIXTURE_HEADS:
            assert tiles.classifier and tiles.prior is not None
            bags = TrainingBags(part.train, files, tiles, _TILES_FOR_SHARES, self.settings.seed)
            logits = map(tiles.classifier, bags)
            mixture = MixtureHead.fit(logits, self._labels(part.train), self.task.candidates, tiles.prior)
        if self.settings.head == MIXTURE:
            return Heads(mixture)
        assert self.settings.head_tiles
        train, val = (
            TrainingBags(cases, files, tiles, self.settings.head_tiles, self.settings.seed)
            for cases in (part.train, part.val)
        )
        trained = train_head(
            train,
            self._labels(part.train),
            head_settings(self.settings),
            (val, self._labels(part.val)),
            part.seed,
            device,
            [case.name for case in part.train],
        )
        return Heads(mixture, trained)

    def _combine(self, members: Sequence[Member]) -> FoldModel:
        """Blend and calibrate on what each member says of its own validation cases."""
        labels = self._labels([case for part in self.parts for case in part.val])
        scores = np.stack(
            [
                opinion.scores
                for member, part in zip(members, self.parts, strict=True)
                for (opinion,) in opinions([member], part.val, self.features)
            ]
        )
        raw, summary, blend = softmax(scores, axis=1), None, None
        everyone = [*self.parts[0].train, *self.parts[0].val]

        def rows(cases: Sequence[Case]) -> np.ndarray:
            return self.features.case_summaries(cases, members[0].tiles.layers)

        def fitted(cases: Sequence[Case]) -> SummaryModel:
            return SummaryModel.fit(rows(cases), self._labels(cases))

        # The summary model cannot learn a class that only sets name, and the blend could not tell.
        named = {case.label for case in everyone if len(case.label) == 1}
        if self.settings.blend and len(named) == len(self.task.classes):
            both = np.stack(
                [scores, np.concatenate([fitted(p.train).scores(rows(p.val)) for p in self.parts])]
            )
            summary, blend = fitted(everyone), Blend.fit(both, labels)
            raw = blend.probabilities(both)
        calibration = Calibration.fit(raw, labels, self.task.ordinal, self.settings.coverage)
        return FoldModel(self.name, members, calibration, summary, blend)
