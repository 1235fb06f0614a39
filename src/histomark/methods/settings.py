"""How tiles are learnt from."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

STEPS, STEPS_WITH_VIEWS = 600, 1500  # exaggerated views take longer to learn from


class TileSettings(BaseModel):
    """Learning from tiles"""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    tune: Literal["adapter", "full"] = Field(
        "adapter", description="train a small net on frozen features, or the whole encoder"
    )
    tiles_per_slide: int = Field(64, ge=1, le=100_000, description="tiles sampled from each training slide")
    tile_steps: int | None = Field(
        None, ge=1, description=f"default: {STEPS_WITH_VIEWS} for an adapter with cached views, else {STEPS}"
    )
    tile_epochs: int | None = Field(
        None, ge=1, description="passes over the sampled tiles, in place of steps"
    )
    batch_size: int = Field(128, ge=4, le=8192, description="tiles a step, over all processes")
    balance_tiles: bool = Field(True, description="draw as many tiles for a rare class as for a common one")
    optimiser: Literal["adamw", "sgd"] = Field("adamw", description="sgd takes each paper's own values")
    tile_learning_rate: float | None = Field(
        None, gt=0, description="default: by optimiser, depth and method"
    )
    label_rule: Literal["argmax", "eq9", "reference", "nearest", "discard"] = Field(
        "argmax", description="how PLCC turns similarities into a tile's label"
    )
    gamma: float = Field(0.7, ge=0, le=1, description="threshold of the eq9 and discard rules")
    beta: float = Field(0.2, gt=0, le=1, description="share of a class's tiles that enter its queue")
    temperature: float = Field(0.1, gt=0, description="of PLCC's similarities")
    queue_size: int | None = Field(
        None, ge=1, le=65_536, description="keys a class; default: what the cohort and the schedule can renew"
    )
    contrastive_weight: float = Field(0.1, ge=0, description="PLCC's lambda")
