"""Settings from keywords, a TOML file and a preset, and back to TOML."""

import difflib
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

import tomli_w
from pydantic import BaseModel, ValidationError

from histomark.errors import HistomarkError
from histomark.storage import write_text
from histomark.study.settings import PRESETS, CompareSettings, ExtractionSettings, PredictSettings

Kind = TypeVar("Kind", bound=BaseModel)

_ALL_FIELDS = CompareSettings.model_fields | PredictSettings.model_fields | ExtractionSettings.model_fields
_PATHS = {name for name, field in _ALL_FIELDS.items() if field.annotation == Path | None}
_NAMES_OR_PATHS = {"task", "encoder"}
_AUTOMATIC = "automatic"
# Giving the first takes back a preset's or a file's value of the second, which belonged with another.
_OUTDATES: dict[str, Collection[str]] = {
    "tile_steps": {"tile_epochs"},
    **dict.fromkeys(("folds", "folds_by"), frozenset({"single_split"})),
    **dict.fromkeys(("head", "heads"), frozenset({"loss"})),
    **dict.fromkeys(("encoder", "encoders"), frozenset({"encoder_weights", "pretrained"})),
    "encoder_weights": {"pretrained"},
}
_STEER_THE_REST = {
    "task",
    "preset",
    "tune",
    "method",
    "methods",
    "head",
    "heads",
    "encoder",
    "encoders",
    "loss",
}
_OF_ONE_COHORT = {
    "slide_table",
    "slide_sheet",
    "sheet",
    "splits",
    "slides",
    "regions",
    "slide_mpp",
    "encoder",
}


def option(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def make_settings(kind: type[Kind], config: Path | str | None, options: Mapping[str, Any]) -> Kind:
    """`options` override the file, and both override a preset. An option that is None is not given."""
    given = _anchored(options, Path())
    if config:
        given = _overridden(_read(Path(config).expanduser(), kind, given), given)
    try:
        return kind.model_validate(_overridden(PRESETS.get(str(given.get("preset")), {}), given))
    except ValidationError as error:
        raise HistomarkError(" ".join(_explained(problem, kind) for problem in error.errors())) from None


def as_plain(settings: BaseModel) -> dict[str, Any]:
    return settings.model_dump(mode="json", exclude_none=True)


def write_settings(path: Path, settings: BaseModel, asked: BaseModel | None = None) -> None:
    """Whatever `asked` left open is listed a second time, under [automatic]."""
    plain = as_plain(settings)
    automatic = {name: plain[name] for name, value in asked or () if value is None and name in plain}
    heading = "# Every setting in force; --config accepts this file.\n"
    note = "\n# A record of the values above that histomark chose. Leave it as it is.\n"
    write_text(
        path,
        heading + tomli_w.dumps(plain) + (note + tomli_w.dumps({_AUTOMATIC: automatic}) if automatic else ""),
    )


def _overridden(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    outdated = {old for name in over if over[name] != base.get(name) for old in _OUTDATES.get(name, ())}
    return {name: value for name, value in base.items() if name not in outdated} | dict(over)


def _read(path: Path, kind: type[BaseModel], options: Mapping[str, Any]) -> dict[str, Any]:
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise HistomarkError(f"{path} cannot be read as TOML settings: {error}.") from error
    content = {key.replace("-", "_"): value for key, value in content.items()}
    automatic = content.pop(_AUTOMATIC, {})
    # What a study chose for itself suited its recipe. For another recipe it is chosen afresh.
    recipe = {name: value for name, value in (content | dict(options)).items() if name in _STEER_THE_REST}
    if any(value != (content | automatic).get(name) for name, value in recipe.items()):
        content = {name: value for name, value in content.items() if automatic.get(name) != value}
    if kind is PredictSettings and "tune" in content:
        content = {name: value for name, value in content.items() if name not in _OF_ONE_COHORT}
    # One file may serve several commands, so what belongs to another is passed over.
    ours = {
        key: value for key, value in content.items() if key in kind.model_fields or key not in _ALL_FIELDS
    }
    return _anchored(ours, path.parent)


def _anchored(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """With paths made absolute, so that settings.toml means the same from anywhere."""
    anchored = {name: value for name, value in values.items() if value is not None}
    for name, value in anchored.items():
        if name in _PATHS | _NAMES_OR_PATHS and isinstance(value, str | Path):
            path = (folder / Path(value).expanduser()).absolute()
            is_file_name = isinstance(value, Path) or Path(value).suffix or len(Path(value).parts) > 1
            if name in _PATHS or (is_file_name and path.exists()):
                anchored[name] = path
    return anchored


def _explained(problem: Mapping[str, Any], kind: type[BaseModel]) -> str:
    name = str(problem["loc"][0])
    if problem["type"] != "extra_forbidden":
        return f"{option(name)} is {problem['input']!r}, but {problem['msg'].replace('Input', 'it', 1)}."
    close = difflib.get_close_matches(name, kind.model_fields, n=1)
    return f"There is no setting {name!r}. " + (f"Did you mean {close[0]!r}?" if close else "See --help.")
