"""Clustering-constrained attention (CLAM; Lu et al., Nature Biomedical Engineering 2021)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from histomark.heads.abmil import ABMIL
from histomark.heads.base import Pooled
from histomark.heads.layout import Layout
from histomark.heads.settings import Recipe

EXTREMES = 8
INSTANCE_TO_BAG_WEIGHT = 0.3 / 0.7


def smooth_svm(margin: Tensor) -> Tensor:
    """The smooth top-1 SVM loss for two classes, given the right logit less the wrong one."""
    return softplus(1 - margin)


def instance_loss(
    margins: Tensor, attention: Tensor, layout: Layout, candidates: Tensor, subtyping: bool
) -> Tensor:
    """Each bag's instance loss, (bags,), from each class's instance margins (instances, classes).

    For the bag's class the most attended instances are positive and the least attended negative. With
    `subtyping` the most attended are also negative for every other class. A bag whose label is a set, or
    that has one instance, gives 0.
    """
    sizes = layout.sizes[:, None]
    count = (sizes // 2).clamp(max=EXTREMES)
    rank = layout.rank(attention.detach())
    top, bottom = rank < layout.spread(count), rank >= layout.spread(sizes - count)
    as_positive, as_negative = smooth_svm(margins), smooth_svm(-margins)
    count = count.clamp(min=1)
    own = layout.sum(top * as_positive + bottom * as_negative) / (2 * count)
    if subtyping:
        loss = torch.where(candidates, own, layout.sum(top * as_negative) / count).mean(dim=1)
    else:
        loss = (own * candidates).sum(dim=1)
    return loss * (candidates.sum(dim=1) == 1)


class CLAM(ABMIL):
    """CLAM-SB: one attention branch."""

    def __init__(self, dim: int, classes: int, recipe: Recipe) -> None:
        super().__init__(dim, classes, recipe)
        # A two-way classifier matters only through the difference of its logits: one column a class.
        self.instance_margins = nn.Linear(recipe.width, classes)

    def penalty(self, pooled: Pooled, layout: Layout, candidates: Tensor) -> Tensor:
        margins = self.instance_margins(pooled.extras["hidden"])
        loss = instance_loss(margins, pooled.attention, layout, candidates, self.recipe.subtyping)
        return INSTANCE_TO_BAG_WEIGHT * loss.mean()


class MultiBranchCLAM(CLAM):
    """CLAM-MB: each class attends, pools and scores for itself."""

    branch_per_class = True
