"""The encoder table: what each known model is and what it expects, readable without torch."""

import tomllib
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any

Colour = tuple[float, ...]

NORMALISATIONS: dict[str, tuple[Colour, Colour]] = {
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "clip": ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
    "optimus": ((0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)),
    "hibou": ((0.7068, 0.5755, 0.722), (0.195, 0.2316, 0.1816)),
    "lunit": ((0.70322989, 0.53606487, 0.66096631), (0.21716536, 0.26081574, 0.20723464)),
    "half": ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
}
DEFAULT_ENCODER = "resnet50"

# What other tools call the same models.
_OTHER_NAMES = {
    "resnet18.a1_in1k": "resnet18",
    "resnet50.a1_in1k": "resnet50",
    "uni_v1": "uni",
    "uni_v2": "uni2-h",
    "uni2": "uni2-h",
    "gigapath": "prov-gigapath",
    "h-optimus": "h-optimus-0",
    "hoptimus0": "h-optimus-0",
    "hoptimus1": "h-optimus-1",
    "midnight12k": "midnight",
    "hibou": "hibou-b",
    "lunit": "lunit-vits8",
    "chief-ctranspath": "ctranspath",
}


@dataclass(frozen=True)
class Recipe:
    """How to build an encoder and feed it, and what is known of its past (None where nothing is)."""

    name: str
    architecture: str  # as timm names it
    arguments: dict[str, Any] = field(default_factory=dict)  # for timm.create_model
    convolutional_stem: bool = False  # CTransPath's, in place of the patch embedding
    norm_eps: float | None = None  # of the layer norms, where it is not timm's
    pooling: str = "native"  # avg, token, token+avg, projection; native is the architecture's own
    mean: Colour = NORMALISATIONS["imagenet"][0]
    std: Colour = NORMALISATIONS["imagenet"][1]
    tile_px: int = 256
    mpp: float = 0.5
    dim: int | None = None
    gflops: float | None = None  # for one tile of 224 px
    repository: str | None = None  # on Hugging Face
    download: str | None = None  # where the weights are, if on no hub
    licence: str | None = None
    gated: bool = False
    pathology: bool | None = None  # was it pretrained on pathology?
    tcga: bool | None = None  # ... and on TCGA's slides, so that results on TCGA may flatter it?
    verified: bool = False  # has histomark been run with the real weights?

    @property
    def normalisation(self) -> str:
        named = (name for name, stats in NORMALISATIONS.items() if stats == (self.mean, self.std))
        return next(named, f"mean {self.mean}, std {self.std}")


@dataclass(frozen=True)
class EncoderChoice:
    """An encoder as the user asks for it."""

    name: str = DEFAULT_ENCODER  # a row of the table, a timm name, a hub repository, a file or a folder
    weights: str | None = None  # a local file or folder that holds the named encoder's weights
    random_seed: int | None = None  # start from seeded random weights instead of pretrained ones


@cache
def encoder_table() -> dict[str, Recipe]:
    rows = tomllib.loads(files("histomark.features").joinpath("encoders.toml").read_text(encoding="utf-8"))
    table = {}
    for name, row in rows.items():
        mean, std = NORMALISATIONS[row.pop("normalisation", "imagenet")]
        table[name] = Recipe(name=name, mean=mean, std=std, **row)
    return table


def find_recipe(name: str) -> Recipe | None:
    """The row that a name, another tool's name for it or its hub repository stands for."""
    wanted = name.strip().casefold().removeprefix("hf-hub:").removeprefix("hf_hub:")
    wanted = _OTHER_NAMES.get(wanted, wanted)
    for recipe in encoder_table().values():
        if wanted.replace("_", "-") == recipe.name or wanted == (recipe.repository or recipe.name).casefold():
            return recipe
    return None
