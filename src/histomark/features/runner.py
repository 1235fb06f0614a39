"""Run slide jobs on this machine's cores or on a cluster's, building the encoder only if one needs it."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from filelock import Timeout

from histomark.features.cluster import map_over_cluster, worker_threads
from histomark.features.estimate import available_cores
from histomark.features.job import Outcome, SlideJob
from histomark.slides.blocks import TileBlock

if TYPE_CHECKING:
    from histomark.features.encoder import Encoder
    from histomark.features.engine import Engine

_MOST_READERS = 32
_LOCK_POLL_SECONDS = 0.2
_worker_lock = threading.Lock()


class Runner:
    def __init__(
        self, encoder: Callable[[], "Encoder"], tile_px: int, device: str, threads: int | None = None
    ) -> None:
        self._encoder, self._tile_px, self._device, self._threads = encoder, tile_px, device, threads
        self.engine: Engine | None = None
        self._building = threading.Lock()
        self._stop = threading.Event()

    def run_all(self, jobs: Sequence[SlideJob]) -> Generator[tuple[int, Outcome], None, None]:
        """(position, outcome) as each ends. Slides that another job holds are come back to at the end."""
        pool = ThreadPoolExecutor(min(_MOST_READERS, max(2, available_cores())), "slide")
        left = set(range(len(jobs)))
        try:
            for wait in (False, True):
                futures = {pool.submit(self.run, jobs[position], wait): position for position in sorted(left)}
                for future in as_completed(futures):
                    if (outcome := future.result()) is not None:
                        left.remove(futures[future])
                        yield futures[future], outcome
        finally:
            self._stop.set()
            pool.shutdown(cancel_futures=True)
            if self.engine is not None:
                self.engine.close()

    def run(self, job: SlideJob, wait: bool = True) -> Outcome | None:
        lock = job.folder.lock(job.source.name)
        while not self._stop.is_set():
            try:
                held = lock.acquire(timeout=_LOCK_POLL_SECONDS if wait else 0)
            except Timeout:
                if wait:
                    continue
                break
            with held:
                return job.run(self._encode, lambda: self._built().precision)
        return None

    def _encode(self, blocks: Iterable[TileBlock]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for batch in self._built().encode(blocks, "all"):
            if self._stop.is_set():
                raise CancelledError
            yield batch

    def _built(self) -> "Engine":
        with self._building:
            if self.engine is None:
                encoder = self._encoder()
                from histomark.features.engine import Engine

                self.engine = Engine(encoder, self._tile_px, self._device, self._threads)
        return self.engine


def run_on_cluster(
    address: str, jobs: Sequence[SlideJob], encoder: Path
) -> Generator[tuple[int, Outcome], None, None]:
    """As `Runner.run_all`. The workers load the encoder from the saved copy, so they need no internet."""

    def if_fatal(job: SlideJob) -> Outcome:
        return Outcome(reason=f"{job.source.path.name} killed every worker that read it. Copy it again.")

    return map_over_cluster(address, partial(_work, encoder), jobs, if_fatal)


def _work(encoder: Path, job: SlideJob) -> Outcome:
    if not job.folder.hidden.is_dir():
        raise FileNotFoundError(
            f"a worker of the cluster does not see {job.folder.path}; all must share one file system"
        )
    with _worker_lock:
        runner = _worker_runner(encoder, job.tile_px, job.settings.device)
    outcome = runner.run(job)
    assert outcome is not None
    return outcome


@lru_cache(maxsize=1)
def _worker_runner(encoder: Path, tile_px: int, device: str) -> Runner:
    def load() -> "Encoder":
        from histomark.features.encoder import load_encoder

        return load_encoder(encoder)

    return Runner(load, tile_px, device, worker_threads())
