"""Everything that a user can say about how to read the tables."""

from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from histomark.errors import HistomarkError
from histomark.task.columns import Merge

ROLES = ("patient", "slide", "case", "site", "split", "fold", "mpp")
IGNORED = "none"


@dataclass(frozen=True)
class TableOptions:
    """A column left as None is looked for under its usual names; the word `none` ignores it."""

    label_columns: tuple[str, ...] = ()
    merge: Merge = "auto"  # how several label columns become one label
    missing: tuple[str, ...] = ()  # further labels that leave a case out
    patient_column: str | None = None
    slide_column: str | None = None
    case_column: str | None = None
    site_column: str | None = None
    split_column: str | None = None
    fold_column: str | None = None
    mpp_column: str | None = None
    covariates: tuple[str, ...] = ()  # clinical columns to carry on each case
    sheet: str | None = None
    slide_table: Path | None = None  # lists each patient's slides, when the labels are by patient
    slide_sheet: str | None = None  # its sheet; alone, a sheet of the label workbook
    splits: Path | None = None  # one of CLAM's splits_k.csv or splits_k_bool.csv

    def __post_init__(self) -> None:
        for field in ("label_columns", "missing", "covariates"):
            given = getattr(self, field)
            object.__setattr__(self, field, (given,) if isinstance(given, str) else tuple(given))
        if self.merge not in get_args(Merge):
            raise HistomarkError(
                f"Labels cannot be merged by {self.merge!r}. Give --merge auto, union or first."
            )

    def column(self, role: str) -> str | None:
        return getattr(self, f"{role}_column")

    @property
    def named(self) -> tuple[str, ...]:
        """Every column that the user named."""
        names = (*self.label_columns, *self.covariates, *map(self.column, ROLES))
        return tuple(name for name in names if name and name != IGNORED)
