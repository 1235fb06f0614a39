"""First-in, first-out stores of keys."""

import torch
from torch import Tensor, nn

from histomark.methods.ranking import places_in_group


class Queues(nn.Module):
    """One queue a class. All state is in buffers, so checkpoints hold it."""

    keys: Tensor  # (class, slot, dim)
    pushed: Tensor  # (class,): how many keys ever entered, which gives both fill and write position

    def __init__(self, classes: int, size: int, width: int) -> None:
        super().__init__()
        self.size = size
        self.register_buffer("keys", torch.zeros(classes, size, width))
        self.register_buffer("pushed", torch.zeros(classes, dtype=torch.long))

    @property
    def filled(self) -> Tensor:
        return self.pushed.clamp(max=self.size)

    def held(self, queue: int) -> Tensor:
        return self.keys[queue, : int(self.filled[queue])]

    def push(self, keys: Tensor, classes: Tensor) -> None:
        """Put each key in its class's queue, over the oldest."""
        places = places_in_group(classes)
        fits = places < self.size
        classes = classes[fits]
        self.keys[classes, (self.pushed[classes] + places[fits]) % self.size] = keys[fits]
        self.pushed += classes.bincount(minlength=len(self.pushed))


class Ring(Queues):
    """A single queue."""

    def __init__(self, size: int, width: int) -> None:
        super().__init__(1, size, width)

    def add(self, keys: Tensor) -> None:
        self.push(keys, keys.new_zeros(len(keys), dtype=torch.long))

    def contents(self) -> Tensor:
        """A copy, so that a later `add` cannot change what a gradient is taken through."""
        return self.held(0).clone()
