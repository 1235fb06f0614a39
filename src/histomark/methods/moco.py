"""Each view must find its own key among a queue of other tiles' keys (MoCo v2; Chen et al. 2020)."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from histomark.methods.base import Batch, Method, Outcome, Problem
from histomark.methods.distributed import gather
from histomark.methods.losses import info_nce
from histomark.methods.networks import Target, plain_projector, unit
from histomark.methods.queues import Ring

KEY_WIDTH, TEMPERATURE, LONGEST_QUEUE = 128, 0.2, 65_536


def key_momentum(steps: int) -> float:
    """The papers' 0.999, lowered where the schedule is too short for such a target ever to move."""
    return min(0.999, max(0.9, 1 - 10 / steps))


class Moco(Method):
    sgd_rate, sgd_decay = 0.03, 1e-4

    def __init__(self, backbone: nn.Module, problem: Problem) -> None:
        super().__init__(backbone, problem)
        self.projector = plain_projector(problem.width, KEY_WIDTH)
        self.target = Target(backbone, self.projector)
        # A queue near the size of the data would hold each query's own tile as a negative.
        self.queue = Ring(min(LONGEST_QUEUE, max(1, len(problem.tile_candidates) // 4)), KEY_WIDTH)

    def prepare(self, batches: Iterator[Batch]) -> None:
        self.queue.add(gather(self.keys(next(batches).views[1])))

    def forward(self, batch: Batch) -> Outcome:
        queries = unit(self.projector(self.backbone(batch.views[0])))
        self.target.follow(key_momentum(self.problem.steps))
        keys = self.keys(batch.views[1])
        loss = info_nce(queries, keys, self.queue.contents(), TEMPERATURE)
        self.queue.add(gather(keys))
        return Outcome({"contrastive": loss})

    def keys(self, view: Tensor) -> Tensor:
        """Encoded in shuffled halves, so that batch statistics do not give away which key is whose."""
        order = torch.randperm(len(view), device=view.device)
        halves = order.tensor_split(2 if len(view) >= 4 else 1)
        return torch.cat([self.target(view[half]) for half in halves])[order.argsort()]
