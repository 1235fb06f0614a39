"""Every tile takes its slide's label."""

from torch import Tensor, nn
from torch.nn import functional

from histomark.methods.base import Batch, Method, Outcome, Problem


class PseudoLabel(Method):
    view_count = 1

    def __init__(self, backbone: nn.Module, problem: Problem) -> None:
        super().__init__(backbone, problem)
        self.classifier = nn.Linear(problem.width, problem.classes)

    def forward(self, batch: Batch) -> Outcome:
        return Outcome({"classification": functional.cross_entropy(self.logits(batch), batch.label_shares)})

    def logits(self, batch: Batch) -> Tensor:
        return self.classifier(self.backbone(batch.views[0])).float()

    def tissue_classifier(self) -> nn.Module:
        return self.classifier
