"""Which resolution to believe: the table's, the file's or the user's fallback."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from histomark.errors import HistomarkError

# From a 100x oil lens to a 2.5x overview, in um/px.
FINEST, COARSEST = 0.06, 4.5
MAX_STRETCH = 1.05
MPP_AT_1X = 10.0
MAX_DISAGREEMENT = 1.5


@dataclass(frozen=True)
class Resolution:
    """`note` completes a sentence on the slide: why `mpp` is None, or what is doubtful about it."""

    mpp: float | None
    origin: Literal["table", "file", "fallback", "none"]
    note: str = ""


def resolve(
    name: str,
    recorded: tuple[float, float] | None,
    magnification: float | None,
    mpp: float | None = None,
    fallback_mpp: float | None = None,
) -> Resolution:
    """`mpp` overrides the file; `fallback_mpp` serves only if the file records nothing plausible."""
    for given in (mpp, fallback_mpp):
        if given is not None and not is_plausible(given):
            raise HistomarkError(
                f"The resolution given for {name}, {given:g} um/px, is not a slide scanner's ({FINEST} to "
                f"{COARSEST}). Give microns per pixel: about 0.5 at 20x and 0.25 at 40x."
            )
    own = _judge(recorded, magnification)
    if mpp is not None:
        differs = own.mpp is not None and not math.isclose(own.mpp, mpp, rel_tol=0.05)
        note = f"records {own.mpp:.3g} um/px, but the given {mpp:g} is used" if differs else ""
        return Resolution(mpp, "table", note)
    if own.origin == "none" and fallback_mpp is not None:
        doubtful = recorded is not None or _conflicts(fallback_mpp, magnification)
        return Resolution(
            fallback_mpp, "fallback", f"{own.note}; {fallback_mpp:g} is used" if doubtful else ""
        )
    return own


def is_plausible(mpp: float) -> bool:
    return FINEST <= mpp <= COARSEST


def _judge(recorded: tuple[float, float] | None, magnification: float | None) -> Resolution:
    hint = (
        f" (its {magnification:g}x suggests about {MPP_AT_1X / magnification:.2g})" if magnification else ""
    )
    if recorded is None:
        return Resolution(None, "none", f"records no resolution{hint}")
    x, y = recorded
    if not (is_plausible(x) and is_plausible(y)):
        wrong = y if is_plausible(x) else x
        return Resolution(None, "none", f"records an implausible resolution of {wrong:.3g} um/px{hint}")
    if max(x / y, y / x) > MAX_STRETCH:
        return Resolution(None, "file", f"records a resolution that is not square ({x:.3g} by {y:.3g} um/px)")
    mpp = math.sqrt(x * y)
    note = f"records {mpp:.3g} um/px, which is used{hint}" if _conflicts(mpp, magnification) else ""
    return Resolution(mpp, "file", note)


def _conflicts(mpp: float, magnification: float | None) -> bool:
    return bool(magnification and _far_apart(mpp, MPP_AT_1X / magnification, MAX_DISAGREEMENT))


def _far_apart(a: float, b: float, factor: float) -> bool:
    return max(a / b, b / a) > factor


def outliers(mpp_by_slide: Mapping[str, float]) -> list[str]:
    """Slides further from the cohort's median resolution than a mix of 20x and 40x scans explains."""
    if not mpp_by_slide:
        return []
    usual = statistics.median_low(mpp_by_slide.values())
    return [name for name, mpp in mpp_by_slide.items() if _far_apart(mpp, usual, 2.5)]
