"""Several bags in one tensor, end to end, so that bags of unequal size need no padding."""

from collections.abc import Sequence

import torch
from torch import Tensor


class Layout:
    """Which rows of a packed (instances, ...) tensor belong to which bag, and reductions within bags."""

    def __init__(self, lengths: Sequence[int], device: torch.device | str = "cpu") -> None:
        self.lengths = list(lengths)
        self.sizes = torch.tensor(self.lengths, device=device)
        self.owner = torch.repeat_interleave(self.sizes, output_size=sum(self.lengths))

    def __len__(self) -> int:
        return len(self.lengths)

    def split(self, values: Tensor) -> tuple[Tensor, ...]:
        return values.split(self.lengths)

    def spread(self, values: Tensor) -> Tensor:
        """(bags, k) -> (instances, k): each instance gets its bag's row."""
        return values.index_select(0, self.owner)

    def sum(self, values: Tensor) -> Tensor:
        """(instances, k) -> (bags, k), as are `mean`, `max` and `logsumexp`."""
        return values.new_zeros(len(self), values.shape[1]).index_add(0, self.owner, values)

    def mean(self, values: Tensor) -> Tensor:
        return self.sum(values) / self.sizes[:, None]

    def max(self, values: Tensor) -> Tensor:
        """No gradient flows through this."""
        lowest = values.new_full((len(self), values.shape[1]), -torch.inf)
        return lowest.scatter_reduce(0, self.owner[:, None].expand_as(values), values.detach(), "amax")

    def logsumexp(self, values: Tensor) -> Tensor:
        peak = self.max(values)
        return self.sum((values - self.spread(peak)).exp()).log() + peak

    def softmax(self, values: Tensor) -> Tensor:
        """(instances, k) -> (instances, k): each column sums to 1 within each bag."""
        return (values - self.spread(self.logsumexp(values))).exp()

    def rank(self, scores: Tensor) -> Tensor:
        """(instances, k) -> (instances, k): place within the bag, by column; 0 is the highest score."""
        by_score = scores.argsort(dim=0, descending=True, stable=True)
        order = by_score.gather(0, self.owner[by_score].argsort(dim=0, stable=True))
        starts = self.sizes.cumsum(0) - self.sizes
        places = torch.arange(len(scores), device=scores.device) - starts[self.owner]
        return torch.empty_like(order).scatter_(0, order, places[:, None].expand_as(order))
