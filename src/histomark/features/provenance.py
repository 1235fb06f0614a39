"""What made a set of features, and whether two sets can be used together."""

import re
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from histomark.errors import HistomarkError
from histomark.storage import fingerprint

_WORDS = {"dim": "width", "tile_px": "tile size", "mpp": "um/px", "weights": "weights' hash"}


@dataclass(frozen=True)
class Provenance:
    """Everything that decides what a tile's vector means. None stands for "not recorded"."""

    dim: int
    tool: str | None = None  # histomark, TRIDENT or STAMP; CLAM and bare arrays leave no mark
    encoder: str | None = None
    weights: str | None = None  # SHA-256 of the network
    pooling: str | None = None
    normalisation: str | None = None
    tile_px: int | None = None
    mpp: float | None = None
    pathology: bool | None = field(default=None, compare=False)  # was the encoder pretrained on pathology?
    tcga: bool | None = field(default=None, compare=False)
    early_dim: int = field(default=0, compare=False)  # width of the earlier layers' means, kept beside

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> "Provenance":
        return cls(**content)

    @property
    def identity(self) -> dict[str, Any]:
        """The fields that must agree. Where the weights are known, the encoder's name does not matter."""
        identity = {item.name: getattr(self, item.name) for item in fields(self) if item.compare}
        return identity | {"encoder": None} if self.weights else identity

    @property
    def key(self) -> str:
        return fingerprint(self.identity)

    @property
    def slug(self) -> str:
        """The encoder's name, fit for a folder."""
        return re.sub(r"[^\w.-]+", "-", self.encoder or "features").strip(".")[:60]

    def describe(self) -> str:
        """`resnet50 by histomark (2048-d, 256 px at 0.5 um/px)`"""
        maker = f"{self.encoder or 'an unrecorded encoder'}{f' by {self.tool}' if self.tool else ''}"
        tiles = f", {self.tile_px} px at {self.mpp:g} um/px" if self.tile_px and self.mpp else ""
        return f"{maker} ({self.dim}-d{tiles})"

    def differences(self, other: "Provenance") -> list[str]:
        """`tile size 256 against 224`, for each field that makes the two incomparable."""
        ours, theirs = self.identity, other.identity
        return [
            f"{_WORDS.get(name, name)} {_shown(ours[name])} against {_shown(theirs[name])}"
            for name in ours
            if ours[name] != theirs[name]
        ]


def _shown(value: object) -> str:
    return "unrecorded" if value is None else re.sub(r"^([0-9a-f]{8})[0-9a-f]{56}$", r"\1", str(value))


def check_compatible(trained_on: Provenance, given: Provenance) -> str | None:
    """Refuse features that a model cannot score. Returns a caution if the files do not let us tell."""
    if differences := trained_on.differences(given):
        cure = (
            "Give the slides themselves, and the right features will be made."
            if trained_on.tool == "histomark"
            else "Make the new features with the same tool and settings as the training features."
        )
        raise HistomarkError(
            f"The model was trained on features of {trained_on.describe()}, but these are of "
            f"{given.describe()}, from another encoder or other settings: {'; '.join(differences)}. {cure}"
        )
    if given.encoder is None:
        return (
            "The feature files do not name their encoder, so only their width was checked against the model."
        )
    return None
