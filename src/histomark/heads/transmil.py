"""TransMIL: two layers of self-attention with a position encoder between (Shao et al., NeurIPS 2021).

Attention is approximated only where that saves work. A short bag gets it exactly, and so does the class
token, which is all that is read from the second layer.
"""

import math
from collections import defaultdict

import torch
from torch import Tensor, nn
from torch.nn import functional

from histomark.heads.base import Head, Pooled
from histomark.heads.layout import Layout
from histomark.heads.settings import Recipe

HEADS = 8
REACH = 16  # of the filter over neighbouring values, to each side
EXACT_UP_TO = 4  # times the landmarks; until then, inverting their matrix costs more than it saves


def pseudo_inverse(matrix: Tensor, steps: int = 6) -> Tensor:
    """The iteration of Razavi et al. (2014), for matrices (..., m, m) whose rows are probabilities."""
    identity = torch.eye(matrix.shape[-1], device=matrix.device, dtype=matrix.dtype)
    inverse = matrix.mT / matrix.sum(dim=-2, keepdim=True).amax(dim=-1, keepdim=True)
    for _ in range(steps):
        near = matrix @ inverse
        inverse = inverse @ (13 * identity - near @ (15 * identity - near @ (7 * identity - near))) / 4
    return inverse


def segment_means(tokens: Tensor, segments: int) -> Tensor:
    """(..., n, dim) -> (..., segments, dim). Segments may differ by one token, so nothing is padded."""
    owner = torch.arange(tokens.shape[-2], device=tokens.device) * segments // tokens.shape[-2]
    sums = tokens.new_zeros(*tokens.shape[:-2], segments, tokens.shape[-1]).index_add(-2, owner, tokens)
    return sums / owner.bincount()[:, None]


def nystrom_attention(
    queries: Tensor, keys: Tensor, values: Tensor, landmarks: int, steps: int = 6
) -> Tensor:
    """softmax(Q K~') softmax(Q~ K~')^+ softmax(Q~ K') V, all (bags, heads, n, dim) (Xiong et al. 2021)."""
    query_marks, key_marks = segment_means(queries, landmarks), segment_means(keys, landmarks)
    between_marks = (query_marks @ key_marks.mT / math.sqrt(keys.shape[-1])).softmax(dim=-1)
    summary = functional.scaled_dot_product_attention(query_marks, keys, values)
    return functional.scaled_dot_product_attention(
        queries, key_marks, pseudo_inverse(between_marks, steps) @ summary
    )


def filter_along(values: Tensor, taps: Tensor) -> Tensor:
    """Filter (bags, heads, n, dim) along n with each head's own taps, (heads, 2 REACH + 1)."""
    count = values.shape[2]
    if count > 8 * REACH:
        # Channels last is the layout that the convolution works in, which spares a slide two more copies.
        values = values.contiguous(memory_format=torch.channels_last)
        return functional.conv2d(values, taps[:, None, :, None], padding=(REACH, 0), groups=len(taps))
    # On a short bag a banded matrix does the same, and trains several times faster.
    band = functional.pad(taps, (count, count))[:, REACH + 1 : REACH + 2 * count].unfold(1, count, 1)
    return band.flip(1) @ values


class SelfAttention(nn.Module):
    """x + Attention(LayerNorm(x)) on tokens (bags, n, width), the first being the class token."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.landmarks = max(width // 2, 1)
        inner = HEADS * math.ceil(width / HEADS)
        self.norm = nn.LayerNorm(width)
        self.project = nn.Linear(width, 3 * inner, bias=False)
        bound = (2 * REACH + 1) ** -0.5
        self.taps = nn.Parameter(torch.empty(HEADS, 2 * REACH + 1).uniform_(-bound, bound))
        self.merge = nn.Sequential(nn.Linear(inner, width), nn.Dropout(0.1))

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens + self.merge(self._mix(tokens).transpose(1, 2).flatten(2))

    def _mix(self, tokens: Tensor) -> Tensor:
        projected = self.project(self.norm(tokens)).unflatten(2, (3 * HEADS, -1)).transpose(1, 2)
        queries, keys, values = projected.chunk(3, dim=1)
        if tokens.shape[1] <= EXACT_UP_TO * self.landmarks:
            mixed = functional.scaled_dot_product_attention(queries, keys, values)
        else:
            mixed = nystrom_attention(queries, keys, values, self.landmarks)
        return mixed + filter_along(values, self.taps)

    def class_logits(self, normed: Tensor) -> Tensor:
        """Logits (bags, heads, n) of the first token's attention, without forming any token's key."""
        to_query, to_key, _ = self.project.weight.unflatten(0, (3, HEADS, -1))
        query = torch.einsum("bw,hdw->bhd", normed[:, 0], to_query) / math.sqrt(to_query.shape[1])
        return torch.einsum("bhd,hdw->bhw", query, to_key) @ normed.mT

    def class_token(self, tokens: Tensor) -> Tensor:
        """The first token's exact output (bags, width). It pools first and projects after."""
        normed = self.norm(tokens)
        nearby = normed[:, : REACH + 1]
        pooled = self.class_logits(normed).softmax(dim=2) @ normed
        pooled = pooled + self.taps[:, REACH : REACH + nearby.shape[1]] @ nearby
        to_value = self.project.weight.unflatten(0, (3, HEADS, -1))[2]
        return tokens[:, 0] + self.merge(torch.einsum("bhw,hdw->bhd", pooled, to_value).flatten(1))


class PositionEncoder(nn.Module):
    """PPEG: tiles laid on a square in list order, plus three depthwise convolutions of it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.large, self.medium, self.small = (nn.Conv2d(width, width, k, groups=width) for k in (7, 5, 3))

    def forward(self, tokens: Tensor) -> Tensor:
        """(bags, 1 + side * side, width) -> the same; the class token passes through."""
        side = math.isqrt(tokens.shape[1] - 1)
        grid = tokens[:, 1:].unflatten(1, (side, side)).permute(0, 3, 1, 2)
        # Convolution is linear, so the three are one whose kernel is their sum.
        kernel = self.large.weight + functional.pad(self.medium.weight, [1] * 4)
        kernel = kernel + functional.pad(self.small.weight, [2] * 4)
        bias = torch.stack([layer.get_parameter("bias") for layer in self.children()]).sum(dim=0)
        grid = grid + functional.conv2d(grid, kernel, bias, padding=3, groups=len(kernel))
        return torch.cat([tokens[:, :1], grid.flatten(2).mT], dim=1)


def square_size(tiles: int) -> int:
    return (math.isqrt(tiles - 1) + 1) ** 2


def squared(first: Tensor, bag: Tensor) -> Tensor:
    """The class token (1, width), the bag, and its first tiles again to fill the smallest square."""
    return torch.cat([first, bag, bag[: square_size(len(bag)) - len(bag)]])


class TransMIL(Head):
    """A tile's attention is the class token's in the first layer, averaged over the heads.

    By the second layer every token holds part of all the others, and no longer stands for its tile.
    """

    def __init__(self, dim: int, classes: int, recipe: Recipe) -> None:
        super().__init__(dim, classes, recipe)
        self.token = nn.Parameter(torch.randn(1, recipe.width))
        self.first = SelfAttention(recipe.width)
        self.position = PositionEncoder(recipe.width)
        self.second = SelfAttention(recipe.width)
        self.classifier = nn.Sequential(nn.LayerNorm(recipe.width), nn.Linear(recipe.width, classes))

    def pool(self, hidden: Tensor, layout: Layout) -> Pooled:
        bags = layout.split(hidden)
        same_size = defaultdict(list)
        for number, bag in enumerate(bags):
            same_size[square_size(len(bag))].append(number)
        vectors, attention = {}, {}
        for numbers in same_size.values():
            tokens = torch.stack([squared(self.token, bags[number]) for number in numbers])
            outputs = self.second.class_token(self.position(self.first(tokens)))
            with torch.no_grad():
                logits = self.first.class_logits(self.first.norm(tokens))
            for number, output, own in zip(numbers, outputs, logits, strict=True):
                vectors[number] = output
                # The repeats are left out, or a bag's first tiles would count twice on its map.
                attention[number] = own[:, 1 : 1 + layout.lengths[number]].softmax(dim=1).mean(dim=0)
        order = range(len(layout))
        logits = self.classifier(torch.stack([vectors[number] for number in order]))
        return Pooled(logits, torch.cat([attention[number] for number in order])[:, None])
