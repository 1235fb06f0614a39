"""Turn streams of tile blocks into features, keeping every core or GPU busy.

The work runs in lanes: on a CPU one single-threaded lane a core, which beats sharing each layer among
the cores; on a GPU two lanes with a stream each, so that one copies while the other computes. A batch
never spans two streams of blocks, so a slide's features do not depend on what else is being encoded.
"""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

import numpy as np
import torch

from histomark.devices import pick_device
from histomark.errors import HistomarkError
from histomark.features.encoder import Encoder
from histomark.features.speedups import cpu_batch, for_cpu, for_gpu
from histomark.features.store import Layers, layer_columns
from histomark.slides.blocks import TileBlock

Lane = Callable[[np.ndarray], np.ndarray]  # uint8 (n, px, px, 3) to float32 (n, dim + early_dim)

_GPU_BYTES_A_PIXEL = 2_000  # activations in half precision, with room to spare for a giant ViT
_GPU_BATCH_PIXELS = 256 * 256 * 256  # no GPU gains from more
_LANES_A_GPU = 2


class Engine:
    """An encoder made ready for inference. Several threads may call `encode` at once."""

    def __init__(
        self, encoder: Encoder, tile_px: int, device: str = "auto", threads: int | None = None
    ) -> None:
        chosen = pick_device(device)
        self.dim = encoder.dim
        self.precision = "float16" if chosen.type == "cuda" else "float32"
        self._busy_seconds = 0.0  # summed over the lanes
        self._threads_before = torch.get_num_threads()
        cores = threads or self._threads_before
        self.batch, lanes = _lanes(encoder, tile_px, chosen, cores)
        self.lanes = len(lanes)
        self._idle: queue.SimpleQueue[Lane] = queue.SimpleQueue()
        for lane in lanes:
            self._idle.put(lane)
        self._pool = _single_threaded(self.lanes)
        self._room = threading.Semaphore(2 * self.lanes)  # batches of pixels, running or waiting
        # A CPU is fed by few readers, and the fewer slides are under way, the less a kill loses.
        self._readers = threading.Semaphore(max(2, cores // 4) if chosen.type == "cpu" else max(2, cores))
        self._clock = threading.Lock()
        self._began = self._ended = time.perf_counter()

    @property
    def busy_share(self) -> float:
        """How much of the time, up to the last batch, the lanes were at work."""
        return self._busy_seconds / (self.lanes * (self._ended - self._began) or 1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        torch.set_num_threads(self._threads_before)

    def encode(
        self, blocks: Iterable[TileBlock], layers: Layers = "last"
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """(index (n,), float32 features (n, width)) in the blocks' order, reading a few batches ahead."""
        columns = layer_columns(layers, self.dim)
        pending: deque[tuple[np.ndarray, Future[np.ndarray]]] = deque()
        with self._readers:
            for index, pixels in rebatch(blocks, self.batch):
                self._room.acquire()
                future = self._pool.submit(self._run, pixels)
                future.add_done_callback(lambda _: self._room.release())
                pending.append((index, future))
                while pending and pending[0][1].done():
                    index, future = pending.popleft()
                    yield index, future.result()[:, columns]
        for index, future in pending:
            yield index, future.result()[:, columns]

    def _run(self, pixels: np.ndarray) -> np.ndarray:
        lane, start = self._idle.get(), time.perf_counter()
        try:
            with torch.inference_mode():
                return lane(pixels)
        except torch.OutOfMemoryError as error:
            raise HistomarkError(
                "The device ran out of memory. Close what else is using it, or choose another with --device."
            ) from error
        except (RuntimeError, AssertionError) as error:
            raise HistomarkError(
                f"The encoder failed on tiles of {pixels.shape[1]} px ({error}). Try its own --tile-px."
            ) from error
        finally:
            self._idle.put(lane)
            with self._clock:
                self._ended = time.perf_counter()
                self._busy_seconds += self._ended - start


def encode_blocks(
    encoder: Encoder, blocks: Iterable[TileBlock], tile_px: int, device: str = "auto", layers: Layers = "last"
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """`Engine.encode` for one stream. The encoder itself is left as it is."""
    with Engine(encoder, tile_px, device) as engine:
        yield from engine.encode(blocks, layers)


def rebatch(blocks: Iterable[TileBlock], size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The same tiles in the same order, `size` at a time but for the last."""
    indices: list[int] = []
    tiles: list[np.ndarray] = []
    for block in blocks:
        for index, tile in zip(block.index.tolist(), block.pixels, strict=True):
            indices.append(index)
            tiles.append(tile)
            if len(tiles) == size:
                yield np.array(indices), np.stack(tiles)
                indices, tiles = [], []
    if tiles:
        yield np.array(indices), np.stack(tiles)


def gpu_batch(spare_bytes: int, tile_px: int) -> int:
    """The largest power of two whose activations fit, in all of a GPU's lanes, in half its spare memory."""
    pixels = min(_GPU_BATCH_PIXELS, spare_bytes // (2 * _LANES_A_GPU * _GPU_BYTES_A_PIXEL))
    return 1 << (min(1024, max(1, pixels // tile_px**2)).bit_length() - 1)


def _single_threaded(workers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, "encoder", torch.set_num_threads, (1,))


def _lanes(encoder: Encoder, tile_px: int, device: torch.device, cores: int) -> tuple[int, list[Lane]]:
    """The batch size and the lanes. A CUDA device without a number stands for all of them."""
    if device.type == "cpu":
        with _single_threaded(1) as pool:  # oneDNN packs weights to suit the number of threads
            model = pool.submit(for_cpu, encoder, tile_px).result()
        return cpu_batch(encoder, tile_px), [_plain_lane(model, device)] * cores
    if device.type != "cuda":
        return 4 * cpu_batch(encoder, tile_px), [_plain_lane(for_gpu(encoder, device).all_layers, device)]
    numbers = range(torch.cuda.device_count()) if device.index is None else [device.index]
    models = [for_gpu(encoder, torch.device("cuda", number)) for number in numbers]
    batch = min(gpu_batch(_spare_bytes(model), tile_px) for model in models)
    return batch, [_GpuLane(model, batch, tile_px) for _ in range(_LANES_A_GPU) for model in models]


def _spare_bytes(model: Encoder) -> int:
    # From the total and not from what is free just now, so that every run takes the same batches.
    weights = sum(parameter.nbytes for parameter in model.parameters())
    return torch.cuda.get_device_properties(model.mean.device).total_memory - 2 * weights


def _plain_lane(model: Callable[[torch.Tensor], torch.Tensor], device: torch.device) -> Lane:
    return lambda pixels: model(torch.from_numpy(pixels).to(device)).cpu().numpy()


class _GpuLane:
    def __init__(self, model: Encoder, batch: int, tile_px: int) -> None:
        self.model, self.device = model, model.mean.device
        self.stream = torch.cuda.Stream(self.device)
        self.stream.wait_stream(torch.cuda.current_stream(self.device))  # for the weights to arrive
        self.pinned = torch.zeros((batch, tile_px, tile_px, 3), dtype=torch.uint8, pin_memory=True)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        count = len(pixels)
        self.pinned.numpy()[:count] = pixels
        # Few distinct shapes, since cuDNN plans anew for each.
        padded = min(len(self.pinned), 1 << (count - 1).bit_length())
        with torch.cuda.device(self.device), torch.cuda.stream(self.stream):
            batch = self.pinned[:padded].to(self.device, non_blocking=True)
            with torch.autocast("cuda", dtype=torch.float16):
                features = self.model.all_layers(batch)[:count].float().cpu().numpy()
            if not np.isfinite(features).all():  # some networks overflow half precision
                features = self.model.all_layers(batch)[:count].cpu().numpy()
        return features
