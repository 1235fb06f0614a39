"""The recipe of weights that are not in the table: from the configuration beside them, or their shapes."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm

from histomark.errors import HistomarkError
from histomark.features.checkpoints import Weights
from histomark.features.networks import empty_network, misfits
from histomark.features.table import Recipe, encoder_table
from histomark.progress import log
from histomark.storage import check_version, read_json

CONFIG_FILES = ("config.json", "preprocessor_config.json")

_USUAL_HEADS = {192: 3, 384: 6, 768: 12, 1024: 16, 1280: 16, 1536: 24}
_COMMON_ARCHITECTURES = (
    *("resnet18", "resnet34", "resnet50", "resnet101", "resnet152", "resnext50_32x4d", "wide_resnet50_2"),
    *("test_resnet", "test_vit", "densenet121", "efficientnet_b0", "convnext_tiny", "convnext_base"),
    "swin_tiny_patch4_window7_224",
)
_STEM = "patch_embed.proj.6.weight"  # only CTransPath has it
_NAME_IT = "Say what it is: --encoder NAME --encoder-weights FILE, with a table name or a timm name."


def timm_recipe(name: str) -> Recipe:
    """The recipe of a model in timm's registry, such as `convnext_tiny.fb_in22k`."""
    settings = timm.models.get_pretrained_cfg(name)
    return _with_timm_settings(Recipe(name, name.partition(".")[0]), settings.to_dict() if settings else {})


def recognise(file: Path, weights: Weights, name: str) -> Recipe:
    config, preprocessing = map(_read_config, map(file.with_name, CONFIG_FILES))
    try:
        if "histomark" in config:
            check_version(config["histomark"]["format_version"], file.with_name("config.json"))
            saved = config["histomark"]["recipe"]
            return Recipe(**saved | {"mean": tuple(saved["mean"]), "std": tuple(saved["std"])})
        if "architecture" in config:
            return _from_timm_config(name, config, weights)
        if "model_type" in config and "cls_token" in weights:
            return _from_transformers_config(name, config, preprocessing, weights)
        recipe = _from_shapes(name, weights)
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise HistomarkError(f"The network in {file} is of no known layout ({error}). {_NAME_IT}") from error
    if recipe is None:
        raise HistomarkError(f"The network in {file} was not recognised. {_NAME_IT}")
    _refuse_lookalikes(file, recipe, weights)
    log.warning(
        "%s has no config.json beside it, so it is taken for %s with %s normalisation. If it is a model of "
        "`histomark encoders`, use --encoder NAME --encoder-weights FILE.",
        *(file.name, recipe.architecture, recipe.normalisation),
    )
    return recipe


def _read_config(path: Path) -> dict[str, Any]:
    return read_json(path) if path.is_file() else {}


def _refuse_lookalikes(file: Path, recipe: Recipe, weights: Weights) -> None:
    """Shapes tell nothing of normalisation or pooling, so a network that may need others must be named."""
    for row in encoder_table().values():
        is_other = (row.normalisation, row.pooling) != (recipe.normalisation, recipe.pooling)
        if (
            is_other
            and "cls_token" in weights
            and row.dim in (width := recipe.arguments.get("embed_dim", 0), 2 * width)
        ):
            positions = (network := empty_network(row)).state_dict().get("pos_embed")
            if positions is not None and not misfits(network, weights | {"pos_embed": positions}):
                raise HistomarkError(
                    f"{file.name} has the shapes of {row.name}, whose normalisation or pooling differs, "
                    f"and no config.json beside it. {_NAME_IT}"
                )


def _with_timm_settings(recipe: Recipe, settings: dict[str, Any]) -> Recipe:
    size = {"img_size": settings["input_size"][-1]} if settings.get("fixed_input_size") else {}
    return replace(
        recipe,
        arguments=size | recipe.arguments,
        mean=tuple(settings.get("mean", recipe.mean)),
        std=tuple(settings.get("std", recipe.std)),
        tile_px=size.get("img_size", recipe.tile_px),
        licence=settings.get("license"),
    )


def _from_timm_config(name: str, config: dict[str, Any], weights: Weights) -> Recipe:
    arguments = {key: value for key, value in config.get("model_args", {}).items() if key != "num_classes"}
    if not arguments.get("global_pool", True):
        del arguments["global_pool"]  # it would return every token
    recipe = replace(
        timm_recipe(config["architecture"]),
        name=name,
        arguments=arguments,
        convolutional_stem=_STEM in weights,
    )
    recipe = _with_timm_settings(recipe, config.get("pretrained_cfg", config))
    if "cls_token" in weights and misfits(network := empty_network(recipe), weights):
        # Several pathology models leave it to their users to pass the arguments that the file lacks.
        width = weights["cls_token"].shape[-1]
        shaped = _vit(
            name,
            weights,
            network.blocks[0].attn.num_heads if width == network.embed_dim else _USUAL_HEADS[width],
        )
        return replace(shaped, mean=recipe.mean, std=recipe.std)
    return recipe


def _from_transformers_config(
    name: str, config: dict[str, Any], preprocessing: dict[str, Any], weights: Weights
) -> Recipe:
    vision = config.get("vision_config", config)
    recipe = _vit(name, weights, vision.get("num_attention_heads", 12))
    arguments = dict(recipe.arguments)
    if recipe.arguments["pre_norm"]:
        recipe = replace(recipe, mean=encoder_table()["plip"].mean, std=encoder_table()["plip"].std)
        arguments["act_layer"] = vision.get("hidden_act", "quick_gelu")
        if "head.weight" in weights:
            recipe = replace(recipe, pooling="projection")
            arguments["num_classes"] = len(weights["head.weight"])
    return replace(
        recipe,
        arguments=arguments,
        norm_eps=vision.get("layer_norm_eps", 1e-5 if arguments["pre_norm"] else None),
        mean=tuple(preprocessing.get("image_mean", recipe.mean)),
        std=tuple(preprocessing.get("image_std", recipe.std)),
    )


def _from_shapes(name: str, weights: Weights) -> Recipe | None:
    if "cls_token" in weights and weights["cls_token"].shape[-1] in _USUAL_HEADS:
        # CLIP's activation and normalisation cannot be told from shapes.
        heads = _USUAL_HEADS[weights["cls_token"].shape[-1]]
        return None if "norm_pre.weight" in weights else _vit(name, weights, heads)
    if _STEM in weights:
        return replace(encoder_table()["ctranspath"], name=name)
    for architecture in _COMMON_ARCHITECTURES:
        if not misfits(empty_network(Recipe(name, architecture)), weights):
            return replace(timm_recipe(architecture), name=name, licence=None)
    return None


def _vit(name: str, weights: Weights, heads: int) -> Recipe:
    width, _, patch, _ = weights["patch_embed.proj.weight"].shape
    hidden = len(weights["blocks.0.mlp.fc1.weight"])
    is_swiglu = hidden == 2 * weights["blocks.0.mlp.fc2.weight"].shape[1]
    positions = weights["pos_embed"].shape[1]
    side = math.isqrt(positions)
    # DINOv2 keeps positions for 518 px, and is used on tiles of 224.
    size = 224 if (side, patch) == (37, 14) else side * patch
    arguments = {
        "img_size": size,
        "patch_size": patch,
        "embed_dim": width,
        "depth": len({key.split(".")[1] for key in weights if key.startswith("blocks.")}),
        "num_heads": heads,
        "mlp_ratio": (hidden + 0.5) / width,  # timm rounds the product down
        "init_values": 1e-5 if "blocks.0.ls1.gamma" in weights else 0,
        "reg_tokens": weights["reg_token"].shape[1] if "reg_token" in weights else 0,
        "no_embed_class": side * side == positions,
        "pre_norm": "norm_pre.weight" in weights,
        "qkv_bias": "blocks.0.attn.qkv.bias" in weights,
    }
    architecture = "vit_giant_patch14_dinov2" if is_swiglu else "vit_base_patch16_224"
    return Recipe(name, architecture, arguments, pooling="token", tile_px=size)
