"""Everything that a finished study, external validation or prediction knows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from histomark.cohort.cases import Cohort
from histomark.cohort.folds import Plan
from histomark.evaluation.predictions import Predictions


@dataclass(frozen=True)
class SlideFacts:
    """One slide that was used."""

    tiles: int
    mpp: float | None = None  # the scan's resolution
    image: Path | None = None  # None if only its features are at hand
    note: str = ""  # anything odd about it, such as damaged tiles


@dataclass(frozen=True)
class Recipe:
    """How the model was made. What is not known, as with imported features, is None."""

    encoder: str | None
    method: str
    head: str
    tune: str = "adapter"
    tile_px: int | None = None
    mpp: float | None = None
    encoder_saw_pathology: bool | None = None
    encoder_saw_tcga: bool | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)  # as in settings.toml; may nest


@dataclass(frozen=True, eq=False)
class TrainingCurves:
    """The course of one tile training, at the steps where it was recorded."""

    fold: str
    steps: Sequence[int]
    losses: Mapping[str, Sequence[float]]
    pseudo_labels: np.ndarray | None = None  # (steps, slide class, tile class): shares, or counts
    warnings: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Results:
    """With a plan this is a study; without, an external validation if any case has a label."""

    cohort: Cohort  # every case, held out or not, and all that was skipped
    predictions: Predictions
    slides: Mapping[str, SlideFacts]  # by name, for every slide of the cohort's cases
    recipe: Recipe
    plan: Plan | None = None
    mean_features: np.ndarray | None = None  # (cohort's cases, D), frozen: for a study's linear baseline
    # Further probabilities (predictions' cases, C) to compare with, such as "priors" or "linear".
    baselines: Mapping[str, np.ndarray] = field(default_factory=dict)
    resolved: Mapping[str, str] = field(default_factory=dict)  # case -> class, for sets never held out
    curves: Sequence[TrainingCurves] = ()
    uses_head: Sequence[bool] = ()  # by fold: False where the blend kept only the mean features
    notes: Sequence[str] = ()  # sentences for the reader, beside the cohort's and the plan's
    synthetic: bool = False

    @property
    def kind(self) -> Literal["study", "validation", "prediction"]:
        if self.plan is not None:
            return "study"
        return "validation" if self.predictions.labels.any() else "prediction"


@dataclass(frozen=True, eq=False)
class Cell:
    """One encoder, method and head of a comparison."""

    results: Results
    folder: Path  # holds its tiles/*.parquet
    queues: np.ndarray | None = None  # (class, slot, dim), from any one fold


@dataclass(frozen=True, eq=False)
class Comparison:
    """Cells that share their cases and folds."""

    cells: Sequence[Cell]
    reference: int = 0  # the cell that differences are taken from
    regions: Path | None = None  # a folder of a pathologist's regions, one file a slide
