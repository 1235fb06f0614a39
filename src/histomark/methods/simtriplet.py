"""A tile predicts another view of itself and a view of its neighbour (Liu et al. 2021)."""

from torch import Tensor, nn

from histomark.methods.base import Batch, Method, Outcome, Problem
from histomark.methods.losses import negative_cosine
from histomark.methods.networks import hidden_layer, projector

Encoded = tuple[Tensor, Tensor]  # projection and prediction


def mutual_loss(first: Encoded, second: Encoded) -> Tensor:
    return (negative_cosine(first[1], second[0]) + negative_cosine(second[1], first[0])) / 2


class SimTriplet(Method):
    uses_neighbours = True
    sgd_rate, sgd_decay = 0.05, 1e-4

    def __init__(self, backbone: nn.Module, problem: Problem) -> None:
        super().__init__(backbone, problem)
        width = problem.hidden
        layers = [
            *hidden_layer(problem.width, width),
            *hidden_layer(width, width),
            *hidden_layer(width, width),
        ]
        self.projector = nn.Sequential(*layers[:-1])
        self.predictor = projector(width, max(1, width // 4), width)

    def forward(self, batch: Batch) -> Outcome:
        assert batch.neighbour is not None
        first, second, neighbour = (self.encode(view) for view in (*batch.views, batch.neighbour))
        return Outcome({"views": mutual_loss(first, second), "neighbours": mutual_loss(first, neighbour)})

    def encode(self, view: Tensor) -> Encoded:
        projection = self.projector(self.backbone(view))
        return projection, self.predictor(projection)
