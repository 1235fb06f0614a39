"""A benchmark's bags, and the ways in which they are divided."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class BagSet:
    name: str
    bags: tuple[np.ndarray, ...]  # each (instances, dim); an image is a flat row
    candidates: np.ndarray  # bool (bags, classes): all that a learner may see
    labels: np.ndarray  # int (bags,), from 0: the true classes, for scoring only


@dataclass(frozen=True, eq=False)
class Split:
    name: str
    train: np.ndarray  # bag numbers, from 0
    test: np.ndarray
