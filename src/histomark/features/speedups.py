"""Rewrite an encoder for inference, without changing what it computes."""

import copy
import math
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from typing import Any

import torch
from timm.models import ResNet, VisionTransformer
from timm.models.resnet import BasicBlock, Bottleneck
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from histomark.features.encoder import Encoder
from histomark.features.kernels import FusedConv, WinogradConv
from histomark.progress import log

TOLERANCE = 1e-3  # distance from the plain network's vector, relative to its length
_CACHED_PIXELS = 256 * 256


def for_gpu(encoder: Encoder, device: torch.device) -> Encoder:
    model = copy.deepcopy(encoder).eval().requires_grad_(False)
    if isinstance(model.network, ResNet):
        for module in list(model.network.modules()):
            _fold_batch_norms(module)
    _skip_unused_tokens(model)
    model.network.to(memory_format=torch.channels_last)
    return model.to(device)


def cpu_batch(encoder: Encoder, tile_px: int) -> int:
    """Small, since larger batches leave the cache and spend their time faulting pages in."""
    tiles = 8 if isinstance(encoder.network, ResNet) else 2
    return min(64, max(1, tiles * _CACHED_PIXELS // encoder.input_px(tile_px) ** 2))


def for_cpu(encoder: Encoder, tile_px: int) -> Callable[[Tensor], Tensor]:
    """`all_layers` tuned for this size of tile, or plain if the tuned one does not agree with it."""
    model = _twin(encoder)
    plain = model.all_layers
    if not isinstance(encoder.network, ResNet):
        _skip_unused_tokens(model)
        return plain
    generator = torch.Generator().manual_seed(0)
    probe = torch.randint(256, (1, tile_px, tile_px, 3), dtype=torch.uint8, generator=generator)
    # oneDNN's operators are private to torch, and absent from some builds.
    with suppress(RuntimeError, AttributeError, TypeError, AssertionError), torch.inference_mode():
        tuned = TunedResNet(_twin(encoder), tile_px)
        found, expected = tuned(probe), plain(probe)
        if (found - expected).norm() <= TOLERANCE * expected.norm():
            return tuned
    log.debug("The tuned layers do not suit %s here, so it runs as it is.", encoder.recipe.name)
    return plain


def _twin(encoder: Encoder) -> Encoder:
    """Modules of its own, on the CPU, that share the weights if those are there already."""
    shared = {id(tensor): tensor for tensor in encoder.parameters() if encoder.mean.is_cpu}
    return copy.deepcopy(encoder, shared).cpu().eval()


class TunedResNet:
    """Early stages have large activations and few weights, so they take a tile at a time and stay in the
    cache. Late stages have the opposite, and take the whole batch.
    """

    def __init__(self, model: Encoder, tile_px: int) -> None:
        self.model, network = model, model.network
        batch = cpu_batch(model, tile_px)
        self.piece = min(batch, max(1, _CACHED_PIXELS // tile_px**2))
        for module in list(network.modules()):
            _fold_batch_norms(module)
        stem = nn.Sequential(network.conv1, network.bn1, network.act1)
        if [type(part) for part in stem] == [nn.Conv2d, nn.Identity, nn.ReLU]:
            stem = nn.Sequential(FusedConv(network.conv1, relu=True))
        for number, stage in enumerate((network.layer1, network.layer2, network.layer3, network.layer4)):
            squares = (self.piece if number < 2 else batch) * math.ceil(tile_px / (16 << number)) ** 2
            for name, block in list(stage.named_children()):
                if _is_plain(block):
                    stage.add_module(name, _FusedBlock(block, squares))
        self.early_stages = (stem, nn.Sequential(network.maxpool, network.layer1), network.layer2)

    def __call__(self, pixels: Tensor) -> Tensor:
        network = self.model.network
        pieces, means = zip(*(self._early(part) for part in pixels.split(self.piece)), strict=True)
        last = network.layer4(network.layer3(torch.cat(pieces)))
        return torch.cat([network.forward_head(last), torch.cat(means)], dim=1)

    def _early(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        x, means = self.model.images(pixels), []
        for stage in self.early_stages:
            x = stage(x)
            means.append(_spatial_mean(x))
        return x, torch.cat(means, dim=1)


def _spatial_mean(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).flatten(1, 2).mean(dim=1)


def _replace(parent: nn.Module, substitute: Callable[[nn.Module], nn.Module | None]) -> None:
    for module in list(parent.modules()):
        for name, child in list(module.named_children()):
            module.add_module(name, substitute(child) or child)


def _fold_batch_norms(module: nn.Module) -> None:
    """In a ResNet, a batch norm that is listed right after a convolution is also applied right after it."""
    children = list(module.named_children())
    for (conv_name, conv), (norm_name, norm) in pairwise(children):
        if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
            module.add_module(conv_name, fuse_conv_bn_eval(conv, norm))
            module.add_module(norm_name, nn.Identity())


def _is_plain(block: nn.Module) -> bool:
    known = (nn.Conv2d, nn.ReLU, nn.Identity, nn.Sequential)
    return type(block) in (BasicBlock, Bottleneck) and all(type(part) in known for part in block.children())


class _FusedBlock(nn.Module):
    """A residual block whose batch norms were folded. It overwrites its input."""

    def __init__(self, block: Any, squares: int) -> None:
        super().__init__()
        *first, last = (part for part in block.children() if isinstance(part, nn.Conv2d))
        if last.out_channels > 1024:
            squares = 0  # in a deep ResNet's last stage, Winograd's filters cost 75 MB to save a fiftieth
        self.first = nn.Sequential(*(_fastest(conv, squares) for conv in first))
        self.last = _fastest(last, squares)
        self.shortcut = block.downsample or nn.Identity()
        _replace(self.shortcut, lambda part: FusedConv(part, relu=False) if type(part) is nn.Conv2d else None)

    def forward(self, x: Tensor) -> Tensor:
        return self.last(self.first(x), self.shortcut(x))


def _fastest(conv: nn.Conv2d, squares: int) -> nn.Module:
    """Winograd's transforms pay only with many channels, and its larger filters only over many squares."""
    is_usual = (conv.kernel_size, conv.stride, conv.dilation, conv.groups) == ((3, 3), (1, 1), (1, 1), 1)
    if is_usual and conv.in_channels >= 128 and squares >= 32:
        return WinogradConv(conv)
    return FusedConv(conv, relu=True)


def _skip_unused_tokens(model: Encoder) -> None:
    network = model.network
    pools_one_token = model.recipe.pooling != "token+avg" and getattr(network, "global_pool", None) == "token"
    if type(network) is VisionTransformer and pools_one_token and type(network.blocks[-1]) is Block:
        network.blocks[-1] = _LastBlock(network.blocks[-1])


class _LastBlock(nn.Module):
    """A ViT's last block, whose perceptron need see only the class token."""

    def __init__(self, block: Block) -> None:
        super().__init__()
        self.block = block

    def forward(self, x: Tensor) -> Tensor:
        block = self.block
        x = (x + block.ls1(block.attn(block.norm1(x))))[:, :1]
        return x + block.ls2(block.mlp(block.norm2(x)))
