"""One fold's whole model: its members, the model of mean features, their blend and the calibration."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from scipy.special import softmax

from histomark.cohort.cases import Case
from histomark.evaluation.calibration import Calibration
from histomark.heads.blend import Blend
from histomark.study.features import Features
from histomark.study.member import Member, Opinion, read_case
from histomark.study.summary_model import SummaryModel
from histomark.study.tensors import read_part, write_part


@dataclass(frozen=True)
class FoldModel:
    name: str
    members: Sequence[Member]
    calibration: Calibration
    summary: SummaryModel | None = None
    blend: Blend | None = None

    @property
    def uses_head(self) -> bool:
        return self.blend is None or self.blend.uses_head

    def probabilities(self, scores: np.ndarray, cases: Sequence[Case], features: Features) -> np.ndarray:
        """Before calibration, from the members' mean scores (case, class)."""
        if self.summary is None or self.blend is None:
            return softmax(scores, axis=1)
        summaries = features.case_summaries(cases, self.members[0].tiles.layers)
        return self.blend.probabilities(np.stack([scores, self.summary.scores(summaries)]))

    def save(self, folder: Path) -> None:
        """All but the members, which are in `folder/1`, `folder/2`, ..."""
        described = {
            "name": self.name,
            "members": len(self.members),
            "calibration": self.calibration.to_dict(),
            "blend": self.blend and asdict(self.blend),
        }
        write_part(folder / "fold", described, self.summary.tensors() if self.summary else {})

    @classmethod
    def load(cls, folder: Path, members: Sequence[Member] | None, device: torch.device) -> "FoldModel":
        described, tensors = read_part(folder / "fold")
        places = (folder / str(number + 1) for number in range(described["members"]))
        return cls(
            described["name"],
            members or [Member.load(place, place, device) for place in places],
            Calibration.from_dict(described["calibration"]),
            SummaryModel.from_tensors(tensors) if tensors else None,
            described["blend"] and Blend(**described["blend"]),
        )


def opinions(members: Sequence[Member], cases: Sequence[Case], features: Features) -> Iterator[list[Opinion]]:
    """For each case in turn, each member's. Members that share an encoder share one read of its features."""
    names = [name for case in cases for name in case.slides]
    files = {member.tiles.encoder: features.by_encoder(member.tiles.encoder, names) for member in members}
    for case in cases:
        found, last, bag = [], None, np.empty(0)
        for member in members:
            own = files[member.tiles.encoder]
            if own is not last:
                last, bag = own, read_case(case, own, member.tiles)
            found.append(member.judge(bag))
        yield found
