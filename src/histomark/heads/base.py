"""What the trainer asks of a head."""

from dataclasses import dataclass, field

from torch import Tensor, nn

from histomark.heads.layout import Layout
from histomark.heads.settings import Recipe
from histomark.heads.stems import build_stem


@dataclass(frozen=True)
class Pooled:
    logits: Tensor  # (bags, classes)
    attention: Tensor  # (instances, 1), or (instances, classes); each column sums to 1 within a bag
    extras: dict[str, Tensor] = field(default_factory=dict)  # whatever the head's `penalty` needs


class Head(nn.Module):
    """Turns packed bags into class logits. A subclass writes `pool` and, if it has one, `penalty`.

    In eval mode a bag's result must not depend on the other bags.
    """

    def __init__(self, dim: int, classes: int, recipe: Recipe) -> None:
        super().__init__()
        self.recipe = recipe
        self.stem = build_stem(dim, recipe)

    def forward(self, instances: Tensor, layout: Layout) -> Pooled:
        return self.pool(self.stem(instances), layout)

    def pool(self, hidden: Tensor, layout: Layout) -> Pooled:
        """From the stem's output, (instances, recipe.width)."""
        raise NotImplementedError

    def penalty(self, pooled: Pooled, layout: Layout, candidates: Tensor) -> Tensor:
        """The head's auxiliary loss, a scalar; `candidates` is bool (bags, classes)."""
        return pooled.logits.new_zeros(())

    def begin_epoch(self, progress: float, bags: int) -> None:
        """For heads with a schedule: `progress` runs from 0 towards 1; `bags` counts the training bags."""
