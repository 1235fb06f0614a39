"""Command-line options from the fields of a settings class."""

import argparse
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from histomark.study.config import option


def add_settings(parser: argparse.ArgumentParser, kind: type[BaseModel]) -> None:
    """One group for each class that `kind` is made of. Values stay text: the settings check them."""
    parser.add_argument("--config", metavar="FILE", help="settings as TOML, such as a study's settings.toml")
    for section in kind.__mro__:
        names = [name for name in vars(section).get("__annotations__", {}) if name in kind.model_fields]
        if names:
            group = parser.add_argument_group(str(section.__doc__).lower())
            for name in names:
                group.add_argument(option(name), **_declaration(kind.model_fields[name]))


def _declaration(field: FieldInfo) -> dict[str, Any]:
    shown = "" if field.default in (None, ()) else f" (default: {field.default})"
    declared: dict[str, Any] = {"help": f"{field.description}{shown}".replace("%", "%%")}
    kinds = (field.annotation, *get_args(field.annotation))
    if bool in kinds:
        return declared | {"action": argparse.BooleanOptionalAction}
    if choices := next((get_args(kind) for kind in kinds if get_origin(kind) is Literal), None):
        return declared | {"choices": choices}
    if get_origin(field.annotation) is tuple:
        return declared | {"action": "append", "metavar": "NAME"}
    return declared | {"metavar": "PATH" if Path in kinds else "N" if {int, float} & {*kinds} else "NAME"}
