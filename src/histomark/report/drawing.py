"""The look that all figures share, and the marks that several of them use."""

import functools
import io
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Arguments = ParamSpec("Arguments")

INK, GREY, FAINT, ACCENT = "#1f2933", "#66717d", "#d5dae0", "#0072b2"
HALF, FULL = 4.4, 9.0  # widths in inches, so that text has one size throughout the page
_STYLE: dict[Any, Any] = {
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 9.5,
    "text.color": INK,
    "text.parse_math": False,  # a $ in a label is a dollar
    "axes.edgecolor": GREY,
    "axes.linewidth": 0.6,
    "axes.labelcolor": INK,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "legend.handlelength": 1.2,
    "lines.linewidth": 1.6,
    "figure.constrained_layout.use": True,
    "svg.fonttype": "none",  # text stays editable, in any script
    "svg.hashsalt": "histomark",  # the same figure gives the same bytes
}


def as_svg(draw: Callable[Arguments, Figure]) -> Callable[Arguments, bytes]:
    """Turn a function that builds a figure into one that returns it as SVG, in the shared look."""

    @functools.wraps(draw)
    def drawn(*args: Arguments.args, **kwargs: Arguments.kwargs) -> bytes:
        stream = io.BytesIO()
        with mpl.rc_context(), warnings.catch_warnings():
            mpl.rcdefaults()
            mpl.rcParams.update(_STYLE)
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the reader's browser supplies it
            draw(*args, **kwargs).savefig(stream, format="svg", metadata={"Date": None})
        return stream.getvalue()

    return drawn


def short(text: str, most: int = 28) -> str:
    """The user's text, cut to fit and free of characters that SVG cannot hold."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return text if len(text) <= most else text[: most - 1] + "\N{HORIZONTAL ELLIPSIS}"


def square(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    """Half the page's width, with both axes from 0 to 1."""
    figure = Figure((HALF, 3.9))
    axes = figure.subplots()
    axes.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01), xlabel=x_label, ylabel=y_label)
    return figure, axes


def panels(count: int, most_columns: int, height: float) -> tuple[Figure, list[Axes]]:
    """A grid across the page, with its rows filled evenly."""
    rows = math.ceil(count / most_columns)
    columns = max(math.ceil(count / rows), 2)
    figure = Figure((FULL, height * rows))
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def diagonal(axes: Axes, start: float = 0, end: float = 1) -> None:
    axes.plot([0, 1], [start, end], color=FAINT, linewidth=1, linestyle="--", zorder=0)


def roc_line(axes: Axes, scores: np.ndarray, positive: np.ndarray, **style: Any) -> Any:
    order = np.argsort(-scores)
    ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    false, true = (np.r_[0, np.cumsum(side[order])[ends]] / side.sum() for side in (~positive, positive))
    return axes.plot(false, true, **style)[0]


def forest(axes: Axes, estimates: Sequence[Mapping[str, Any]], names: Sequence[str] | None) -> None:
    """A dot and its interval on each row, the first on top."""
    value, low, high = np.array(
        [[one.get(key) for one in estimates] for key in ("value", "low", "high")], float
    )
    rows = np.arange(len(estimates))
    axes.hlines(rows, low, high, color=ACCENT, linewidth=1.2, alpha=0.6)
    axes.plot(value, rows, "o", color=ACCENT, markersize=4.5)
    axes.set_yticks(rows if names else [], names or [])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
