"""The one trainer of every neural head."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from histomark.errors import HistomarkError
from histomark.heads.base import Head
from histomark.heads.checks import checked_bag, checked_candidates
from histomark.heads.feed import CACHE_BYTES, Feed, read_samples
from histomark.heads.registry import LOSSES, find, recipe_for
from histomark.heads.settings import HeadSettings, Recipe
from histomark.heads.stopping import EarlyStopping
from histomark.heads.trained import TrainedHead

WARM_UP = 0.1  # share of the steps over which the learning rate rises
STEPS_BETWEEN_CHECKS = 20  # at least: an epoch of a small cohort is too short to judge by


def train_head(
    bags: Sequence[np.ndarray],
    candidates: np.ndarray,
    settings: HeadSettings | Recipe | None = None,
    validation: tuple[Sequence[np.ndarray], np.ndarray] | None = None,
    seed: int = 0,
    device: torch.device | str = "cpu",
    names: Sequence[object] | None = None,
) -> TrainedHead:
    """Train on bags (instances, dim), which may be read lazily, and their candidates, bool (bags, classes).

    `validation`, a pair of bags and candidates, turns on early stopping. `names` name the bags in messages.
    On a CPU the same seed and thread count give the same weights, bit for bit.
    """
    recipe = settings if isinstance(settings, Recipe) else recipe_for(settings or HeadSettings())
    mask = torch.from_numpy(checked_candidates(candidates, len(bags), names)).to(device)
    names = range(len(bags)) if names is None else names
    dim = checked_bag(bags[0], names[0]).shape[1]
    rng = np.random.default_rng(seed)
    with torch.random.fork_rng(devices=[device] if mask.is_cuda else []), torch.enable_grad():
        torch.manual_seed(seed)
        trained = TrainedHead(dim, mask.shape[1], recipe, device)
        trained.inputs.fit(read_samples(bags, names, dim, recipe.max_instances, rng))
        feed = Feed(bags, names, dim, trained.inputs, recipe.max_instances)
        stopping = _early_stopping(validation, trained, mask) if validation and len(validation[0]) else None
        trained.history = _fit(trained.network, feed, mask, stopping, rng)
    trained.network.eval()
    return trained


def bag_weights(candidates: Tensor, training: Tensor, balance: bool) -> Tensor:
    """Weights (bags,) under which the classes of `training` count alike. A set is shared by its classes."""
    if not balance:
        return torch.ones(len(candidates), device=candidates.device)
    counts = (training / training.sum(dim=1, keepdim=True)).sum(dim=0)
    by_class = len(training) / (counts > 0).sum() / counts.clamp(min=1)
    return (candidates * by_class).sum(dim=1) / candidates.sum(dim=1)


def rate_factor(progress: float) -> float:
    """A linear warm-up, then half a cosine down to 0."""
    return min(progress / WARM_UP, 1) * (1 + math.cos(math.pi * progress)) / 2


def _early_stopping(
    validation: tuple[Sequence[np.ndarray], np.ndarray], trained: TrainedHead, training: Tensor
) -> EarlyStopping:
    bags, recipe = validation[0], trained.recipe
    names = [f"{number} of the validation bags" for number in range(len(bags))]
    mask = torch.from_numpy(checked_candidates(validation[1], len(bags), names)).to(training.device)
    feed = Feed(bags, names, trained.dim, trained.inputs, recipe.max_instances, CACHE_BYTES // 3)
    return EarlyStopping(feed, mask, bag_weights(mask, training, recipe.balance), recipe.patience)


def _fit(
    network: Head, feed: Feed, candidates: Tensor, stopping: EarlyStopping | None, rng: np.random.Generator
) -> list[dict[str, float]]:
    steps = math.ceil(len(candidates) / network.recipe.batch_bags)
    epochs_between_checks = math.ceil(STEPS_BETWEEN_CHECKS / steps)
    epochs = max(network.recipe.epochs, math.ceil(network.recipe.min_steps / steps))
    history = []
    for epoch, loss in enumerate(_epochs(network, feed, candidates, epochs, steps, rng), start=1):
        if not math.isfinite(loss):
            raise HistomarkError(
                f"Training the {network.recipe.head} head diverged. Lower its learning rate."
            )
        history.append({"loss": loss})
        if stopping and (epoch % epochs_between_checks == 0 or epoch == epochs):
            history[-1]["validation_loss"] = stopping.check(network)
            if stopping.exhausted:
                break
    if stopping:
        stopping.restore(network)
    return history


def _epochs(
    network: Head, feed: Feed, candidates: Tensor, epochs: int, steps: int, rng: np.random.Generator
) -> Iterator[float]:
    """Train, yielding the mean loss after each epoch."""
    recipe, device = network.recipe, candidates.device
    criterion = find(LOSSES[recipe.loss])(candidates)
    criterion.prepare(feed, rng)
    weights = bag_weights(candidates, candidates, recipe.balance)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=recipe.weight_decay, fused=True)
    for epoch in range(epochs):
        network.train()
        network.begin_epoch(epoch / epochs, len(candidates))
        total = torch.zeros((), device=device)
        # Batches of even size: a last batch of one bag would take a whole step on its own.
        for step, numbers in enumerate(np.array_split(rng.permutation(len(candidates)), steps)):
            progress = (epoch + (step + 0.5) / steps) / epochs
            optimiser.param_groups[0]["lr"] = recipe.learning_rate * rate_factor(progress)
            instances, layout = feed.batch(numbers.tolist(), rng, device)
            rows = torch.from_numpy(numbers).to(device)
            pooled = network(instances, layout)
            loss = (criterion(pooled.logits, rows, epoch / epochs) * weights[rows]).mean()
            loss = loss + network.penalty(pooled, layout, candidates[rows])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            total += loss.detach()
        yield float(total) / steps
