"""Each view predicts the target network's key for the other (Grill et al. 2020)."""

import math

from histomark.methods.base import Batch, Outcome
from histomark.methods.losses import negative_cosine
from histomark.methods.siamese import TARGET_MOMENTUM, Siamese


def rising_momentum(progress: float) -> float:
    return 1 - (1 - TARGET_MOMENTUM) * (1 + math.cos(math.pi * progress)) / 2


class Byol(Siamese):
    sgd_decay = 1e-6

    def forward(self, batch: Batch) -> Outcome:
        self.target.follow(rising_momentum(batch.progress))
        first, second = batch.views
        one_way = negative_cosine(self.predict(first), self.target(second))
        other_way = negative_cosine(self.predict(second), self.target(first))
        return Outcome({"contrastive": 4 + 2 * (one_way + other_way)})
