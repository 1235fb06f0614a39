"""Read a file of weights without running its code, and give its tensors the names that timm uses."""

import math
import re
import warnings
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from histomark.errors import HistomarkError, listing

Weights = dict[str, Tensor]

_SUFFIXES = (".safetensors", ".bin", ".pth", ".pt", ".ckpt")
_WRAPPERS = ("teacher", "state_dict", "model_state_dict", "model")
_PREFIX = re.compile(r"^((module|_orig_mod|model|backbone|vit|dinov2|vision_model)\.)+")
# Parts that play no role in encoding a tile, and buffers that timm computes.
_UNUSED = re.compile(
    r"^(text_model|text_projection|logit_scale|pooler|dino_head|ibot_head)\b"
    r"|(mask_token|position_ids|relative_position_index|attn_mask)$"
)
_RENAMES = (
    # transformers' ViT and DINOv2
    (r"^embeddings\.cls_token", "cls_token"),
    (r"^(embeddings\.)?register_tokens", "reg_token"),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^encoder\.layers?\.", "blocks."),
    (r"\.attention\.attention\.([qkv])(uery|ey|alue)\.", r".attn.\1."),
    (r"\.attention\.output\.dense\.", ".attn.proj."),
    (r"\.layer_scale(\d)\.lambda1", r".ls\1.gamma"),
    (r"\.(layernorm_before|layer_norm1)\.", ".norm1."),
    (r"\.(layernorm_after|layer_norm2)\.", ".norm2."),
    (r"\.(intermediate\.dense|mlp\.weights_in)\.", ".mlp.fc1."),
    (r"\.(output\.dense|mlp\.weights_out)\.", ".mlp.fc2."),
    (r"^(post_)?layernorm\.", "norm."),
    # transformers' CLIP
    (r"^embeddings\.class_embedding", "cls_token"),
    (r"^embeddings\.position_embedding\.weight", "pos_embed"),
    (r"^embeddings\.patch_embedding\.", "patch_embed.proj."),
    (r"\.self_attn\.([qkv])_proj\.", r".attn.\1."),
    (r"\.self_attn\.out_proj\.", ".attn.proj."),
    (r"^pre_layrnorm\.", "norm_pre."),
    (r"^visual_projection\.", "head."),
)


def weights_file(path: Path) -> Path:
    """`path` itself, or the one file of weights in that folder."""
    if path.is_file():
        return path
    if not path.is_dir():
        raise HistomarkError(f"{path} does not exist. Give the file or the folder of the encoder's weights.")
    for suffix in _SUFFIXES:
        found = sorted(file for file in path.glob(f"*{suffix}") if not file.name.startswith("."))
        if len(found) > 1:
            raise HistomarkError(f"{path} holds {listing(file.name for file in found)}. Name the one to use.")
        if found:
            return found[0]
    raise HistomarkError(f"{path} holds no weights. Give a file that ends in one of {listing(_SUFFIXES)}.")


def read_weights(path: Path) -> Weights:
    try:
        with warnings.catch_warnings(action="ignore"):
            content = (
                load_file(path)
                if path.suffix.lower() == ".safetensors"
                else torch.load(path, map_location="cpu", weights_only=True)
            )
    except Exception as error:  # a damaged pickle can raise anything
        raise HistomarkError(
            f"{path} is damaged, or holds code or objects besides weights, which are never loaded. "
            "Download it again, or save the model's state_dict alone."
        ) from error
    for wrapper in _WRAPPERS:
        if isinstance(content, dict) and isinstance(content.get(wrapper), dict):
            content = content[wrapper]
    items = content.items() if isinstance(content, dict) else ()
    weights = {str(key): value for key, value in items if isinstance(value, Tensor)}
    if not weights:
        raise HistomarkError(f"{path} holds no named weights. Give a file with a model's state_dict.")
    return weights


def to_timm(weights: Weights) -> Weights:
    """Weights as transformers (ViT, DINOv2, CLIP), DINOv2 itself or the first Swin name them, for timm."""
    weights = {_PREFIX.sub("", key): value for key, value in weights.items()}
    has_own_registers = any(key.endswith("register_tokens") for key in weights)
    if "cls_token" in weights and "mask_token" in weights:
        weights = {key.replace(".w12.", ".fc1.").replace(".w3.", ".fc2."): v for key, v in weights.items()}
    weights = {key: value for key, value in weights.items() if not _UNUSED.search(key)}
    if has_own_registers or weights.keys() & {"embeddings.cls_token", "embeddings.class_embedding"}:
        weights = _from_transformers(weights)
    if has_own_registers:
        # These registers have no position, so timm adds positions before it prepends any token.
        weights["cls_token"] = weights["cls_token"] + weights["pos_embed"][:, :1]
        weights["pos_embed"] = weights["pos_embed"][:, 1:]
    if "layers.0.downsample.reduction.weight" in weights:
        # The first Swin merged patches at the end of a stage; timm does so at the start of the next.
        stage = re.compile(r"(?<=^layers\.)\d(?=\.downsample)")
        weights = {stage.sub(lambda found: str(int(found[0]) + 1), key): v for key, v in weights.items()}
    return weights


def _from_transformers(weights: Weights) -> Weights:
    renamed = {}
    for key, value in weights.items():
        for pattern, replacement in _RENAMES:
            key = re.sub(pattern, replacement, key)
        is_tokens = key in ("cls_token", "pos_embed")
        renamed[key] = value.reshape(1, -1, value.shape[-1]) if is_tokens else value
    for key in [key for key in renamed if ".attn.q." in key]:
        parts = [renamed.pop(key.replace(".q.", f".{part}.")) for part in "qkv"]
        renamed[key.replace(".q.", ".qkv.")] = torch.cat(parts)
    if "norm_pre.weight" in renamed and "head.weight" in renamed:
        renamed["head.bias"] = torch.zeros(len(renamed["head.weight"]))
    return renamed


def resample_positions(positions: Tensor, side: int, prefix: int, antialias: bool) -> Tensor:
    """A ViT's position embeddings (1, prefix + s*s, D) on a grid of another side, as DINOv2 does it."""
    old = math.isqrt(positions.shape[1] - prefix)
    if old == side or prefix + old * old != positions.shape[1]:
        return positions
    grid = positions[:, prefix:].float().unflatten(1, (old, old)).permute(0, 3, 1, 2)
    grid = nn.functional.interpolate(grid, size=(side, side), mode="bicubic", antialias=antialias)
    return torch.cat([positions[:, :prefix], grid.flatten(2).transpose(1, 2)], dim=1)
