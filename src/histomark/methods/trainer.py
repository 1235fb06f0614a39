"""The one loop that trains every method, at either depth, in one process or many."""

import math
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import nn

from histomark.errors import HistomarkError
from histomark.methods import distributed
from histomark.methods.base import Batch, Method, Problem
from histomark.methods.checkpoint import Training
from histomark.methods.history import History, Recorder
from histomark.methods.settings import TileSettings
from histomark.methods.tiles import Batches, TileSet
from histomark.progress import progress_bar

HISTORY_POINTS = 50
CHECKPOINT_SECONDS = 60.0
LONGEST_QUEUE = 2048
SHARE_TILES = 1024
ADAMW_RATES, ADAMW_DECAY = {"adapter": 4e-3, "full": 3e-4}, 0.05


def train_method(
    kind: type[Method],
    backbone: nn.Module,
    width: int,
    tiles: TileSet,
    settings: TileSettings,
    seed: int,
    device: torch.device,
    checkpoint: Path | None = None,
) -> Training:
    """Train `backbone`, whose output has `width` numbers, going on from `checkpoint` if it exists."""
    batches = Batches(tiles, kind, settings, seed, device)
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus), torch.cuda.device(device if gpus else -1):
        _reseed(device, seed)
        method = kind(backbone, _problem(tiles, batches, settings, width))
        distributed.share_batch_statistics(method, device)
        method.to(device).train()
        half = _half_precision(settings, device)
        scaler = torch.amp.GradScaler(device.type, enabled=half == torch.float16)
        training = Training(method, _optimiser(method, settings), scaler, History())
        if checkpoint and checkpoint.exists():
            training.restore(checkpoint)
        else:
            with torch.no_grad():
                method.prepare(batches[batches.steps + step] for step in range(batches.steps))
        _run(training, batches, half, checkpoint)
    training.tissue_shares = _tissue_shares(method.eval(), batches)
    return training


def _run(training: Training, batches: Batches, half: torch.dtype | None, checkpoint: Path | None) -> None:
    method, optimiser, scaler = training.method, training.optimiser, training.scaler
    model = distributed.synchronised(method, batches.device)
    recorder = Recorder(training.history, method.problem.classes)
    every, saved_at = math.ceil(batches.steps / HISTORY_POINTS), time.monotonic()
    with progress_bar("Learning from tiles", batches.steps - training.step) as advance:
        for batch in _ahead(batches, training.step, method.problem.settings.tune == "full"):
            _reseed(batches.device, batches.seed, training.step, distributed.rank() + 1)
            optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] * half_cosine(batch.progress)
            with torch.autocast(batches.device.type, half, enabled=half is not None):
                outcome = model(batch)
            optimiser.zero_grad()
            scaler.scale(torch.stack(list(outcome.losses.values())).sum()).backward()
            scaler.step(optimiser)
            scaler.update()
            recorder.add(batch, outcome)
            training.step += 1
            advance(1)

            is_last = training.step == batches.steps
            if training.step % every == 0 or is_last:
                recorder.close_point(training.step)
                _refuse_divergence(training.history)
            is_due = is_last or time.monotonic() - saved_at >= CHECKPOINT_SECONDS
            if checkpoint and is_due and distributed.rank() == 0:
                training.save(checkpoint)
                saved_at = time.monotonic()


@torch.no_grad()
def _tissue_shares(method: Method, batches: Batches) -> np.ndarray | None:
    classifier = method.tissue_classifier()
    if classifier is None:
        return None
    steps = range(min(batches.steps, math.ceil(SHARE_TILES / batches.size)))
    logits = torch.cat([classifier(method.backbone(batches[step].views[0])) for step in steps])
    return logits.softmax(dim=1).mean(dim=0).cpu().numpy()


def half_cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2


def _problem(tiles: TileSet, batches: Batches, settings: TileSettings, width: int) -> Problem:
    return Problem(
        settings=settings,
        candidates=torch.from_numpy(tiles.may_contain),
        label_shares=torch.from_numpy(batches.label_shares).float(),
        tile_candidates=torch.from_numpy(tiles.candidates[tiles.slide]),
        steps=batches.steps,
        queue_size=settings.queue_size or _queue_size(tiles, batches, settings.beta),
        width=width,
    )


def _queue_size(tiles: TileSet, batches: Batches, beta: float) -> int:
    """No longer than the rarest class can fill with its own tissue, and renewed some twenty times."""
    rarest = tiles.class_sizes[tiles.class_sizes > 0].min()
    pushes = batches.steps * batches.size / len(tiles.may_contain) * beta
    return int(np.clip(min(rarest * beta, pushes / 20), 8, LONGEST_QUEUE))


def _optimiser(method: Method, settings: TileSettings) -> torch.optim.Optimizer:
    parameters = [parameter for parameter in method.parameters() if parameter.requires_grad]
    if settings.optimiser == "sgd":
        rate = settings.tile_learning_rate or method.sgd_rate * settings.batch_size / 256
        return torch.optim.SGD(parameters, rate, momentum=0.9, weight_decay=method.sgd_decay)
    rate = settings.tile_learning_rate or ADAMW_RATES[settings.tune]
    return torch.optim.AdamW(parameters, rate, weight_decay=ADAMW_DECAY, fused=True)


def _half_precision(settings: TileSettings, device: torch.device) -> torch.dtype | None:
    if device.type != "cuda" or settings.tune != "full":
        return None
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16


def _reseed(device: torch.device, *key: int) -> None:
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def _ahead(batches: Batches, first: int, in_threads: bool) -> Iterator[Batch]:
    """The batches from `first` on. Pixels are decoded in threads while the network works."""
    steps = range(first, batches.steps)
    if not in_threads:
        yield from map(batches.__getitem__, steps)
        return
    threads = 1 if batches.device.type == "cpu" else 4
    with ThreadPoolExecutor(threads) as pool:
        waiting: deque[Future[Batch]] = deque()
        for step in steps:
            waiting.append(pool.submit(batches.__getitem__, step))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        yield from (batch.result() for batch in waiting)


def _refuse_divergence(history: History) -> None:
    if not all(math.isfinite(values[-1]) for values in history.losses.values()):
        raise HistomarkError(
            f"Tile learning diverged by step {history.steps[-1]}: its loss is not a number. "
            "Give a lower --tile-learning-rate."
        )
