"""Each slide as a mixture of the tissues that it may hold, fitted by expectation-maximisation."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from histomark.methods.base import Batch, Outcome, Problem
from histomark.methods.pseudo_label import PseudoLabel

OWN_WEIGHT = 0.4  # the tissue that names a class is expected to be scarcer than those that it shares


def expected_mixtures(candidates: Tensor) -> Tensor:
    """The share of each tissue on each class's slides: (class, tissue)."""
    weights = candidates * (1 - (1 - OWN_WEIGHT) * torch.eye(len(candidates)))
    return weights / weights.sum(dim=1, keepdim=True)


def tissue_posterior(logits: Tensor, on_slide: Tensor, overall: Tensor) -> Tensor:
    """P(tissue | tile, slide's label), from the tissue's share on such slides and among all drawn tiles.

    Without the division by `overall`, calling every tile negative would cost nothing.
    """
    return (logits + on_slide.log() - overall.clamp(min=1e-12).log()).softmax(dim=1)


class MixtureEm(PseudoLabel):
    mixtures: Tensor  # fixed, since learnt ones drift back to the slides' labels
    overall: Tensor  # (tissue,)

    def __init__(self, backbone: nn.Module, problem: Problem) -> None:
        super().__init__(backbone, problem)
        nn.init.zeros_(self.classifier.weight)  # a random start can talk a scarce tissue out of its own tiles
        self.register_buffer("mixtures", expected_mixtures(problem.candidates), persistent=False)
        self.register_buffer("overall", problem.label_shares @ self.mixtures, persistent=False)

    def forward(self, batch: Batch) -> Outcome:
        logits = self.logits(batch)
        on_slide = (batch.label_shares @ self.mixtures).float()
        posterior = tissue_posterior(logits.detach(), on_slide, self.overall)
        return Outcome(
            {"classification": functional.cross_entropy(logits, posterior)}, posterior.argmax(dim=1)
        )
