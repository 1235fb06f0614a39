"""Tiles whose tissues are Gaussian clouds, on slides of a three-class hierarchy."""

import numpy as np
import torch

from histomark.methods.base import Batch, Problem
from histomark.methods.feature_views import FeatureViews
from histomark.methods.networks import ADAPTER_WIDTH, adapter
from histomark.methods.registry import method_class
from histomark.methods.settings import TileSettings
from histomark.methods.tiles import TileSet
from histomark.methods.trainer import train_method

MAY_CONTAIN = np.tril(np.ones((3, 3), bool))
CPU = torch.device("cpu")


def toy_tiles(slides=12, tiles=24, neighbours=False):
    """The tile set, and each tile's true tissue."""
    rng = np.random.default_rng(0)
    labels = np.arange(slides) % 3
    tissue = np.concatenate([np.arange(tiles) % (label + 1) for label in labels])
    features = 3 * np.eye(3, 8)[tissue] + 0.5 * rng.normal(size=(len(tissue), 8))
    views = FeatureViews([features[:, None].astype(np.float32)])
    mask = np.eye(3, dtype=bool)[labels]
    return TileSet(mask, np.full(slides, tiles), MAY_CONTAIN, views, views if neighbours else None), tissue


def train(method, checkpoint=None, tiles=None, **settings):
    kind = method_class(method)
    tiles = tiles or toy_tiles(neighbours=kind.uses_neighbours)[0]
    torch.manual_seed(0)
    backbone = adapter(tiles.views.mean, tiles.views.deviation)
    settings = TileSettings(**{"tile_steps": 6, "batch_size": 32} | settings)
    return train_method(kind, backbone, ADAPTER_WIDTH, tiles, settings, 0, CPU, checkpoint)


def bare(method, width=4, tiles=16, queue_size=2, **settings):
    """A method on a backbone that changes nothing."""
    candidates = torch.from_numpy(MAY_CONTAIN)
    shares, every = torch.ones(3) / 3, torch.ones(tiles, 3, dtype=torch.bool)
    problem = Problem(TileSettings(**settings), candidates, shares, every, 100, queue_size, width)
    torch.manual_seed(0)
    return method_class(method)(torch.nn.Identity(), problem)


def batch_of(labels, views=(), neighbour=None, progress=0.5):
    """`labels` lists each tile's slide label, as a tuple of classes."""
    label_set = np.array([[k in label for k in range(3)] for label in labels])
    index = torch.arange(len(labels))
    sets = torch.from_numpy(label_set), torch.from_numpy(label_set @ MAY_CONTAIN)
    return Batch(tuple(views), neighbour, index, torch.zeros_like(index), *sets, progress)
