"""An output folder: whose it is, and the finished pieces of work that a second try may keep."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from histomark.errors import HistomarkError, listing
from histomark.storage import PARTIAL_SUFFIX, read_json, remove, write_json

HIDDEN = ".histomark"


class OutputFolder:
    """`names` are the files and folders that the command writes. Nothing else in it is ever touched."""

    def __init__(self, path: Path, names: Sequence[str]) -> None:
        self.path, self.names = path, names
        self.work = path / HIDDEN / "work"
        self._owner = path / HIDDEN / "owner.json"

    def refuse_unless_ours(self, identity: Mapping[str, Any]) -> None:
        held = [name for name in self.names if (self.path / name).exists()]
        if not held:
            return
        cure = "Give another --out, or add --overwrite to replace what is there."
        if not self._owner.exists():
            raise HistomarkError(f"{self.path} already holds {listing(held)}, which would be lost. {cure}")
        differences = (
            sorted(key for key in {*owner, *identity} if owner.get(key) != identity.get(key))
            for owner in read_json(self._owner)
        )
        if changed := min(differences, key=len):
            raise HistomarkError(
                f"{self.path} holds another study, which differs in {listing(changed)}. {cure}"
            )

    @contextmanager
    def writing(self, *identities: Mapping[str, Any]) -> Iterator[Path]:
        """A hidden folder to write the results in. Earlier results go only once the new are whole."""
        staged = self.path / HIDDEN / "staged"
        remove(staged)
        staged.mkdir()
        yield staged
        for name in self.names:
            remove(self.path / name)
        write_json(self._owner, identities)
        # Backwards, so that the first name, which marks a study as finished, comes last.
        for name in reversed(self.names):
            if (staged / name).exists():
                (staged / name).replace(self.path / name)
        remove(staged)

    def keep_work(self, pieces: Collection[Path]) -> None:
        for piece in self.work.glob("*"):
            if piece not in pieces:
                remove(piece)

    @contextmanager
    def locked(self) -> Iterator[None]:
        try:
            self.work.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / HIDDEN / "lock").acquire(blocking=False)
        except Timeout:
            raise HistomarkError(
                f"Another job is writing to {self.path}. Wait, or give another --out."
            ) from None
        except OSError as error:
            raise HistomarkError(f"{self.path} cannot be an output folder: {error.strerror}.") from error
        with lock:
            # What a killed job left half-written.
            for folder in (self.path, self.path / HIDDEN, self.work):
                for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
                    remove(leftover)
            yield
