"""An output folder: whose it is, and the finished pieces of work that a second try may keep."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from histomark.errors import HistomarkError, listing
from histomark.inventory import OUR_MARK, walk
from histomark.storage import PARTIAL_SUFFIX, read_json, remove, write_json

CELLS = "the combinations"  # of a comparison, which may grow


class OutputFolder:
    """`names` are the files and folders that the command writes. Nothing else in it is ever touched."""

    def __init__(self, path: Path, names: Sequence[str]) -> None:
        self.path, self.names = path, names
        self.work = path / OUR_MARK / "work"
        self._owner = path / OUR_MARK / "owner.json"

    def claim(self, identity: Mapping[str, Any], inputs: Iterable[Path | None], overwrite: bool) -> None:
        """Refuse a folder in which something would be lost. `inputs` are always spared."""
        held = [self.path / name for name in self.names if (self.path / name).exists()]
        replaced = {path.resolve() for path in held}
        for path in inputs:
            if path and replaced & {path.resolve(), *path.resolve().parents}:
                raise HistomarkError(
                    f"{path} is an input, and the results would replace it. Give another --out."
                )
        if overwrite or not held:
            return
        cure = "Give another --out, or add --overwrite to replace what is there."
        if not self._owner.exists():
            names = listing(path.name for path in held)
            raise HistomarkError(f"{self.path} already holds {names}, which would be lost. {cure}")
        owner = read_json(self._owner)
        if changed := min((_differences(known, identity) for known in owner["identities"]), key=len):
            raise HistomarkError(
                f"{self.path} holds another study, which differs in {listing(changed)}. {cure}"
            )
        found = {file.relative_to(self.path).as_posix() for path in held for file in walk(path)}
        if added := sorted(found - set(owner["files"])):
            raise HistomarkError(
                f"{listing(added)}, in {self.path}, would be lost. Move them, or add --overwrite."
            )

    @contextmanager
    def writing(self, *identities: Mapping[str, Any]) -> Iterator[Path]:
        """A hidden folder to write the results in. Earlier results go only once the new are whole."""
        staged = self.path / OUR_MARK / "staged"
        remove(staged)
        staged.mkdir()
        yield staged
        for name in self.names:
            remove(self.path / name)
        files = [path.relative_to(staged).as_posix() for path in walk(staged)]
        write_json(self._owner, {"identities": identities, "files": files})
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
            lock = FileLock(self.path / OUR_MARK / "lock").acquire(blocking=False)
        except Timeout:
            raise HistomarkError(
                f"Another job is writing to {self.path}. Wait, or give another --out."
            ) from None
        except OSError as error:
            raise HistomarkError(f"{self.path} cannot be an output folder: {error.strerror}.") from error
        with lock:
            # What a killed job left half-written.
            for folder in (self.path, self.path / OUR_MARK, self.work):
                for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
                    remove(leftover)
            yield


def _differences(known: Mapping[str, Any], asked: Mapping[str, Any]) -> list[str]:
    changed = {key for key in {*known, *asked} if known.get(key) != asked.get(key)}
    return sorted(changed - {CELLS} if set(known.get(CELLS, ())) <= set(asked.get(CELLS, ())) else changed)
