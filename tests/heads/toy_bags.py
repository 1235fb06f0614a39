"""Small bags with a known answer."""

import numpy as np

from histomark.mipl.builders import draw_candidates

CLASSES, DIM, POSITIVES = 3, 8, 3


def toy_bags(count, seed=0, false_labels=0, classes=CLASSES):
    """Bags whose first POSITIVES instances stand out along their class's axis; candidates; true labels."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % classes
    bags = [rng.normal(size=(rng.integers(6, 14), DIM)).astype(np.float32) for _ in labels]
    for bag, label in zip(bags, labels, strict=True):
        bag[:POSITIVES, label] += 5
    return bags, draw_candidates(labels, classes, false_labels, rng), labels
