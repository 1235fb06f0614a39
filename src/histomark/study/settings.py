"""Every setting, once. Each field is a command-line option, a key of `--config` and a keyword in Python."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from histomark.heads.registry import HEADS, LOSSES
from histomark.methods.registry import METHODS
from histomark.methods.settings import TileSettings

MIXTURE = "mixture"  # the head that reads a tile classifier, and so exists in studies only
MIXTURE_CLAM = "mixture-clam"  # that head and CLAM, side by side
MIXTURE_HEADS = (MIXTURE_CLAM, MIXTURE)
STUDY_HEADS = (*MIXTURE_HEADS, *HEADS)


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _split_at_commas(value: Any) -> Any:
    names = (name.strip() for text in _listed(value) for name in str(text).split(","))
    return list(dict.fromkeys(filter(None, names)))


def _text(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value


Texts = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Names = Annotated[tuple[str, ...], BeforeValidator(_split_at_commas)]
NameOrPath = Annotated[str, BeforeValidator(_text)]


class Section(BaseModel):
    """The first line of a subclass's docstring heads its options in the help."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class TableSettings(Section):
    """The table"""

    label_column: Texts = Field((), description="repeat it to merge several; default: the usual names")
    merge: Literal["auto", "union", "first"] = Field("auto", description="how several label columns combine")
    missing: Texts = Field((), description="a further label that leaves its case out; may be repeated")
    patient_column: str | None = Field(None, description="as with all columns, `none` ignores it")
    slide_column: str | None = Field(None, description="the slides' file names")
    case_column: str | None = Field(None, description="slides that share a value get one prediction")
    site_column: str | None = Field(None, description="the hospital")
    split_column: str | None = Field(None, description="train, val or test")
    fold_column: str | None = Field(None, description="the fold that tests each case")
    mpp_column: str | None = Field(None, description="each scan's resolution, which overrides its file's")
    covariate: Texts = Field((), description="a clinical column for the baseline; may be repeated")
    sheet: str | None = Field(None, description="of an Excel workbook")
    slide_table: Path | None = Field(None, description="lists each patient's slides, as STAMP's does")
    slide_sheet: str | None = Field(None, description="the sheet that does so")
    splits: Path | None = Field(None, description="one of CLAM's split files")


class SlideSettings(Section):
    """The slides"""

    slide_mpp: float | None = Field(None, gt=0, description="um/px of scans that record no resolution")
    regions: Path | None = Field(None, description="a folder of QuPath or ASAP regions to take tiles from")


class EncoderSettings(Section):
    """The encoder"""

    encoder: NameOrPath = Field("resnet50", description="see `histomark encoders`; a timm name; or a file")
    encoder_weights: Path | None = Field(None, description="a local file with the named encoder's weights")
    pretrained: bool = Field(True, description="start from trained weights, not from random ones")
    tile_px: int | None = Field(None, description="the tiles' side in pixels; default: the encoder's")
    mpp: float | None = Field(None, description="the tiles' resolution in um/px; default: the encoder's")


class MachineSettings(Section):
    """Where it runs"""

    device: str = Field("auto", description="cpu, cuda, cuda:1, mps, ...")
    cluster: str | None = Field(None, description="the address of a Dask scheduler")


class PlaceSettings(Section):
    """Where files are"""

    feature_dir: Path | None = Field(None, description="default: histomark-features, beside the output")
    slides: Path | None = Field(None, description="the images that go with imported features, for maps")


class FoldSettings(Section):
    """Validation"""

    task: NameOrPath | None = Field(None, description="her2, egfr or a TOML file; default: the labels found")
    folds: int = Field(5, ge=2, le=100, description="of the cross-validation")
    folds_by: Literal["site", "patient"] | None = Field(None, description="default: site, where possible")
    single_split: bool = Field(False, description="one 6:1:3 split of the patients in place of folds")
    members: int | None = Field(
        None,
        ge=1,
        le=20,
        description="models a fold, each with other validation patients; default: 5, 3 or 1",
    )
    val_share: float | None = Field(
        None,
        gt=0,
        le=0.5,
        description="of a fold's training patients, kept to validate; default: 0.2 to 0.33",
    )
    coverage: float = Field(0.9, ge=0.5, lt=1, description="share of label sets that hold the true class")
    seed: int = Field(0, ge=0, lt=2**32, description="of folds, samples and weights")


class ModelSettings(Section):
    """The model"""

    preset: Literal["paper"] | None = Field(None, description="the PLCC paper's recipe; options override it")
    method: str | None = Field(None, description=f"{', '.join(METHODS)}; default: what suits the task")
    layers: Literal["last", "early", "all"] | None = Field(
        None, description="of the encoder; default: early for an adapter on a network new to pathology"
    )
    views: int = Field(3, ge=0, le=16, description="augmented views cached for each tile of an adapter")
    head: str | None = Field(None, description=f"{', '.join(STUDY_HEADS)}; default: what suits the method")
    loss: str | None = Field(None, description=f"for set labels: {', '.join(LOSSES)}; default: the head's")
    blend: bool | None = Field(
        None, description="add a model of each case's mean features; default: unless a head is named"
    )
    head_tiles: int | None = Field(
        None, ge=1, description="the most tiles of a slide that a head is trained on; default: 1024 or 4096"
    )
    head_epochs: int | None = Field(None, ge=1, description="default: the head's")
    head_learning_rate: float | None = Field(None, gt=0, description="default: the head's")
    head_width: int | None = Field(None, ge=8, le=8192, description="default: the head's")
    subtyping: bool | None = Field(None, description="CLAM: the classes' evidence is mutually exclusive")


class Settings(
    TableSettings,
    SlideSettings,
    EncoderSettings,
    FoldSettings,
    ModelSettings,
    TileSettings,
    MachineSettings,
    PlaceSettings,
):
    """Of `run` and `check`"""


class CompareSettings(Settings):
    """The comparison"""

    encoders: Names = Field((), description="with commas; default: --encoder")
    methods: Names = Field((), description="with commas, or `all`; the first is the reference")
    heads: Names = Field((), description="with commas; default: what suits each method")
    annotations: Path | None = Field(
        None, description="a folder of a pathologist's regions, to draw and score"
    )


class PredictSettings(TableSettings, SlideSettings, MachineSettings, PlaceSettings):
    """Prediction"""

    encoder: NameOrPath | None = Field(None, description="where to find it, if the model holds none")
    encoder_weights: Path | None = Field(None, description="a local file with that encoder's weights")
    whole_slides: bool = Field(False, description="score all tissue with a model trained on --regions")
    unrelated_ids: bool = Field(False, description="patient ids that match the training's do so by chance")


class ExtractionSettings(SlideSettings, EncoderSettings, MachineSettings):
    """Extraction"""

    layout: Literal["trident", "stamp"] = Field("trident", description="whose layout the files follow")
    masks: bool = Field(False, description="also draw each slide's tissue and tiles, in OUT/masks")
    seed: int = Field(0, ge=0, lt=2**32, description="of random weights")


PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "encoder": "resnet50",
        "pretrained": False,
        "tile_px": 256,
        "mpp": 0.52,
        "method": "plcc",
        "tune": "full",
        "tiles_per_slide": 500,
        "tile_epochs": 100,
        "batch_size": 128,
        "balance_tiles": False,
        "optimiser": "sgd",
        "queue_size": 2048,
        "head": "clam",
        "head_width": 512,
        "blend": False,
        "single_split": True,
        "members": 1,
    }
}
