"""When two ids are the same id, and what a TCGA barcode says."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import TypeVar

from histomark.task.spelling import TYPOGRAPHY

Item = TypeVar("Item", bound=Hashable)

MAX_COMPARED = 5000  # ids searched for a slip of one character

_ENDINGS = re.compile(
    r"(\.(svs|tiff?|ome|btf|tf2|tf8|qptiff|ndpi|mrxs|scn|bif|czi|dcm|dicom|vms|vmu|svslide|avs|isyntax|vsi|png|jpe?g"
    r"|h5|hdf5|pt|pth|npy|npz)){1,3}$",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"\d{1,40}([.,]\d{1,20})?(e[+-]?\d{1,3})?", re.IGNORECASE)
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)
_BARCODE = re.compile(
    r"TCGA[-._]([A-Z0-9]{2})[-._]([A-Z0-9]{4})(?:[-.](\d\d[A-Z]?)(?:[-.](\d\d[A-Z]?)[-.]([A-Z0-9]{3,4}))?)?"
    r"(?![A-Z0-9])"
)


@dataclass(frozen=True)
class Barcode:
    """TCGA-site-participant, then perhaps the sample with its vial, the portion and the slide."""

    text: str

    @classmethod
    def of(cls, name: str) -> "Barcode | None":
        found = _BARCODE.match(name.upper())
        return cls("-".join(["TCGA", *filter(None, found.groups())])) if found else None

    @property
    def patient(self) -> str:
        return self.text[:12]

    @property
    def site(self) -> str:
        return self.text[5:7]

    @property
    def sample(self) -> str:
        return self.text[13:15]

    @property
    def is_normal(self) -> bool:
        """Sample codes 01 to 09 are tumours, 10 to 19 normal tissue and 20 to 29 controls."""
        return "10" <= self.sample <= "29"


def stem(name: str) -> str:
    """A name without the endings of slides and features. Its other dots stay."""
    return _ENDINGS.sub("", name)


def composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def folded(name: str) -> str:
    """An id whatever its case and spacing, and whatever a word processor made of its dashes."""
    plain = name if name.isascii() else unicodedata.normalize("NFKC", name).translate(TYPOGRAPHY)
    return " ".join(plain.casefold().split())


def as_number(name: str) -> Decimal | None:
    """What a spreadsheet makes of an id: 007 and 7.0 are 7, and 12E3 is 12000."""
    return Decimal(name.replace(",", ".")) if _NUMBER.fullmatch(name) else None


def is_rounded(name: str) -> bool:
    """1.23457E+11: a long id whose last digits a spreadsheet threw away."""
    return _ROUNDED.fullmatch(name) is not None


def match_ids(ids: Iterable[str], targets: Collection[tuple[str, Item]]) -> dict[str, list[Item]]:
    """The items that each id names: as spelt, else in any case, else as a number if no other id does."""
    found: dict[str, list[Item]] = {}
    pending = set(ids) - {""}
    forms: tuple[Callable[[str], Hashable], ...] = (composed, folded, as_number)
    for form in forms:
        wanted = {name: key for name in pending if (key := form(name)) is not None}
        if not wanted:
            break
        claimed = {item for items in found.values() for item in items} if form is as_number else set()
        index = defaultdict(list)
        for name, item in targets:
            if item not in claimed:
                index[form(name)].append(item)
        found.update({name: index[key] for name, key in wanted.items() if key in index})
        pending -= found.keys()
    return found


def prefixes(name: str) -> list[str]:
    """The starts of a name that end at a separator, longest first: S1 for S1_a, but never for S10."""
    return [name[: gap.start()] for gap in re.finditer(r"[-_ (,]+|\.(?!\d)", name) if gap.start()][::-1]


def skeleton(name: str) -> tuple[str, ...]:
    """An id's runs of letters and of digits, without punctuation or leading zeros: P-007 is (p, 7)."""
    return tuple(run.lstrip("0") or "0" for run in re.findall(r"\d+|[^\W\d_]+", folded(name)))


def near_misses(ids: Iterable[str], others: Iterable[str]) -> dict[str, str]:
    """For each id, another that differs only in punctuation, in zeros or by one slip. Only for hints."""
    if not (ids := sorted(set(ids))) or not (others := sorted(set(others))):
        return {}
    with_slips = len(ids) + len(others) <= MAX_COMPARED

    def forms(name: str) -> Iterator[str]:
        bare = "".join(skeleton(stem(name)))
        yield bare
        if with_slips and 4 <= len(bare) <= 100:
            yield from (bare[:gap] + bare[gap + 1 :] for gap in range(len(bare)))

    index = {form: other for other in reversed(others) for form in forms(other)}
    index.update({next(forms(other)): other for other in reversed(others)})
    hits = ((name, next((index[form] for form in forms(name) if form in index), None)) for name in ids)
    return {name: other for name, other in hits if other is not None}
