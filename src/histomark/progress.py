"""Progress bars and notes, on standard error."""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

Item = TypeVar("Item")

log = logging.getLogger("histomark")
# File names and labels are the user's text, so brackets in them are not markup.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

_bars = Progress(
    TextColumn("{task.description}", markup=False),
    BarColumn(),
    MofNCompleteColumn(),
    TimeRemainingColumn(),
    console=console,
    transient=True,
    refresh_per_second=4,
)


@contextmanager
def progress_bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a bar for the length of the block, which advances it by calling what it is given."""
    shown = console.is_terminal or console.is_jupyter
    bar = _bars.add_task(description, total=total)
    if shown:
        _bars.start()
    try:
        yield lambda steps: _bars.advance(bar, steps)
    finally:
        _bars.remove_task(bar)
        if shown and not _bars.tasks:
            _bars.stop()


def track(items: Collection[Item], description: str) -> Iterator[Item]:
    with progress_bar(description, len(items)) as advance:
        for item in items:
            yield item
            advance(1)
