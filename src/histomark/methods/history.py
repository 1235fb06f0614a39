"""The course of a training: its losses, and what the tiles of each class's slides were labelled as."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from histomark.methods.base import NO_LABEL, Batch, Outcome
from histomark.methods.distributed import gather

COLLAPSED, IDLE = 0.01, 0.99


@dataclass
class History:
    steps: list[int] = field(default_factory=list)
    losses: dict[str, list[float]] = field(default_factory=dict)
    pseudo_labels: list[list[list[int]]] = field(default_factory=list)  # (point, slide class, tile label)

    def warnings(self, classes: Sequence[str], may_contain: np.ndarray) -> list[str]:
        """Plain words on classes whose tiles all kept, or all lost, their slide's label in the end."""
        if not self.pseudo_labels:
            return []
        counts = np.sum(self.pseudo_labels[-max(1, len(self.steps) // 5) :], axis=0)
        messages = []
        for y in np.flatnonzero((may_contain.sum(axis=1) > 1) & (counts.sum(axis=1) > 0)).tolist():
            kept, name = counts[y, y] / counts[y].sum(), classes[y]
            if kept < COLLAPSED:
                messages.append(
                    f"Tile learning collapsed for {name!r}: almost no tile of its slides kept that label, "
                    "so the model has not learnt what sets the class apart."
                )
            elif kept > IDLE:
                messages.append(
                    f"Almost no tile of the {name!r} slides was relabelled, so their tissue maps "
                    "show the slide's class and not its parts."
                )
        return messages


class Recorder:
    """Sums on the device between points of the history, so that no step waits for a number."""

    def __init__(self, history: History, classes: int) -> None:
        self.history, self.classes = history, classes
        self._losses: list[dict[str, Tensor]] = []
        self._pairs: list[Tensor] = []

    def add(self, batch: Batch, outcome: Outcome) -> None:
        self._losses.append({name: loss.detach() for name, loss in outcome.losses.items()})
        if outcome.pseudo_labels is not None:
            self._pairs.append(torch.stack([batch.label, outcome.pseudo_labels], dim=1))

    def close_point(self, step: int) -> None:
        self.history.steps.append(step)
        for name in self._losses[0]:
            values = gather(torch.stack([losses[name] for losses in self._losses]))
            self.history.losses.setdefault(name, []).append(float(values.mean()))
        if self._pairs:
            pairs = gather(torch.cat(self._pairs))
            slide_class, tile_label = pairs[(pairs != NO_LABEL).all(dim=1)].T
            counts = (slide_class * self.classes + tile_label).bincount(minlength=self.classes**2)
            self.history.pseudo_labels.append(counts.view(self.classes, -1).tolist())
        self._losses, self._pairs = [], []
