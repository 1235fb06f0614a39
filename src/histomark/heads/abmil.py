"""Attention-based multiple instance learning, gated (Ilse, Tomczak and Welling, ICML 2018)."""

from torch import Tensor, nn

from histomark.heads.base import Head, Pooled
from histomark.heads.layout import Layout
from histomark.heads.settings import Recipe


class GatedScore(nn.Module):
    """w . (tanh(V h) * sigmoid(U h)), Eq. 9: (instances, width) -> (instances, branches)."""

    def __init__(self, width: int, gate_width: int, branches: int = 1, dropout: float = 0.0) -> None:
        super().__init__()
        self.content = nn.Linear(width, gate_width)
        self.gate = nn.Linear(width, gate_width)
        self.dropout = nn.Dropout(dropout)
        self.read_out = nn.Linear(gate_width, branches)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.read_out(self.dropout(self.content(hidden).tanh() * self.gate(hidden).sigmoid()))


def attend(classifier: nn.Linear, hidden: Tensor, attention: Tensor, layout: Layout) -> Tensor:
    """Logits (bags, classes) of the attention-weighted mean of `hidden`.

    The classifier is linear and the weights sum to 1, so classifying first and averaging after is the same,
    and never forms an (instances, classes, width) tensor.
    """
    return layout.sum(attention * classifier(hidden))


class ABMIL(Head):
    branch_per_class = False

    def __init__(self, dim: int, classes: int, recipe: Recipe) -> None:
        super().__init__(dim, classes, recipe)
        branches = classes if self.branch_per_class else 1
        self.score = GatedScore(recipe.width, (recipe.width + 1) // 2, branches, recipe.dropout)
        self.classifier = nn.Linear(recipe.width, classes)

    def pool(self, hidden: Tensor, layout: Layout) -> Pooled:
        attention = layout.softmax(self.score(hidden))
        return Pooled(attend(self.classifier, hidden, attention, layout), attention, {"hidden": hidden})
