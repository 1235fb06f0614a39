"""A slide's likeliest tiles take its label; its least likely are negative (Lerousseau et al. 2020)."""

import torch
from torch import Tensor

from histomark.methods.base import NO_LABEL, Batch, Outcome
from histomark.methods.disambiguation import of_class
from histomark.methods.losses import labelled_cross_entropy
from histomark.methods.pseudo_label import PseudoLabel
from histomark.methods.ranking import best_among, negative_classes, top_share

TOP_SHARE = BOTTOM_SHARE = 0.2


def proxy_labels(probabilities: Tensor, label: Tensor, negative: Tensor, slide: Tensor) -> Tensor:
    """Labels (batch,) by rank within each slide. The tiles in between get none."""
    score = of_class(probabilities, label)
    low = top_share(-score, slide, BOTTOM_SHARE) | (label == negative)
    return torch.where(top_share(score, slide, TOP_SHARE), label, negative.masked_fill(~low, NO_LABEL))


class Lerousseau(PseudoLabel):
    tiles_together = 16
    sgd_decay = 1e-4

    def forward(self, batch: Batch) -> Outcome:
        logits = self.logits(batch)
        probabilities = logits.detach().softmax(dim=1)
        label = best_among(probabilities, batch.label_set)
        negative = negative_classes(self.problem.candidates).to(label.device)[label]
        labels = proxy_labels(probabilities, label, negative, batch.slide)
        return Outcome({"classification": labelled_cross_entropy(logits, labels)}, labels)
