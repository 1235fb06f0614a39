"""A task: its classes, and the tissue that a slide of each class may hold (PLCC, Tables II and III)."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histomark.task.spelling import Vocabulary, spelling

Label = tuple[str, ...]  # the classes that a case may be, in the task's order


def format_label(label: Label) -> str:
    return "|".join(label)


@dataclass(frozen=True)
class Task:
    name: str
    classes: tuple[str, ...]
    ordinal: bool = False
    may_contain: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    aliases: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    endpoints: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # name -> its positive classes
    filler: tuple[str, ...] = ()  # words that may stand around a label: IHC 2+
    missing: tuple[str, ...] = ()  # the task's own words for "no label"
    dropped: tuple[str, ...] = ()  # classes that no training label named, which are not predicted

    def mask(self, labels: Sequence[Label]) -> NDArray[np.bool_]:
        """(label, class): the classes that each label allows. An empty label allows none."""
        rows = [[name in label for name in self.classes] for label in labels]
        return np.array(rows, dtype=bool).reshape(len(labels), len(self.classes))

    @property
    def candidates(self) -> NDArray[np.bool_]:
        """(slide class, tile class): row y is the tissue that a slide of class y may hold."""
        return self.mask([(name, *self.may_contain.get(name, ())) for name in self.classes])

    @property
    def has_hierarchy(self) -> bool:
        """Whether any tile has a choice of candidates, which is what PLCC resolves."""
        return int(self.candidates.sum()) > len(self.classes)

    @property
    def tissue_names(self) -> tuple[str, ...]:
        """What a map calls each class. A dropped class's tissue hides in the lowest classes that hold it."""

        def hides(name: str, tissue: str) -> bool:
            held = self.may_contain.get(name, ())
            below = [other for other in held if other in self.classes and other != name]
            return tissue in held and not any(tissue in self.may_contain.get(other, ()) for other in below)

        return tuple(
            " or ".join([name, *(tissue for tissue in self.dropped if hides(name, tissue))])
            for name in self.classes
        )

    def parse(self, text: str) -> Label | None:
        """The label that a cell means, or None. It can name a dropped class: see `predicts`."""
        return self.ordered(self._vocabulary.read(text)) or None

    def predicts(self, label: Label) -> bool:
        return all(name in self.classes for name in label)

    def ordered(self, names: Iterable[str]) -> Label:
        return tuple(sorted(set(names), key=(self.classes + self.dropped).index))

    def keeping(self, names: Collection[str]) -> "Task":
        """The task with only the named classes, and the endpoints that still divide them."""
        kept = tuple(name for name in self.classes if name in names)
        sides = {end: tuple(name for name in kept if name in side) for end, side in self.endpoints.items()}
        return replace(
            self,
            classes=kept,
            endpoints={end: side for end, side in sides.items() if 0 < len(side) < len(kept)},
            dropped=self.dropped + tuple(name for name in self.classes if name not in names),
        )

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "Task":
        return cls(**{key: _with_tuples(value) for key, value in content.items()})

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        meanings = {**self.aliases, **{name: (name,) for name in self.classes + self.dropped}}
        return Vocabulary(
            {spelling(word): frozenset(names) for word, names in meanings.items()},
            [spelling(word) for word in self.filler],
            self.classes if self.ordinal else (),
        )


def _with_tuples(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_tuples(item) for key, item in value.items()}
    return tuple(value) if isinstance(value, list) else value
