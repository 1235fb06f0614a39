"""The default head: every instance gives evidence for every class, and a bag's evidence is their mean.

If a share p of a class-c bag comes from that class and the rest from a common background, the bag's
log-likelihood is the sum over instances of log(1 - p + p r_c), r_c being the instance's likelihood ratio.
Up to a constant that is a sum of softplus terms: background adds nothing, and each telling instance adds its
share. The mean stands in for the sum so that the size of a slide says nothing about its class.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from histomark.heads.base import Head, Pooled
from histomark.heads.layout import Layout
from histomark.heads.settings import Recipe

NOMINAL_SIZE = 32  # every bag counts as this many instances
INITIAL_LOG_ODDS = -3.0  # at first an instance is taken for background


class EvidenceHead(Head):
    def __init__(self, dim: int, classes: int, recipe: Recipe) -> None:
        super().__init__(dim, classes, recipe)
        self.log_odds = nn.Linear(recipe.width, classes)
        nn.init.constant_(self.log_odds.bias, INITIAL_LOG_ODDS)
        self.offset = nn.Parameter(torch.zeros(classes))

    def pool(self, hidden: Tensor, layout: Layout) -> Pooled:
        # The floor keeps gradients from becoming subnormal numbers, on which a CPU crawls.
        evidence = softplus(self.log_odds(hidden).clamp(min=-20))
        share = evidence.detach() / layout.spread(layout.sum(evidence.detach()))
        return Pooled(NOMINAL_SIZE * layout.mean(evidence) + self.offset, share)
