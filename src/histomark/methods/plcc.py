"""Partial-label contrastive clustering: tiles are relabelled by their likeness to a queue for each class."""

import math
from collections.abc import Iterator
from itertools import islice

import torch
from torch import Tensor, nn

from histomark.methods import disambiguation
from histomark.methods.base import NO_LABEL, Batch, Outcome, Problem
from histomark.methods.disambiguation import class_similarity, of_class
from histomark.methods.distributed import gather
from histomark.methods.losses import labelled_cross_entropy, negative_cosine
from histomark.methods.queues import Queues
from histomark.methods.ranking import best_among, negative_classes, top_share
from histomark.methods.siamese import TARGET_MOMENTUM, Siamese


class Plcc(Siamese):
    negative: Tensor  # (class,)

    def __init__(self, backbone: nn.Module, problem: Problem) -> None:
        super().__init__(backbone, problem)
        self.classifier = nn.Linear(problem.key_width, problem.classes)
        self.queues = Queues(problem.classes, problem.queue_size, problem.key_width)
        self.register_buffer("negative", negative_classes(problem.candidates), persistent=False)
        # The authors' program has no temperature inside the exponential.
        self.temperature = 1.0 if problem.settings.label_rule == "reference" else problem.settings.temperature

    def prepare(self, batches: Iterator[Batch]) -> None:
        """Start each queue with random tiles of its class's slides."""
        needed = self.queues.size * self.problem.classes / self.problem.settings.batch_size
        for batch in islice(batches, math.ceil(needed)):
            keys, label = gather(self.target(batch.views[1])), gather(batch.label)
            self.queues.push(keys[label != NO_LABEL], label[label != NO_LABEL])

    def forward(self, batch: Batch) -> Outcome:
        """L = L_cls + lambda * L_con (Eq. 4)."""
        predictions = self.predict(batch.views[0])
        self.target.follow(TARGET_MOMENTUM)
        keys = self.target(batch.views[1])
        labels = self.disambiguate(keys, batch)
        losses = {
            "classification": labelled_cross_entropy(self.classifier(predictions), labels),
            "contrastive": self.problem.settings.contrastive_weight * negative_cosine(predictions, keys),
        }
        return Outcome(losses, labels)

    @torch.no_grad()
    def disambiguate(self, keys: Tensor, batch: Batch) -> Tensor:
        """Label the whole batch, and only then renew the queues."""
        with torch.autocast(keys.device.type, enabled=False):
            similarity = self.similarity(keys)
        label = batch.label
        # Where the slide's label is a set, its likeliest class stands in for it.
        own = best_among(similarity, batch.label_set)
        can_judge = ~(batch.candidates & (self.queues.pushed == 0)).any(dim=1)
        labels = torch.where(can_judge, self.relabel(similarity, own, batch.candidates), label)

        keys, similarity, label = gather(keys), gather(similarity), gather(label)
        chance = gather(torch.rand(len(own), device=own.device))
        single = label != NO_LABEL
        admitted = self.admit(similarity[single], label[single], chance[single])
        self.queues.push(keys[single][admitted], label[single][admitted])
        return labels

    def similarity(self, keys: Tensor) -> Tensor:
        return class_similarity(keys, self.queues.keys, self.queues.filled, self.temperature)

    def relabel(self, similarity: Tensor, label: Tensor, candidates: Tensor) -> Tensor:
        settings = self.problem.settings
        match settings.label_rule:
            case "argmax":
                return disambiguation.masked_argmax(similarity, label, candidates)
            case "eq9":
                return disambiguation.equation_9(similarity, label, candidates, settings.gamma)
            case "reference":
                return disambiguation.reference_rule(similarity, label, candidates)
            case "nearest":
                return disambiguation.nearest(similarity)
            case "discard":
                return disambiguation.nearest_or_discarded(similarity, settings.gamma)

    def admit(self, similarity: Tensor, label: Tensor, chance: Tensor) -> Tensor:
        """Algorithm 1: the top beta of each class's tiles, and a random beta where all are of that class."""
        scores = torch.where(self.negative[label] == label, chance, of_class(similarity, label))
        return top_share(scores, label, self.problem.settings.beta)

    def tissue_classifier(self) -> nn.Module:
        return nn.Sequential(self.projector, self.predictor, self.classifier)

    def class_keys(self) -> list[Tensor]:
        return [self.queues.held(queue) for queue in range(self.problem.classes)]
