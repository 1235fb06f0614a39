"""Tasks from TOML files: the built-in ones, and a user's own."""

import tomllib
from pathlib import Path
from typing import Any

from histomark.errors import HistomarkError, listing
from histomark.task.spelling import spelling
from histomark.task.task import Task

MAX_CLASSES = 100
MAX_TASK_BYTES = 1_000_000
BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}

_KEYS = ("name", "classes", "ordinal", "filler", "missing", "may_contain", "aliases", "endpoints")


def load_task(name_or_path: str | Path) -> Task:
    """A built-in task by its name, or the task in a TOML file."""
    path = BUILT_IN.get(str(name_or_path).casefold(), Path(name_or_path))
    if not path.is_file():
        raise HistomarkError(
            f"The task {name_or_path} is neither built in nor a file. "
            f"Give {listing(BUILT_IN)}, or the path of a TOML file."
        )
    if path.stat().st_size > MAX_TASK_BYTES:
        raise HistomarkError(f"{path} is too large to be a task. Give a TOML file that lists the classes.")
    try:
        return _build(tomllib.loads(path.read_text(encoding="utf-8-sig")), path.stem)
    except UnicodeDecodeError as error:
        raise HistomarkError(f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise HistomarkError(
            f'{path} is not valid TOML: {error}. Put names in straight quotes, as in "1+" = ["0"].'
        ) from error
    except HistomarkError as error:
        raise HistomarkError(f"In {path}, {error}") from None


def _build(content: dict[str, Any], default_name: str) -> Task:
    if unknown := [key for key in content if key not in _KEYS]:
        raise HistomarkError(f"{listing(unknown)} is not part of a task. Use {listing(_KEYS, len(_KEYS))}.")
    if not isinstance(content.get("ordinal", False), bool):
        raise HistomarkError("ordinal is neither true nor false. Write ordinal = true, without quotes.")
    classes = _classes(content)
    may_contain = _section(content, "may_contain", classes)
    task = Task(
        name=str(content.get("name", default_name)),
        classes=classes,
        ordinal=content.get("ordinal", False),
        may_contain={_class(name, classes, "may_contain"): held for name, held in may_contain.items()},
        aliases=_section(content, "aliases", classes),
        endpoints=_section(content, "endpoints", classes),
        filler=_words(content.get("filler", []), "filler"),
        missing=_words(content.get("missing", []), "missing"),
    )
    _check_aliases(task)
    for name, positives in task.endpoints.items():
        if not 0 < len(positives) < len(classes):
            raise HistomarkError(f"the endpoint {name!r} has only one side. List its positive classes alone.")
    return task


def _words(value: Any, where: str) -> tuple[str, ...]:
    items = value if isinstance(value, list) else [value]
    if not all(type(item) in (str, int) and str(item).strip() for item in items):
        raise HistomarkError(
            f'{where} is not a list of names. Write it as ["a", "b"], and quote a key that holds a dot.'
        )
    return tuple(str(item).strip() for item in items)


def _classes(content: dict[str, Any]) -> tuple[str, ...]:
    classes = _words(content.get("classes", []), "classes")
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise HistomarkError(
            f"there are {len(classes)} classes. List 2 to {MAX_CLASSES} above the first [section], "
            'as in classes = ["a", "b"].'
        )
    spellings = [spelling(name) for name in classes]
    if alike := [name for name in classes if spellings.count(spelling(name)) > 1]:
        raise HistomarkError(f"the classes {listing(alike)} read alike. Give each class its own name.")
    if barred := [name for name in classes if "|" in name]:
        raise HistomarkError(f"the class {listing(barred)} holds a |, which marks a set. Rename it.")
    return classes


def _class(name: str, classes: tuple[str, ...], where: str) -> str:
    for known in classes:
        if spelling(known) == spelling(name):
            return known
    raise HistomarkError(
        f"[{where}] names {name!r}, which is not a class. Use {listing(classes, 10)}, or add it to classes."
    )


def _section(content: dict[str, Any], key: str, classes: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    """A section whose values are sets of classes, each put in the task's order."""
    section = content.get(key, {})
    if not isinstance(section, dict):
        raise HistomarkError(f'{key} is not a section. Write [{key}], then lines such as "b" = ["a"].')
    sets = {}
    for word, value in section.items():
        named = {_class(name, classes, key) for name in _words(value, f"{word!r} under [{key}]")}
        sets[word] = tuple(name for name in classes if name in named)
    return sets


def _check_aliases(task: Task) -> None:
    meanings: dict[str, tuple[str, ...]] = {spelling(name): (name,) for name in task.classes}
    for word, label in task.aliases.items():
        if not label or not spelling(word):
            raise HistomarkError(f"the alias {word!r} is empty. List words for no label under missing.")
        if meanings.setdefault(spelling(word), label) != label:
            raise HistomarkError(
                f"the alias {word!r} already means {listing(meanings[spelling(word)])}. Remove it."
            )
