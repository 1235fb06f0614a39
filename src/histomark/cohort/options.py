"""Everything that a user can say about how to read the tables."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Merge = Literal["auto", "union", "first"]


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
