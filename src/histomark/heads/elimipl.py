"""Scaled additive attention (ELIMIPL; Tang, Zhang and Zhang, IJCAI 2024). Its loss is `conjugate`."""

import math

from torch import Tensor

from histomark.heads.demipl import PlainDEMIPL
from histomark.heads.layout import Layout


class ELIMIPL(PlainDEMIPL):
    def weigh(self, scores: Tensor, layout: Layout) -> Tensor:
        return layout.softmax(scores / math.sqrt(self.recipe.width))
