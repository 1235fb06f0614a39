"""The ways in which people write a label, a set of labels, or no label at all."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

MAX_LABEL_CHARS = 200

TYPOGRAPHY = str.maketrans("\u2010\u2011\u2012\u2013\u2014\u2212\u2018\u2019", "------''")

_WHOLE_NUMBER = re.compile(r"(\d+)[.,]0+")
# A final hyphen is a sign (ER-) and one between grades is a range (0-1+), so both stay.
_JOINERS = re.compile(r"[\s_]+|(?<=[^\W\d])-(?=\w)|(?<=\w)-(?=[^\W\d])")
_ALTERNATIVES = re.compile(r"\s+or\s+|[|/;,]", re.IGNORECASE)
_RANGE = re.compile(r"\s+to\s+|(?<=[\d+\s])[-~]", re.IGNORECASE)
_GAPS = re.compile(r"[\s(:]+")
_MARKS = re.compile(r"[,;]|(?<=[\w+\s])-(?=[\w\s])")


@lru_cache(maxsize=4096)
def spelling(text: str) -> str:
    """What is left of a label once case, spacing and a spreadsheet's `.0` are set aside."""
    plain = unicodedata.normalize("NFKC", text).translate(TYPOGRAPHY).casefold().strip()
    number = _WHOLE_NUMBER.fullmatch(plain)
    return number[1] if number else _JOINERS.sub("", plain)


_MISSING_WORDS = """
    na, n/a, n.a., n.a, <na>, nan, null, \\n, ?, ??, ???, ., -, --, ---, '--, /, missing, unknown, unk,
    not available, not applicable, not evaluated, not evaluable, not assessed, not done, not performed,
    no data, no result, not collected, not examined, not specified, not assessable, no sample, no tissue,
    not tested, not reported, not recorded, not known, not determined, unavailable, untested, indeterminate,
    discrepancy, pending, tbd, failed, #n/a, #na, #nv, #null!, #value!, #ref!, #name?, #div/0!, #num!
"""
_MISSING = frozenset(spelling(word) for word in ["", *_MISSING_WORDS.split(",")])


def is_missing(text: str) -> bool:
    """Whether a cell is empty or says that there is no value, as `NA` and `[Not Available]` do."""
    return spelling(text).strip("[]()") in _MISSING


@dataclass(frozen=True)
class Vocabulary:
    """Reads a cell as a set of classes. The empty set means that the cell was not understood."""

    meanings: Mapping[str, frozenset[str]]  # by spelling
    filler: Sequence[str]  # spellings of words that may stand around a label
    scale: Sequence[str]  # the classes in order if they are grades, else empty

    def read(self, text: str) -> frozenset[str]:
        if len(text) > MAX_LABEL_CHARS:
            return frozenset()
        text = unicodedata.normalize("NFKC", text).translate(TYPOGRAPHY)
        return self._glossed(text) or self._phrase(text) or self._alternatives(text) or self._range(text)

    def _glossed(self, text: str) -> frozenset[str]:
        """A mark that offers no choice: after filler (`HER2 - 3+`), or beside a status (`3+, positive`)."""
        parts = _MARKS.split(text)
        if len(parts) != 2 or spelling(text) in self.meanings:
            return frozenset()
        # Only a part with a number is a score: `equivocal, positive` lists two statuses.
        first, second = ([*self._shortened(spelling(part))][-1] for part in parts)
        has_one_score = any(map(str.isdecimal, first)) != any(map(str.isdecimal, second))
        return self._phrase(" ".join(parts)) if has_one_score or not first else frozenset()

    def _alternatives(self, text: str) -> frozenset[str]:
        """`1+ or 2+`. A class may have a comma or a slash in its name, so bars are tried alone first."""
        for parts in (text.split("|"), _ALTERNATIVES.split(text)):
            meanings = [self._phrase(part) for part in parts]
            if all(meanings):
                return frozenset().union(*meanings)
        return frozenset()

    def _range(self, text: str) -> frozenset[str]:
        """`0-1+`: every grade from one end to the other."""
        ends = [self._phrase(part) for part in _RANGE.split(text)]
        if len(ends) != 2 or not all(ends):
            return frozenset()
        steps = [step for step, name in enumerate(self.scale) if name in ends[0] | ends[1]]
        return ends[0].union(ends[1], self.scale[steps[0] : steps[-1]]) if steps else frozenset()

    def _phrase(self, text: str) -> frozenset[str]:
        """One term, or two of which one narrows the other, as in `Positive (3+)`."""
        if meaning := self._term(text):
            return meaning
        for gap in _GAPS.finditer(text):
            narrow, wide = sorted(map(self._term, (text[: gap.start()], text[gap.end() :])), key=len)
            if narrow and narrow <= wide:
                return narrow
        return frozenset()

    def _term(self, text: str) -> frozenset[str]:
        known = (self.meanings[form] for form in self._shortened(spelling(text)) if form in self.meanings)
        return next(known, frozenset())

    def _shortened(self, form: str) -> Iterator[str]:
        """The spelling with ever less filler, so that `IHC negative` is found before `negative`."""
        yield form
        form, before = re.sub(r"[():]", "", form), None
        while form != before:
            yield form
            before = form
            shorter = [form.removeprefix(word) for word in self.filler]
            shorter += [form.removesuffix(word) for word in self.filler]
            form = next((short for short in shorter if short != form), form)
