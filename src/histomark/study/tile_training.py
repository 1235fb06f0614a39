"""Run a tile method on some slides, at either depth."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from histomark.features.settings import Views
from histomark.features.store import FeatureFile, Layers
from histomark.methods import distributed
from histomark.methods.checkpoint import Training
from histomark.methods.feature_views import FeatureViews
from histomark.methods.neighbours import pick_neighbours
from histomark.methods.networks import ADAPTER_WIDTH, adapter
from histomark.methods.perceptron import Perceptron
from histomark.methods.pixel_views import PixelViews, store_tiles
from histomark.methods.registry import FROZEN, method_class
from histomark.methods.tiles import TileSet, ViewSource
from histomark.methods.trainer import train_method
from histomark.progress import track
from histomark.slides.slide import open_slide
from histomark.storage import atomic_path, fingerprint, remove
from histomark.study.features import Features
from histomark.study.inputs import encoder_choice
from histomark.study.settings import Settings
from histomark.study.tile_model import ENCODER, TileModel
from histomark.task.task import Label, Task

SAMPLE_BYTES = 400 * 2**20  # of features in memory at adapter depth
PICTURED_KEYS = 50


@dataclass(frozen=True)
class TileLearner:
    settings: Settings
    task: Task
    features: Features
    work: Path

    def learn(self, labels: Mapping[str, Label], seed: int, device: torch.device, folder: Path) -> None:
        """Train on the slides in `labels`, and no others. The first process writes the result to `folder`."""
        assert self.settings.method and self.settings.layers
        model, encoder = TileModel(self.settings.layers), None
        checkpoint = folder.with_suffix(".checkpoint")
        if self.settings.tune == "full":
            from histomark.features.encoder import load_encoder, save_encoder  # timm is slow to import

            encoder = load_encoder(encoder_choice(self.settings, self.settings.seed))
            tiles = self._pixel_tiles(labels)
            model = _summary(self._train(encoder, encoder.dim, tiles, seed, device, checkpoint), "last")
            encoder.recipe = replace(encoder.recipe, name=f"{encoder.recipe.name} (tuned)")
        elif self.settings.method != FROZEN:
            tiles, views = self._feature_tiles(labels)
            with torch.random.fork_rng([]):
                torch.default_generator.manual_seed(seed)
                backbone = adapter(views.mean, views.deviation)
            training = self._train(backbone, ADAPTER_WIDTH, tiles, seed, device, None)
            model = replace(_summary(training, model.layers), adapter=Perceptron.of(backbone))
        if distributed.rank() == 0:
            with atomic_path(folder) as partial:
                model.save(partial)
                if encoder:
                    save_encoder(encoder, partial / ENCODER)
            remove(checkpoint)

    def _train(
        self,
        backbone: nn.Module,
        width: int,
        tiles: TileSet,
        seed: int,
        device: torch.device,
        at: Path | None,
    ) -> Training:
        return train_method(
            method_class(str(self.settings.method)), backbone, width, tiles, self.settings, seed, device, at
        )

    def _tile_set(
        self,
        labels: Mapping[str, Label],
        rows: Sequence[np.ndarray],
        views: ViewSource,
        neighbours: ViewSource | None,
    ) -> TileSet:
        counts = np.array([len(own) for own in rows])
        return TileSet(self.task.mask(list(labels.values())), counts, self.task.candidates, views, neighbours)

    def _neighbours(
        self, files: Sequence[FeatureFile], rows: Sequence[np.ndarray]
    ) -> list[np.ndarray] | None:
        if not method_class(str(self.settings.method)).uses_neighbours:
            return None
        return [
            pick_neighbours(file.positions(), own, file.generator(self.settings.seed, purpose=7))
            for file, own in zip(files, rows, strict=True)
        ]

    def _feature_tiles(self, labels: Mapping[str, Label]) -> tuple[TileSet, FeatureViews]:
        files, layers = [self.features.files[name] for name in labels], self.settings.layers or "last"
        one_tile = _views_of(files[0], files[0].sample(1, Views.seed), layers)
        most = int(np.clip(SAMPLE_BYTES // (one_tile.nbytes * len(files)), 4, self.settings.tiles_per_slide))
        rows = [file.sample(most, Views.seed) for file in files]
        views = FeatureViews([_views_of(file, own, layers) for file, own in zip(files, rows, strict=True)])
        beside = self._neighbours(files, rows)
        neighbours = beside and FeatureViews(
            [_plain(f, own, layers) for f, own in zip(files, beside, strict=True)]
        )
        return self._tile_set(labels, rows, views, neighbours or None), views

    def _pixel_tiles(self, labels: Mapping[str, Label]) -> TileSet:
        files = [self.features.files[name] for name in labels]
        rows = [file.sample(self.settings.tiles_per_slide, self.settings.seed) for file in files]
        beside = self._neighbours(files, rows)
        return self._tile_set(
            labels, rows, self._pixels(files, rows), self._pixels(files, beside) if beside else None
        )

    def _pixels(self, files: Sequence[FeatureFile], rows: Sequence[np.ndarray]) -> PixelViews:
        paths = []
        with distributed.first_process_first():
            for file, own in track(list(zip(files, rows, strict=True)), "Sampling tiles"):
                paths.append(self.work / "pixels" / fingerprint([file.key, own.tolist()]))
                if not paths[-1].exists():
                    coords, size, tile_px = file.coords(), file.tile_size, file.provenance.tile_px
                    assert coords is not None and size and tile_px
                    with open_slide(self.features.images[file.name].path, file.slide_mpp) as slide:
                        store_tiles(paths[-1], slide, coords[own], size, tile_px)
        return PixelViews(paths)


def _plain(file: FeatureFile, rows: np.ndarray, layers: Layers) -> np.ndarray:
    distinct, which = np.unique(rows, return_inverse=True)
    return file.features(distinct, layers)[which, None]


def _views_of(file: FeatureFile, rows: np.ndarray, layers: Layers) -> np.ndarray:
    """(tile, view, width): each tile as it is, then its augmented views if there are any."""
    plain, stored = _plain(file, rows, layers), file.views(layers)
    if stored is None:
        return plain
    return np.concatenate([plain, stored[1][np.searchsorted(stored[0], rows)]], axis=1)


def _summary(training: Training, layers: Layers) -> TileModel:
    classifier, keys = training.method.tissue_classifier(), training.method.class_keys()
    count = min(PICTURED_KEYS, *(len(own) for own in keys)) if keys else 0
    return TileModel(
        layers,
        classifier=Perceptron.of(classifier) if classifier else None,
        prior=training.tissue_shares,
        queues=torch.stack([own[:count] for own in keys]).cpu().numpy() if keys and count else None,
        history=training.history,
    )
