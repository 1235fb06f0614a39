"""The usual names of columns."""

import re
import unicodedata
from functools import lru_cache

_ID = "(id|ids|identifier|barcode|no|nr|num|number|code|name)?"
_PATIENT = "(patient(s|e|en)?|pa[cz]iente|pat|pt|subject|participant|proband|donor|person)"
_FILE = "(file|filename|path|filepath)"

# For each role: the names that mean it, then those that do only when none of the former is there.
_USUAL = {
    "patient": (
        f"(bcr|anon|study|id)?{_PATIENT}{_ID}|pid|mrn|(case)?submitterid",
        f"case(?=.){_ID}|.*patient.*(id|nr|no|number|code|key|pseudonym)|pseudonym|(study|record)?id",
    ),
    "slide": (
        f"(slides?|wsi|image|scan|svs)({_ID}|{_FILE})|{_FILE}",
        f"(sample|specimen|accession){_ID}|id|name|barcode",
    ),
    "case": ("case", f"case{_ID}"),
    "site": (
        f"(site|hospital|center|centre|institution){_ID}",
        "(tissue)?sourcesite|tss|clinic|lab|laboratory",
    ),
    "split": ("split", "(data)?(splits?|set|subset|partition)|traintest(split)?"),
    "fold": ("fold", f"(cv|k)?folds?{_ID}"),
    "mpp": ("(slide|scan)?mpp", "mppx|(microns?|um|μm)(per)?(pixel|px)|spacingatlevel0"),
    "label": ("labels?", "(slide|case|patient|class|true)label|class|target|groundtruth|category"),
}


def compact(heading: str) -> str:
    """A heading without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", heading).casefold())


@lru_cache(maxsize=65536)
def roles_of(heading: str) -> dict[str, int]:
    """The roles that a heading may have: 0 for a sure name, 1 for a likely one. Units in brackets aside."""
    name = compact(re.sub(r"[(\[].*", "", heading[:100]))
    return {
        role: tier for role, tiers in _USUAL.items() for tier in (1, 0) if re.fullmatch(tiers[tier], name)
    }
