"""What slides' headers say, without decoding a pixel: quick enough to check a whole cohort."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

from histomark.errors import HistomarkError
from histomark.inventory import Source
from histomark.progress import progress_bar
from histomark.slides.resolution import outliers
from histomark.slides.slide import open_slide

# On network storage the wait for each file is the cost.
THREADS = 4


@dataclass(frozen=True)
class Probe:
    name: str
    problem: str = ""  # why the slide cannot be used, with the cure
    notes: tuple[str, ...] = ()  # what is doubtful about a usable slide
    format: str = ""
    size: tuple[int, int] = (0, 0)
    mpp: float | None = None
    magnification: float | None = None
    area_mm2: float = 0.0  # scanned, tissue or not


def probe_slide(source: Source, fallback_mpp: float | None = None) -> Probe:
    probe = Probe(source.name)
    try:
        with open_slide(source.path, source.mpp, fallback_mpp) as slide:
            probe = replace(probe, format=slide.format, size=slide.size, magnification=slide.magnification)
            mpp, note = slide.require_mpp(), slide.resolution.note
            area = slide.bounds[2] * slide.bounds[3] * (mpp / 1000) ** 2
            return replace(
                probe, mpp=mpp, area_mm2=area, notes=(f"{source.path.name} {note}.",) if note else ()
            )
    except HistomarkError as error:
        return replace(probe, problem=str(error))


def probe_slides(sources: Sequence[Source], fallback_mpp: float | None = None) -> dict[str, Probe]:
    """A probe by name for each source, in order, with a note on resolutions unlike the cohort's."""
    probes = {}
    with ThreadPoolExecutor(THREADS) as pool, progress_bar("Checking slides", len(sources)) as advance:
        for probe in pool.map(partial(probe_slide, fallback_mpp=fallback_mpp), sources):
            probes[probe.name] = probe
            advance(1)
    for name in outliers({name: probe.mpp for name, probe in probes.items() if probe.mpp}):
        note = f"{name} has {probes[name].mpp:.3g} um/px, far from the other slides. Check that it is right."
        probes[name] = replace(probes[name], notes=(*probes[name].notes, note))
    return probes
