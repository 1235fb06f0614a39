"""The one kind of error that users are meant to see."""

from collections.abc import Iterable


class HistomarkError(ValueError):
    """A problem that the user can fix. The message names the thing, the cause and the cure."""


def listing(items: Iterable[object], most: int = 5) -> str:
    """`a, b, c and 4 more`: keeps a message short when a whole cohort is at fault."""
    names = [str(item) for item in items]
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown
