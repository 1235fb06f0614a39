"""Build the timm network of a recipe, and fill it with weights strictly."""

from contextlib import suppress
from typing import Any

import timm
import torch
from timm.models import VisionTransformer
from torch import Tensor, nn

from histomark.errors import HistomarkError, listing
from histomark.features.checkpoints import Weights, resample_positions
from histomark.features.table import Recipe

_CLASSIFIERS = ("fc.", "head.", "head_dist.", "classifier.")
# A configuration file may shape a network, but not make timm open or fetch anything.
_FORBIDDEN_ARGUMENTS = ("pretrained", "checkpoint_path", "cache_dir")


class ConvolutionalStem(nn.Module):
    """CTransPath's patch embedding (Wang et al. 2022): (n, 3, h, w) to (n, h/4, w/4, embed_dim)."""

    def __init__(self, img_size: Any = 224, embed_dim: int = 96, **_: Any) -> None:
        super().__init__()
        self.grid_size = tuple(side // 4 for side in timm.layers.to_2tuple(img_size))
        layers: list[nn.Module] = []
        for before, after in ((3, embed_dim // 8), (embed_dim // 8, embed_dim // 4)):
            layers += [nn.Conv2d(before, after, 3, 2, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU()]
        self.proj = nn.Sequential(*layers, nn.Conv2d(embed_dim // 4, embed_dim, 1))
        self.norm = nn.LayerNorm(embed_dim)

    def forward(self, images: Tensor) -> Tensor:
        return self.norm(self.proj(images).permute(0, 2, 3, 1))


def timm_arguments(recipe: Recipe) -> dict[str, Any]:
    """The recipe's arguments as plain data, with no classifier and, for a ViT, any size of input."""
    arguments = {"num_classes": 0} | recipe.arguments
    if timm.models.is_model_in_modules(recipe.architecture, ["vision_transformer"]):
        arguments["dynamic_img_size"] = True
    return arguments


def build_network(recipe: Recipe, **extra: Any) -> Any:
    if not timm.is_model(recipe.architecture) or ":" in recipe.architecture:
        raise HistomarkError(
            f"{recipe.name} needs the architecture {recipe.architecture}, which timm {timm.__version__} "
            "does not have. Upgrade timm, or choose one from `histomark encoders`."
        )
    arguments = {k: v for k, v in timm_arguments(recipe).items() if not k.startswith(_FORBIDDEN_ARGUMENTS)}
    if recipe.convolutional_stem:
        arguments["embed_layer"] = ConvolutionalStem
    try:
        network = timm.create_model(recipe.architecture, **arguments, **extra)
    except (TypeError, ValueError, AssertionError, KeyError) as error:
        raise HistomarkError(
            f"{recipe.architecture} cannot be built as {recipe.name} asks ({error}). Check its config.json."
        ) from error
    for module in network.modules():
        if recipe.norm_eps and isinstance(module, nn.LayerNorm):
            module.eps = recipe.norm_eps
    return network


def random_network(recipe: Recipe, seed: int) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return build_network(recipe)


def empty_network(recipe: Recipe) -> Any:
    """A network to load into. Drawing first weights takes a giant half a minute, so that is skipped."""
    with suppress(RuntimeError), torch.device("meta"):
        network = build_network(recipe)
        if dict(network.named_buffers()).keys() <= network.state_dict().keys():
            return network
    return random_network(recipe, 0)


def misfits(network: nn.Module, weights: Weights) -> list[str]:
    """Every way in which the weights are not the network's. A classifier may be left over."""
    wanted = network.state_dict()
    missing = [key for key in wanted if key not in weights and not key.endswith("num_batches_tracked")]
    extra = [key for key in weights if key not in wanted and not key.startswith(_CLASSIFIERS)]
    misshapen = [key for key in wanted if key in weights and weights[key].shape != wanted[key].shape]
    kinds = {"missing": missing, "unexpected": extra, "of another shape": misshapen}
    return [f"{kind}: {listing(keys, 3)}" for kind, keys in kinds.items() if keys]


def loaded_network(recipe: Recipe, weights: Weights, origin: object) -> nn.Module:
    network = empty_network(recipe)
    if isinstance(network, VisionTransformer) and "pos_embed" in weights:
        prefix = 0 if network.no_embed_class else network.num_prefix_tokens
        side, smooth = network.patch_embed.grid_size[0], network.num_reg_tokens > 0
        weights = weights | {"pos_embed": resample_positions(weights["pos_embed"], side, prefix, smooth)}
    if problems := misfits(network, weights):
        raise HistomarkError(
            f"{origin} does not hold the weights of {recipe.name} ({'; '.join(problems)}). "
            "Name the encoder that the file belongs to: --encoder NAME --encoder-weights FILE."
        )
    # Copies, since a file that is mapped into memory may be replaced while the network is in use.
    state = {
        key: weights.get(key, torch.tensor(0)).to(slot.dtype, copy=True)
        for key, slot in network.state_dict().items()
    }
    network.load_state_dict(state, assign=True)
    return network
