"""An encoder turns tiles into vectors. Load one by name or from a file, and save it again."""

import difflib
import hashlib
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from histomark.errors import HistomarkError
from histomark.features.checkpoints import read_weights, to_timm, weights_file
from histomark.features.hub import WEIGHT_FILES, fetch, fetch_folder
from histomark.features.networks import build_network, loaded_network, random_network, timm_arguments
from histomark.features.provenance import Provenance
from histomark.features.recognise import CONFIG_FILES, recognise, timm_recipe
from histomark.features.table import DEFAULT_ENCODER, EncoderChoice, Recipe, encoder_table, find_recipe
from histomark.storage import FORMAT_VERSION, atomic_path, fingerprint, write_json


class Encoder(nn.Module):
    """Pixels (n, h, w, 3) from 0 to 255, uint8 or float, to vectors (n, dim). It can be trained."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: Any, recipe: Recipe, files: tuple[Path, ...] = ()) -> None:
        super().__init__()
        self.network: Any = network
        self.recipe = recipe
        self.files = files  # what it was loaded from
        self.register_buffer("mean", 255 * torch.tensor(recipe.mean), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(recipe.std), persistent=False)
        width: int = getattr(network, "head_hidden_size", None) or network.num_features
        self.dim: int = network.num_classes or width * (2 if recipe.pooling == "token+avg" else 1)
        self.early_indices, self.early_dim = _early_layers(network)

    def forward(self, pixels: Tensor) -> Tensor:
        return self._pool(self.network.forward_features(self.images(pixels)))

    def all_layers(self, pixels: Tensor) -> Tensor:
        """(n, dim + early_dim): the vectors, then the spatial means of earlier layers, from one pass."""
        if not self.early_dim:
            return self(pixels)
        last, maps = self.network.forward_intermediates(self.images(pixels), indices=self.early_indices)
        return torch.cat([self._pool(last), *(layer.mean(dim=(2, 3)) for layer in maps)], dim=1)

    def images(self, pixels: Tensor) -> Tensor:
        """(n, 3, h, w), normalised and of a size that the network takes."""
        images = ((pixels - self.mean) / self.std).permute(0, 3, 1, 2)
        size = (self.input_px(images.shape[2]), self.input_px(images.shape[3]))
        if size == images.shape[2:]:
            return images
        return nn.functional.interpolate(images, size=size, mode="bicubic", antialias=True)

    def _pool(self, last: Tensor) -> Tensor:
        if self.recipe.pooling == "token+avg":
            return torch.cat([last[:, 0], last[:, self.network.num_prefix_tokens :].mean(dim=1)], dim=1)
        return self.network.forward_head(last)

    def input_px(self, tile_px: int) -> int:
        """The nearest size that the network takes. Resizing to it keeps the whole field of view."""
        if getattr(self.network, "dynamic_img_size", False):
            patch = self.network.patch_embed.patch_size[0]
            return max(1, round(tile_px / patch)) * patch
        return self.recipe.tile_px if self.network.pretrained_cfg.get("fixed_input_size") else tile_px

    def weights_hash(self) -> str:
        """SHA-256 of the network as it is now, whichever file or device it came from."""
        recipe = self.recipe
        digest = hashlib.sha256(
            fingerprint([recipe.architecture, recipe.arguments, recipe.norm_eps]).encode()
        )
        for key, tensor in sorted(self.network.state_dict().items()):
            if tensor.is_floating_point():
                digest.update(key.encode())
                digest.update(tensor.detach().to("cpu", torch.float32).contiguous().numpy().data)
        return digest.hexdigest()

    def provenance(self, tile_px: int | None = None, mpp: float | None = None) -> Provenance:
        recipe, native = self.recipe, getattr(self.network, "global_pool", "native")
        return Provenance(
            dim=self.dim,
            tool="histomark",
            encoder=recipe.name,
            weights=self.weights_hash(),
            pooling=str(getattr(native, "pool_type", native))
            if recipe.pooling == "native"
            else recipe.pooling,
            normalisation=recipe.normalisation,
            tile_px=tile_px or recipe.tile_px,
            mpp=float(mpp or recipe.mpp),
            pathology=recipe.pathology,
            tcga=recipe.tcga,
            early_dim=self.early_dim,
        )


def _early_layers(network: Any) -> tuple[list[int], int]:
    """A ResNet's stem and first two stages, or a ViT's blocks at each quarter of its depth; their width."""
    if isinstance(network, timm.models.ResNet):
        stages: Any = network.feature_info[:3]
        return list(range(len(stages))), sum(stage["num_chs"] for stage in stages)
    if type(network) is timm.models.VisionTransformer:
        blocks = sorted({len(network.blocks) * quarter // 4 - 1 for quarter in (1, 2, 3)} - {-1})
        return blocks, len(blocks) * network.embed_dim
    return [], 0


def load_encoder(choice: EncoderChoice | str | Path = DEFAULT_ENCODER) -> Encoder:
    """The chosen encoder on the CPU, in evaluation mode. No code comes from a file or a hub."""
    if not isinstance(choice, EncoderChoice):
        choice = EncoderChoice(choice if isinstance(choice, str) else str(choice.absolute()))
    recipe = _named_recipe(choice.name)
    if recipe is None:
        encoder = _from_file(_locate(choice), choice.name)
        recipe = encoder.recipe
    elif choice.random_seed is None:
        encoder = _pretrained(recipe, choice.weights)
    if choice.random_seed is not None:
        blank = replace(recipe, name=f"{recipe.name} (random)", pathology=False, tcga=False, licence=None)
        encoder = Encoder(random_network(recipe, choice.random_seed), blank)
    return encoder.eval()


def save_encoder(encoder: Encoder, folder: Path) -> None:
    """Write safetensors and JSON, which `load_encoder(folder)` and timm's `local-dir:` both read."""
    recipe = encoder.recipe
    arguments = timm_arguments(recipe)
    size = encoder.input_px(recipe.tile_px)
    classes = arguments.pop("num_classes")
    inputs = {"input_size": [3, size, size], "crop_pct": 1.0, "mean": recipe.mean, "std": recipe.std}
    config = {
        "architecture": recipe.architecture,
        "num_classes": classes,
        "model_args": arguments,
        "pretrained_cfg": inputs | {"num_classes": classes},
        "histomark": {"format_version": FORMAT_VERSION, "recipe": asdict(recipe)},
    }
    state = {key: value.detach().cpu().contiguous() for key, value in encoder.network.state_dict().items()}
    with atomic_path(folder) as partial:
        write_json(partial / "config.json", config)
        save_file(state, partial / "model.safetensors")


def _named_recipe(name: str) -> Recipe | None:
    if recipe := find_recipe(name):
        return recipe
    if ":" in name or Path(name).expanduser().exists() or not timm.is_model(name):
        return None
    try:
        return timm_recipe(name)
    except RuntimeError:  # a known architecture with an unknown tag, or a mistyped file name
        return None


def _locate(choice: EncoderChoice) -> Path:
    """The weights of an encoder that neither the table nor timm knows by name."""
    name = choice.name.removeprefix("local-dir:")
    path = Path(name).expanduser()
    if choice.weights and path.exists():
        raise HistomarkError("--encoder and --encoder-weights both give a file. Give --encoder a name.")
    if path.exists():
        return weights_file(path)
    if name.startswith(("hf-hub:", "hf_hub:")) and not choice.weights:
        return fetch_folder(name[len("hf-hub:") :], CONFIG_FILES)
    close = difflib.get_close_matches(name.lower(), [*encoder_table(), *timm.list_pretrained()], n=3)
    raise HistomarkError(
        f"The encoder {name} is not in the table, not a timm name, and not a file or folder. "
        + (f"Did you mean {' or '.join(close)}? " if close else "")
        + "`histomark encoders` lists the table; write a hub's model as hf-hub:OWNER/NAME."
    )


def _from_file(file: Path, given: str) -> Encoder:
    weights = to_timm(read_weights(file))
    recipe = recognise(file, weights, given if given.startswith("hf") else Path(given).resolve().name)
    return Encoder(loaded_network(recipe, weights, file), recipe, (file, *map(file.with_name, CONFIG_FILES)))


def _pretrained(recipe: Recipe, local: str | None) -> Encoder:
    if local:
        file = weights_file(Path(local).expanduser())
        if not recipe.pathology:  # a general architecture with the user's weights, whose past is unknown
            recipe = replace(recipe, name=f"{recipe.name} ({file.name})", pathology=None, tcga=None)
    elif recipe.repository:
        file = fetch(recipe.repository)
    elif recipe.download:
        raise HistomarkError(
            f"The weights of {recipe.name} are on no hub. 1. Download {recipe.download}. "
            f"2. Run this command again with --encoder {recipe.name} --encoder-weights FILE."
        )
    else:
        return _from_timm(recipe)
    return Encoder(loaded_network(recipe, to_timm(read_weights(file)), file), recipe, (file,))


def _from_timm(recipe: Recipe) -> Encoder:
    settings = timm.models.get_pretrained_cfg(recipe.name)
    if settings is None or not settings.hf_hub_id:
        raise HistomarkError(f"timm has no weights for {recipe.name}. Give some with --encoder-weights.")
    file = fetch(settings.hf_hub_id, [settings.hf_hub_filename] if settings.hf_hub_filename else WEIGHT_FILES)
    # timm knows how each of its checkpoints is laid out; given the file, it asks nothing of the network.
    offline = replace(settings, file=str(file), custom_load=False)
    network = build_network(recipe, pretrained=True, pretrained_cfg=offline)
    return Encoder(network, replace(recipe, pathology=False, tcga=False), (file,))
