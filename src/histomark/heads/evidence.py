"""Per-class pooling of instance evidence."""

from torch import Tensor, nn

from histomark.heads.base import Head, Pooled
from histomark.heads.layout import Layout
from histomark.heads.settings import Recipe


class EvidenceHead(Head):
    def __init__(self, dim: int, classes: int, recipe: Recipe) -> None:
        super().__init__(dim, classes, recipe)
        self.evidence = nn.Linear(recipe.width, classes)

    def pool(self, hidden: Tensor, layout: Layout) -> Pooled:
        evidence = self.evidence(hidden)
        return Pooled(layout.logsumexp(evidence), layout.softmax(evidence))
