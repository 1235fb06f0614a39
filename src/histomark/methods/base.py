"""What the trainer gives a method, and what it asks of one."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from histomark.methods.settings import TileSettings

NO_LABEL = -1


@dataclass(frozen=True)
class Problem:
    """What a method may know before it sees a tile."""

    settings: TileSettings
    candidates: Tensor  # (class, class) bool: row y is the tissue that a class-y slide may hold
    label_shares: Tensor  # (class,): the share of drawn tiles that come from each class's slides
    tile_candidates: Tensor  # (tile, class) bool
    steps: int
    queue_size: int
    width: int  # of the backbone's output

    @property
    def classes(self) -> int:
        return len(self.candidates)

    @property
    def hidden(self) -> int:
        """Width inside projectors: the paper's 2048 on a ResNet-50, and in proportion elsewhere."""
        return self.width

    @property
    def key_width(self) -> int:
        return min(256, max(32, self.width // 4))


@dataclass(frozen=True)
class Batch:
    views: tuple[Tensor, ...]  # each (batch, ...), as the backbone takes it
    neighbour: Tensor | None  # a view of an adjacent tile
    index: Tensor  # (batch,) the tiles' numbers
    slide: Tensor  # (batch,)
    label_set: Tensor  # (batch, class) bool: the slide's label
    candidates: Tensor  # (batch, class) bool: the tissue that the tile may be
    progress: float  # share of the schedule that is done

    @property
    def label(self) -> Tensor:
        """The slide's class (batch,), or NO_LABEL where its label is a set."""
        return self.label_set.int().argmax(dim=1).masked_fill(self.label_set.sum(dim=1) > 1, NO_LABEL)

    @property
    def label_shares(self) -> Tensor:
        """The slide's label spread evenly over its classes (batch, class)."""
        return self.label_set / self.label_set.sum(dim=1, keepdim=True)


@dataclass(frozen=True)
class Outcome:
    losses: dict[str, Tensor]  # already weighted: the trainer minimises their sum
    pseudo_labels: Tensor | None = None  # (batch,), from methods that relabel tiles


class Method(nn.Module):
    """A way to train `backbone`, which turns a view into a vector: an adapter or a whole encoder."""

    view_count: ClassVar[int] = 2
    uses_neighbours: ClassVar[bool] = False
    tiles_together: ClassVar[int] = 1  # how many tiles are drawn from a slide at once
    sgd_rate: ClassVar[float] = 0.1  # at a batch of 256
    sgd_decay: ClassVar[float] = 0.0

    def __init__(self, backbone: nn.Module, problem: Problem) -> None:
        super().__init__()
        self.backbone = backbone
        self.problem = problem

    def prepare(self, batches: Iterator[Batch]) -> None:
        """Look at as many batches as needed before the first step. No gradient flows."""

    def forward(self, batch: Batch) -> Outcome:
        raise NotImplementedError

    def tissue_classifier(self) -> nn.Module | None:
        """The layers from the backbone's output to tissue logits, if the method has them."""
        return None

    def class_keys(self) -> list[Tensor] | None:
        """The keys (n, dim) that the method holds for each class, if it has queues."""
        return None
