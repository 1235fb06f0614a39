"""A fixed description of small grey images, so that no convolutions need to be trained."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

SIDE = 28
DIRECTIONS = 12
CELLS = 7
CELL_SPREAD = 1.8  # pixels
DESCRIPTOR = (DIRECTIONS + 1) * CELLS**2
COMPONENTS = 128
FITTED_PER_BAG = 12  # images, or somewhat more: plenty for the components


def gradient_histograms(images: Tensor) -> Tensor:
    """Flat images (n, 784) -> unit vectors (n, 637): edge strength by direction, and brightness, by cell.

    The pixels' offset and scale do not matter.
    """
    grey = (images - images.amin(dim=1, keepdim=True)).sqrt().view(-1, 1, SIDE, SIDE)
    across, down = _sobel(grey), _sobel(grey.mT).mT
    angles = torch.arange(DIRECTIONS)[:, None, None] * 2 * math.pi / DIRECTIONS
    # An edge is shared between the two directions that flank it.
    cutoff = math.cos(2 * math.pi / DIRECTIONS)
    edges = (
        (across * angles.cos()).addcmul_(down, angles.sin()).sub_(across.hypot(down), alpha=cutoff).relu_()
    )
    window = _cell_windows()
    cells = [window @ (edges @ window.T) / (1 - cutoff), 0.3 * window @ (grey @ window.T)]
    return normalize(torch.cat(cells, dim=1).flatten(1).sqrt())


def _sobel(grey: Tensor) -> Tensor:
    padded = pad(grey, (1, 1, 1, 1))
    step = padded[..., 2:] - padded[..., :-2]
    return (step[..., :-2, :] + 2 * step[..., 1:-1, :] + step[..., 2:, :]) / 4


def _cell_windows() -> Tensor:
    """Gaussian weights (cells, pixels) along one side."""
    centres = (torch.arange(CELLS) + 0.5) * SIDE / CELLS - 0.5
    return (-((torch.arange(SIDE) - centres[:, None]) ** 2) / (2 * CELL_SPREAD**2)).softmax(dim=1)


class ImageDescriber(nn.Module):
    """Flat images (n, 784) -> the principal components (n, 128) of their gradient histograms."""

    mean: Tensor
    axes: Tensor
    out_dim = COMPONENTS

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(DESCRIPTOR))
        self.register_buffer("axes", torch.zeros(DESCRIPTOR, COMPONENTS))

    def fit(self, bags: Iterable[Tensor]) -> None:
        count, total, products = 0, torch.zeros(DESCRIPTOR), torch.zeros(DESCRIPTOR, DESCRIPTOR)
        for bag in bags:
            described = gradient_histograms(bag[:: max(1, len(bag) // FITTED_PER_BAG)])
            count += len(described)
            total += described.sum(dim=0)
            products.addmm_(described.T, described)
        self.mean.copy_(total / count)
        variances, axes = torch.linalg.eigh(products / count - self.mean.outer(self.mean))
        # One scale for all components: whitening would raise the faint ones, which are mostly noise.
        self.axes.copy_(axes[:, -COMPONENTS:] / variances[-COMPONENTS:].mean().clamp(min=1e-8).sqrt())

    def forward(self, images: Tensor) -> Tensor:
        return (gradient_histograms(images) - self.mean) @ self.axes
