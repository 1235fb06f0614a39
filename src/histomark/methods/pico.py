"""Class prototypes pull each tile's soft label towards one candidate (PiCO; Wang et al. 2022)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from histomark.methods.base import Batch, Method, Outcome, Problem
from histomark.methods.distributed import gather
from histomark.methods.losses import info_nce
from histomark.methods.moco import KEY_WIDTH, key_momentum
from histomark.methods.networks import Target, plain_projector, unit
from histomark.methods.queues import Ring
from histomark.methods.ranking import best_among, places_in_group

TEMPERATURE, CONTRASTIVE_WEIGHT, PROTOTYPE_MOMENTUM, LONGEST_QUEUE, WARM_UP = 0.07, 0.5, 0.99, 8192, 0.1


def supervised_contrastive(queries: Tensor, labels: Tensor, pool: Tensor, pool_labels: Tensor) -> Tensor:
    """Draw each query to the pool's members of its label. The pool starts with the queries themselves."""
    itself = torch.eye(len(queries), len(pool), dtype=torch.bool, device=pool.device)
    logits = (queries @ pool.T).float() / TEMPERATURE
    log_shares = logits - logits.masked_fill(itself, -torch.inf).logsumexp(dim=1, keepdim=True)
    positives = (labels[:, None] == pool_labels) & ~itself
    return -((log_shares * positives).sum(dim=1) / positives.sum(dim=1)).mean()


def moved_prototypes(prototypes: Tensor, queries: Tensor, labels: Tensor) -> Tensor:
    """A moving average taken one query after another, in closed form."""
    later = places_in_group(labels.flip(0)).flip(0)
    members = functional.one_hot(labels, len(prototypes)).T
    weights = members * (1 - PROTOTYPE_MOMENTUM) * PROTOTYPE_MOMENTUM**later
    return unit(PROTOTYPE_MOMENTUM ** members.sum(dim=1, keepdim=True) * prototypes + weights @ queries)


class Pico(Method):
    sgd_rate, sgd_decay = 0.01, 1e-3
    prototypes: Tensor  # (class, dim)
    soft_labels: Tensor  # (tile, class)

    def __init__(self, backbone: nn.Module, problem: Problem) -> None:
        super().__init__(backbone, problem)
        self.classifier = nn.Linear(problem.width, problem.classes)
        self.projector = plain_projector(problem.width, KEY_WIDTH)
        self.target = Target(backbone, self.projector)
        candidates = problem.tile_candidates
        # Each entry is a key followed by its predicted label.
        self.queue = Ring(min(LONGEST_QUEUE, max(1, len(candidates) // 4)), KEY_WIDTH + 1)
        self.register_buffer("prototypes", torch.zeros(problem.classes, KEY_WIDTH))
        self.register_buffer("soft_labels", candidates / candidates.sum(dim=1, keepdim=True))

    def forward(self, batch: Batch) -> Outcome:
        features = self.backbone(batch.views[0])
        logits, queries = self.classifier(features).float(), unit(self.projector(features))
        predicted = best_among(logits.detach(), batch.candidates)
        self.target.follow(key_momentum(self.problem.steps))
        keys, queued = self.target(batch.views[1]), self.queue.contents()

        if batch.progress < WARM_UP:
            contrastive = info_nce(queries, keys, queued[:, :-1], TEMPERATURE)
        else:
            self.move_soft_labels(queries.detach(), batch)
            pool = torch.cat([queries, keys, queued[:, :-1]])
            pool_labels = torch.cat([predicted, predicted, queued[:, -1].long()])
            contrastive = supervised_contrastive(queries, predicted, pool, pool_labels)
        self.prototypes = moved_prototypes(self.prototypes, gather(queries.detach()), gather(predicted))
        self.queue.add(gather(torch.cat([keys, predicted[:, None]], dim=1)))

        targets = self.soft_labels[batch.index]
        classification = functional.cross_entropy(logits, targets)
        losses = {"classification": classification, "contrastive": CONTRASTIVE_WEIGHT * contrastive}
        return Outcome(losses, targets.argmax(dim=1))

    def move_soft_labels(self, queries: Tensor, batch: Batch) -> None:
        nearest = gather(best_among(queries @ self.prototypes.T, batch.candidates))
        index = gather(batch.index)
        # A tile drawn twice moves once: two writes to one row would race.
        once = places_in_group(index) == 0
        goal = functional.one_hot(nearest[once], self.problem.classes).float()
        keep = 0.95 - 0.15 * batch.progress
        self.soft_labels[index[once]] = goal.lerp(self.soft_labels[index[once]], keep)

    def tissue_classifier(self) -> nn.Module:
        return self.classifier
