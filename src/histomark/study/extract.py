"""Features alone, with no table."""

from pathlib import Path
from typing import Any

import pandas as pd

from histomark.errors import HistomarkError, listing
from histomark.features.extract import Extraction, extract_features
from histomark.features.settings import ExtractSettings
from histomark.progress import log
from histomark.storage import write_csv
from histomark.study.config import make_settings
from histomark.study.inputs import as_path, encoder_choice, find_input, slide_note
from histomark.study.settings import ExtractionSettings

COLUMNS = ("slide", "status", "reason", "mpp", "tiles")


def extract(
    slides: Path | str,
    out: Path | str,
    *,
    config: Path | str | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Extraction:
    """Write `out/<slide>.h5` for each slide, and slides.csv. What is already there and right is kept.

    `options` are those of `histomark extract --help`, with underscores.
    """
    slides, out, settings = as_path(slides), as_path(out), make_settings(ExtractionSettings, config, options)
    inventory = find_input(slides)
    if inventory.kind != "slides" or not inventory.sources:
        reasons = (
            listing((file.reason for file in inventory.skipped), 2) if inventory.kind == "slides" else ""
        )
        raise HistomarkError(f"{slides} holds no slides. {reasons or 'Give the folder that does.'}")
    table = out / "slides.csv"
    if table.exists() and not overwrite and not table.read_bytes().startswith(",".join(COLUMNS).encode()):
        raise HistomarkError(f"{table} would be lost. Give another --out, or add --overwrite.")

    shared = settings.model_dump(
        include={"tile_px", "mpp", "slide_mpp", "regions", "layout", "device", "cluster"}
    )
    how = ExtractSettings(**shared, masks=out / "masks" if settings.masks else None, overwrite=overwrite)
    found = extract_features(inventory.sources, out, encoder_choice(settings, settings.seed), how)
    skipped = (*found.skipped, *inventory.skipped)
    rows = [(name, "used", slide_note(f), f.slide_mpp, f.tiles) for name, f in found.files.items()]
    rows += [(file.name, "skipped", file.reason, None, 0) for file in skipped]
    write_csv(table, pd.DataFrame(rows, columns=COLUMNS))
    if not found.files:
        raise HistomarkError(f"No slide can be used: {listing((file.reason for file in skipped), 3)}")
    for file in found.skipped:
        log.warning("Skipped %s: %s", file.name, file.reason)
    return found
