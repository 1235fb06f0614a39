"""Disambiguated attention embedding (DEMIPL; Tang, Zhang and Zhang, NeurIPS 2023)."""

from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from histomark.heads.abmil import GatedScore, attend
from histomark.heads.base import Head, Pooled
from histomark.heads.layout import Layout
from histomark.heads.settings import Recipe

ATTENTION_LOSS_WEIGHT = 1e-3
# Scores that start near 0 soon saturate the sigmoid, and then no instance can stand out from the rest.
INITIAL_SCORE = -4.0


def attention_loss(scores: Tensor, layout: Layout) -> Tensor:
    """Eq. 2: minus the sum over a bag of a log a, with a = sigmoid(score); (instances, 1) -> (bags, 1)."""
    return -layout.sum(scores.sigmoid() * logsigmoid(scores))


class PlainDEMIPL(Head):
    """DEMIPL-MD: the attention of Eq. 1 with no loss of its own. Its successors override `weigh`."""

    def __init__(self, dim: int, classes: int, recipe: Recipe) -> None:
        super().__init__(dim, classes, recipe)
        self.score = GatedScore(recipe.width, gate_width=classes)
        nn.init.constant_(self.score.read_out.bias, INITIAL_SCORE)
        self.classifier = nn.Linear(recipe.width, classes)

    def weigh(self, scores: Tensor, layout: Layout) -> Tensor:
        """a / sum(a), with a = sigmoid(score); through logarithms, since every a of a bag may underflow."""
        return layout.softmax(logsigmoid(scores))

    def pool(self, hidden: Tensor, layout: Layout) -> Pooled:
        scores = self.score(hidden)
        attention = self.weigh(scores, layout)
        return Pooled(attend(self.classifier, hidden, attention, layout), attention, {"scores": scores})


class DEMIPL(PlainDEMIPL):
    def penalty(self, pooled: Pooled, layout: Layout, candidates: Tensor) -> Tensor:
        return ATTENTION_LOSS_WEIGHT * attention_loss(pooled.extras["scores"], layout).mean()
