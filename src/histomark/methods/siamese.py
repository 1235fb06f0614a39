"""The online and target networks that BYOL and PLCC share."""

from torch import Tensor, nn

from histomark.methods.base import Method, Problem
from histomark.methods.networks import Target, projector

TARGET_MOMENTUM = 0.99


class Siamese(Method):
    def __init__(self, backbone: nn.Module, problem: Problem) -> None:
        super().__init__(backbone, problem)
        self.projector = projector(problem.width, problem.hidden, problem.key_width)
        self.predictor = projector(problem.key_width, problem.hidden, problem.key_width)
        self.target = Target(backbone, self.projector)

    def predict(self, view: Tensor) -> Tensor:
        return self.predictor(self.projector(self.backbone(view)))
