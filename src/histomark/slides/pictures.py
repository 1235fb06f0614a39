"""Pictures of tissue masks, to judge them by eye."""

import base64
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import simplejpeg
from jinja2 import Template

from histomark.errors import HistomarkError
from histomark.inventory import Source
from histomark.progress import track
from histomark.slides.levels import resample
from histomark.slides.mask import TissueMask
from histomark.slides.slide import open_slide
from histomark.slides.tissue import find_tissue
from histomark.storage import write_text

# Okabe and Ito's bluish green and orange, which colour-blind readers tell apart.
TISSUE_COLOUR, DROPPED_COLOUR = (0, 158, 115), (230, 159, 0)
SHEET_SIDE = 320
SHEET = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>Tissue masks</title>
<style>
body { font: 14px system-ui, sans-serif; margin: 24px; color: #222 }
main { display: grid; grid-template-columns: repeat(auto-fill, minmax(260px, 1fr)); gap: 16px }
figure { margin: 0; padding: 8px; border: 1px solid #ccc; break-inside: avoid; overflow-wrap: anywhere }
figure.doubtful { border: 2px solid #e69f00 }
img { width: 100%; aspect-ratio: 4 / 3; object-fit: contain }
</style>
<h1>Tissue masks</h1>
<p>Green outlines tissue; orange outlines what was dropped as ink or black. Doubtful slides come first.</p>
<main>
{% for name, picture, remark in cards %}<figure{% if remark %} class="doubtful"{% endif %}>
{% if picture %}<img alt="" src="data:image/jpeg;base64,{{ picture }}">{% endif %}
<figcaption><b>{{ name }}</b><br>{{ remark }}</figcaption></figure>
{% endfor %}</main></html>
"""


def mask_picture(mask: TissueMask, max_side: int = 1024) -> np.ndarray:
    """uint8 RGB of the slide's bounds, with tissue outlined in green and ink or black in orange."""
    scale = max_side / max(mask.tissue.shape)
    height, width = (max(1, round(side * scale)) for side in mask.tissue.shape)
    picture = resample(mask.overview, width, height)
    for marked, colour in ((mask.dropped, DROPPED_COLOUR), (mask.tissue, TISSUE_COLOUR)):
        inside = resample(marked.view(np.uint8) * np.uint8(255), width, height) > 127
        outlines, _ = cv2.findContours(inside.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(picture, outlines, -1, colour, 2)
    return picture


def write_contact_sheet(path: Path, sources: Sequence[Source], fallback_mpp: float | None = None) -> None:
    """Write one self-contained HTML page with every slide's mask, or the reason that it has none."""
    cards = [(source.name, *_card(source, fallback_mpp)) for source in track(sources, "Finding tissue")]
    cards.sort(key=lambda card: not card[2])
    write_text(path, Template(SHEET, autoescape=True).render(cards=cards))


def _card(source: Source, fallback_mpp: float | None) -> tuple[str, str]:
    """A slide's picture as base64 JPEG, and what is doubtful about it."""
    try:
        with open_slide(source.path, source.mpp, fallback_mpp) as slide:
            mask = find_tissue(slide)
    except HistomarkError as error:
        return "", str(error)
    picture = base64.b64encode(simplejpeg.encode_jpeg(mask_picture(mask, SHEET_SIDE), 70)).decode()
    return picture, " ".join(f"It {note}." for note in (slide.resolution.note, mask.note) if note)
