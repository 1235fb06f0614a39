"""How many slides of another stain or scale does `predict` flag, and how many of the cohort's own?

python benchmarks/novelty.py --cohort DIR --work DIR     after benchmarks/planted.py, with the same folders
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import histomark
from histomark.slides.slide import open_slide
from histomark.slides.stains import STAINS
from histomark.slides.synthetic import write_slide

HAEMATOXYLIN, DAB = np.array([0.65, 0.70, 0.29]), np.array([0.27, 0.57, 0.78])


def stain_amounts(rgb):
    return (-np.log((rgb + 1.0) / 256) @ np.linalg.inv(STAINS)).clip(0)


def as_ihc(rgb):
    """Brown where there was eosin, on a lighter counterstain."""
    amounts = stain_amounts(rgb)
    return 245 * np.exp(-0.6 * amounts[..., :1] * HAEMATOXYLIN - 0.8 * amounts[..., 1:2] * DAB)


def as_fluorescence(rgb):
    """Blue nuclei and green cytoplasm on black."""
    amounts = stain_amounts(rgb)
    return (200 * (amounts[..., :1] * [0.1, 0.1, 1] + amounts[..., 1:2] * [0.1, 1, 0.1])).clip(0, 255)


def at_half_resolution(rgb):
    """Scanned at 10x and filed as 20x."""
    return rgb.reshape(len(rgb) // 2, 2, -1, 2, 3).mean(axis=(1, 3))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohort", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--slides", type=int, default=20, help="of each altered kind")
    args = parser.parse_args()
    model, slides = histomark.load(args.work / "default-0" / "study"), args.cohort / "study" / "slides"
    names = pd.read_csv(args.cohort / "study" / "labels.csv").query("split == 'test'").slide.tolist()
    shared = {"feature_dir": args.work / "features"}

    own = model.predict(slides, **shared).predictions.set_index("slides").loc[names, "flags"]
    print(f"test slides: {own.str.contains('unlike').sum()} of {len(own)} flagged")
    altered = args.work / "altered"
    changes = (as_ihc, as_fluorescence, at_half_resolution)
    for name in names[: args.slides]:
        with open_slide(slides / f"{name}.svs") as slide:
            rgb, mpp = slide.read(0, 0, *slide.size, *slide.size), slide.mpp
        for change in changes:
            write_slide(altered / f"{change.__name__}-{name}.svs", change(rgb).astype(np.uint8), mpp)
    table = model.predict(altered, **shared).predictions
    for change in changes:
        flags = table[table.slides.str.startswith(change.__name__)]["flags"]
        flagged, refused = flags.str.contains("unlike").sum(), args.slides - len(flags)
        print(f"{change.__name__}: {flagged} flagged and {refused} refused, of {args.slides}")


if __name__ == "__main__":
    main()
