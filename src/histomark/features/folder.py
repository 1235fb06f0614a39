"""A feature folder that several jobs share: its locks, and what it remembers between runs."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from histomark.errors import HistomarkError
from histomark.inventory import OUR_MARK
from histomark.storage import PARTIAL_SUFFIX, fingerprint, read_json, write_json


@dataclass(frozen=True)
class FeatureFolder:
    path: Path

    @property
    def hidden(self) -> Path:
        return self.path / OUR_MARK

    def features_path(self, name: str) -> Path:
        return self.path / f"{name}.h5"

    def views_path(self, name: str, views_key: str) -> Path:
        return self.hidden / "views" / views_key / f"{name}.h5"

    def lock(self, name: str) -> BaseFileLock:
        """A lock of the operating system, which a killed process gives up."""
        (self.hidden / "locks").mkdir(parents=True, exist_ok=True)
        return FileLock(self.hidden / "locks" / f"{fingerprint(name.casefold())}.lock")

    def recall(self, question: Any) -> Any:
        """What `remember` was told, or None."""
        with suppress(FileNotFoundError, HistomarkError):
            return read_json(self.hidden / "memory" / f"{fingerprint(question)}.json")
        return None

    def remember(self, question: Any, answer: Any) -> None:
        write_json(self.hidden / "memory" / f"{fingerprint(question)}.json", answer)

    @contextmanager
    def joined(self, settings_key: str) -> Iterator[None]:
        """Count as one of the folder's jobs, which must all have the same settings."""
        jobs = self.hidden / "jobs"
        jobs.mkdir(parents=True, exist_ok=True)
        ticket = jobs / f"{settings_key}.{uuid.uuid4().hex}"
        presence = FileLock(ticket)
        with FileLock(self.hidden / "door.lock"):
            running = {job.stem for job in jobs.iterdir() if _is_held(job)}
            if running - {settings_key}:
                raise HistomarkError(
                    f"Another job is writing features with other settings into {self.path}. "
                    "Give this one a folder of its own."
                )
            if not running:
                self._sweep()
            presence.acquire()
        try:
            yield
        finally:
            presence.release()

    def _sweep(self) -> None:
        """Delete what killed jobs left half-written."""
        pattern = f".{'[0-9a-f]' * 32}{PARTIAL_SUFFIX}"
        for partial in (*self.path.glob(pattern), *self.hidden.glob(f"views/*/{pattern}")):
            if partial.is_file():
                partial.unlink(missing_ok=True)


def _is_held(ticket: Path) -> bool:
    try:
        with FileLock(ticket, blocking=False):
            pass
    except Timeout:
        return True
    ticket.unlink(missing_ok=True)
    return False


def stamps(paths: Iterable[Path]) -> list[list[Any]]:
    """What changes whenever one of the files does, even if its time is set back."""
    found: list[list[Any]] = []
    for path in paths:
        status = path.stat() if path.exists() else None
        times = [status.st_size, status.st_mtime_ns, status.st_ctime_ns] if status else []
        found.append([str(path.absolute()), *times])
    return found
