"""Train one head on one split, and score it."""

import time
from dataclasses import dataclass

import numpy as np
from sklearn.base import clone

from histomark.heads.classifier import BagClassifier
from histomark.mipl.bagset import BagSet, Split

ATTENTION_BINS = 10


@dataclass(frozen=True)
class SplitResult:
    accuracy: float
    cpu_seconds: float  # of training and prediction
    predicted: list[int]  # a class, from 0, for each test bag
    attention_counts: list[int]  # of the test bags' instances


def run_split(bagset: BagSet, split: Split, classifier: BagClassifier) -> SplitResult:
    """Fit a copy of `classifier`. It sees the training bags' candidates, and never a true label."""
    start = time.process_time()
    fitted = clone(classifier).fit([bagset.bags[bag] for bag in split.train], bagset.candidates[split.train])
    probabilities, attention = fitted.explain([bagset.bags[bag] for bag in split.test])
    predicted = fitted.classes_[probabilities.argmax(axis=1)]
    return SplitResult(
        accuracy=float(np.mean(predicted == bagset.labels[split.test])),
        cpu_seconds=time.process_time() - start,
        predicted=predicted.tolist(),
        attention_counts=attention_counts(attention),
    )


def attention_counts(attention: list[np.ndarray]) -> list[int]:
    """A histogram of attention as a share of the bag's highest: one scale for all heads and bag sizes."""
    shares = np.concatenate([weights / weights.max() for weights in attention])
    return np.histogram(shares, bins=ATTENTION_BINS, range=(0, 1))[0].tolist()
