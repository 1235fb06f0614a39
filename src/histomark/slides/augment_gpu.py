"""`augment` for a whole batch on any torch device. The same random state gives the same views."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from histomark.slides.augment import DEFAULT_AUGMENTATION, Augmentation, Views, blur_radius, draw_views

# JPEG's colour transform (ITU-T T.871) and quantisation steps at quality 50 (T.81, tables K.1 and K.2).
TO_YCBCR = [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]]
LUMA_STEPS = [
    [16, 11, 10, 16, 24, 40, 51, 61],
    [12, 12, 14, 19, 26, 58, 60, 55],
    [14, 13, 16, 24, 40, 57, 69, 56],
    [14, 17, 22, 29, 51, 87, 80, 62],
    [18, 22, 37, 56, 68, 109, 103, 77],
    [24, 35, 55, 64, 81, 104, 113, 92],
    [49, 64, 78, 87, 103, 121, 120, 101],
    [72, 92, 95, 98, 112, 100, 103, 99],
]
CHROMA_STEPS = np.pad(
    [[17, 18, 24, 47], [18, 21, 26, 66], [24, 26, 56, 99], [47, 66, 99, 99]], (0, 4), constant_values=99
).tolist()


@torch.no_grad()
def augment_gpu(
    tiles: Tensor, rng: np.random.Generator, strength: Augmentation = DEFAULT_AUGMENTATION
) -> Tensor:
    """One random view of each square uint8 tile (n, px, px, 3), as uint8 on the tiles' device."""
    if not len(tiles):
        return tiles.clone()
    views = draw_views(len(tiles), tiles.shape[1], rng, strength)
    send = partial(torch.as_tensor, dtype=torch.float32, device=tiles.device)
    # Half precision cannot address single pixels of a tile.
    with torch.autocast(tiles.device.type, enabled=False):
        images = _warp(tiles.permute(0, 3, 1, 2).float(), send(_warps(views, tiles.shape[1])))
        images = _restain(images, send(views.colour), send(views.lift))
        # Choosing on the CPU spares the device a synchronisation.
        if chosen := np.flatnonzero(views.sigma).tolist():
            images[chosen] = _blur(images[chosen], send(_gaussians(views.sigma[chosen])))
        if chosen := np.flatnonzero(views.quality).tolist():
            images[chosen] = _compress(images[chosen], send(views.quality[chosen]))
    return images.round_().clamp_(0, 255).to(torch.uint8).permute(0, 2, 3, 1).contiguous()


def _warps(views: Views, side: int) -> np.ndarray:
    """Matrices (n, 2, 2) from a view's x and y to its tile's, both measured from the centre."""
    axes = np.where(views.swap[:, None, None], np.eye(2)[::-1], np.eye(2))
    return axes * np.where(views.flip, -1, 1)[:, None, :] * (1 - 2 * views.margin / side)[:, None, None]


def _warp(images: Tensor, warp: Tensor) -> Tensor:
    grid = functional.affine_grid(functional.pad(warp, (0, 1)), list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def _restain(images: Tensor, colour: Tensor, lift: Tensor) -> Tensor:
    density = math.log(256) - images.flatten(2).log1p()
    light = torch.baddbmm(colour[:, :, 3:], colour[:, :, :3], density).exp_()
    return (light + lift[:, None, None]).clamp_(0, 255).reshape(images.shape)


def _gaussians(sigmas: np.ndarray) -> np.ndarray:
    """Kernels (n, width), each cut off where the CPU's is."""
    radii = np.array([blur_radius(sigma) for sigma in sigmas])
    offsets = np.arange(-radii.max(), radii.max() + 1)
    kernels = np.exp(-0.5 * (offsets / sigmas[:, None]) ** 2) * (np.abs(offsets) <= radii[:, None])
    return kernels / kernels.sum(axis=1, keepdims=True)


def _blur(images: Tensor, kernels: Tensor) -> Tensor:
    planes = functional.pad(images.flatten(0, 1)[None], [kernels.shape[1] // 2] * 4, mode="reflect")
    weights = kernels.repeat_interleave(3, dim=0)[:, None]
    planes = functional.conv2d(planes, weights[:, :, None, :], groups=len(weights))
    return functional.conv2d(planes, weights[:, :, :, None], groups=len(weights)).reshape(images.shape)


def _compress(images: Tensor, quality: Tensor) -> Tensor:
    """What JPEG loses: the rounding of each 8 x 8 block's cosine coefficients."""
    side = images.shape[-1]
    padded = functional.pad(images.round() - 128, (0, -side % 8, 0, -side % 8), mode="replicate")
    planes = torch.einsum("dc,nchw->ndhw", images.new_tensor(TO_YCBCR), padded).round()
    blocks = planes.unfold(2, 8, 8).unfold(3, 8, 8)  # (n, 3, rows, columns, 8, 8)
    basis = images.new_tensor(np.cos(np.outer(np.arange(8), np.arange(8) + 0.5) * np.pi / 8) / 2)
    basis[0] /= math.sqrt(2)
    percent = torch.where(quality < 50, 5000 / quality, 200 - 2 * quality).floor()
    steps = images.new_tensor([LUMA_STEPS, CHROMA_STEPS, CHROMA_STEPS]) * percent[:, None, None, None]
    steps = ((steps + 50) / 100).floor().clamp(1, 255)[:, :, None, None]
    blocks = basis.T @ ((basis @ blocks @ basis.T / steps).round() * steps) @ basis
    planes = blocks.transpose(3, 4).reshape(padded.shape)[..., :side, :side].round()
    return torch.einsum("cd,ndhw->nchw", images.new_tensor(np.linalg.inv(TO_YCBCR)), planes) + 128
