"""The saved model: a folder of JSON and safetensors with all that prediction needs."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from histomark.cohort.cases import Case, Pooling
from histomark.errors import HistomarkError
from histomark.evaluation.baselines import class_shares
from histomark.evaluation.linear import LinearModel
from histomark.evaluation.novelty import Novelty
from histomark.features.provenance import Provenance
from histomark.features.store import FeatureFile
from histomark.features.table import EncoderChoice, find_recipe
from histomark.storage import FORMAT_VERSION, atomic_path, check_version, fingerprint, read_json, write_json
from histomark.study.config import as_plain
from histomark.study.fold_model import FoldModel
from histomark.study.inputs import as_path, encoder_choice
from histomark.study.settings import Settings
from histomark.study.study import Study
from histomark.study.tile_model import ENCODER
from histomark.task.task import Task

if TYPE_CHECKING:
    from histomark.study.outputs import Outputs

MANIFEST = "model.json"


@dataclass(frozen=True)
class Model:
    path: Path
    fingerprint: str
    task: Task
    pooling: Pooling
    provenance: Provenance
    settings: dict[str, Any]
    synthetic: bool
    fold_count: int
    priors: np.ndarray
    linear: LinearModel
    novelty: Novelty
    seen: frozenset[str]  # digests of the training patients' ids and of their slides

    def predict(
        self,
        input: Path | str,
        out: Path | str | None = None,
        labels: Path | str | None = None,
        **options: Any,
    ) -> "Outputs":
        """As `histomark.predict`."""
        from histomark.study.predict import predict  # which imports this module

        return predict(self.path, input, out, labels, **options)

    def folds(self, device: torch.device) -> list[FoldModel]:
        return [FoldModel.load(_fold_folder(self.path, n), None, device) for n in range(self.fold_count)]

    def encoder(self, name: str | None, weights: Path | None) -> EncoderChoice:
        """Models hold their encoder, unless it is gated or they were trained on a folder of features."""
        if (self.path / ENCODER).exists():
            return EncoderChoice(str(self.path / ENCODER))
        if self.provenance.tool != "histomark" or not self.provenance.encoder:
            raise HistomarkError(
                f"The model was trained on features of {self.provenance.describe()}, which histomark did not "
                "make. Extract the new slides' features in the same way, and give that folder."
            )
        from histomark.features.encoder import load_encoder  # timm is slow to import

        # Tried now, so that a wrong one does not cost a whole extraction.
        choice = EncoderChoice(name or self.provenance.encoder, str(weights) if weights else None)
        try:
            found = load_encoder(choice).provenance(self.provenance.tile_px, self.provenance.mpp)
        except HistomarkError as error:
            raise HistomarkError(f"The model holds no encoder, so --encoder must find it. {error}") from error
        if differences := self.provenance.differences(found):
            raise HistomarkError(
                f"{choice.name} is not the encoder that the model was trained on: {'; '.join(differences)}. "
                "Give that one with --encoder or --encoder-weights."
            )
        return choice

    def has_seen_patient(self, case: Case) -> bool:
        return _patient_digest(case) in self.seen

    def has_seen_slide(self, file: FeatureFile) -> bool:
        """Under any name."""
        return _slide_digest(file) in self.seen


def load(path: Path | str) -> Model:
    """Open a study's `model/` folder, or the study's own."""
    path = as_path(path)
    folder = next((place for place in (path, path / "model") if (place / MANIFEST).is_file()), None)
    if folder is None:
        raise HistomarkError(f"{path} holds no model. Give the model folder that `histomark run` wrote.")
    saved = read_json(folder / MANIFEST)
    try:
        check_version(saved["format_version"], folder / MANIFEST)
        return Model(
            folder,
            fingerprint(saved),
            Task.from_dict(saved["task"]),
            saved["pooling"],
            Provenance.from_dict(saved["features"]),
            saved["settings"],
            saved["synthetic"],
            saved["folds"],
            np.array(saved["priors"]),
            LinearModel.from_dict(saved["linear"]),
            Novelty.from_dict(saved["novelty"]),
            frozenset(saved["seen"]),
        )
    except (KeyError, TypeError) as error:
        raise HistomarkError(f"{folder / MANIFEST} is not a whole histomark model. Copy it again.") from error


def save_model(study: Study, folder: Path, synthetic: bool) -> None:
    features, task = study.features, study.cohort.task
    members = (member for fold in study.plan.folds for member in fold.members)
    cases = [
        study.cohort.cases[i] for i in np.unique(np.concatenate([np.r_[m.train, m.val] for m in members]))
    ]
    labels = task.mask([case.label for case in cases])
    patients = {name: case.patient for case in cases for name in case.slides}
    manifest = {
        "format_version": FORMAT_VERSION,
        "histomark": version("histomark"),
        "task": task.to_dict(),
        "pooling": study.cohort.pooling,
        "features": features.provenance.to_dict(),
        "settings": _shareable(study.settings),
        "synthetic": synthetic,
        "folds": len(study.jobs),
        "priors": class_shares(labels[labels.sum(axis=1) == 1]).tolist(),
        "linear": LinearModel.fit(features.case_means(cases), labels).to_dict(),
        "novelty": Novelty.fit(features.slide_means(patients, "all"), list(patients.values())).to_dict(),
        "seen": sorted({*map(_patient_digest, cases), *(_slide_digest(features.files[n]) for n in patients)}),
    }
    with atomic_path(folder) as partial:
        write_json(partial / MANIFEST, manifest)
        for number, job in enumerate(study.jobs):
            job.export(_fold_folder(partial, number))
        recipe = find_recipe(study.settings.encoder)
        # A gated encoder's licence forbids passing its weights on.
        if features.extractor and not (recipe and recipe.gated and study.settings.pretrained):
            from histomark.features.encoder import load_encoder, save_encoder  # timm is slow to import

            save_encoder(load_encoder(encoder_choice(study.settings, study.settings.seed)), partial / ENCODER)


def _fold_folder(model: Path, number: int) -> Path:
    return model / f"fold-{number + 1}"


def _shareable(settings: Settings) -> dict[str, Any]:
    """Without the folders of the machine that trained it."""
    plain = as_plain(settings)
    return {k: Path(v).name if isinstance(v, str) and Path(v).is_absolute() else v for k, v in plain.items()}


def _patient_digest(case: Case) -> str:
    return _digest([b"patient", case.patient.casefold().encode()])


def _slide_digest(file: FeatureFile) -> str:
    if file.slide_hash:
        return _digest([b"slide", file.slide_hash.encode()])
    return _digest([b"features", file.features(slice(0, 4)).tobytes()])


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]
