"""How long it takes to read a label table, match it to files and plan the folds, as the cohort grows."""

import argparse
import time
from pathlib import Path

from histomark.cohort.folds import plan_folds
from histomark.cohort.options import TableOptions
from histomark.cohort.reading import read_cohort
from histomark.inventory import Inventory, Source, name_sources, walk
from histomark.task.loading import load_task

GRADES = ("0", "1+", "2+", "3+", "0|1+")


def generated(work: Path, slides: int, by_slide: bool) -> tuple[Inventory, Path]:
    """Two slides a patient at 40 sites. Only names are matched, so the files need not exist."""
    names = [f"P{index // 2:06}_{index % 2}" for index in range(slides)]
    lines = ["patient,slide,label,site" if by_slide else "patient,label,site"]
    for index in range(0, slides, 1 if by_slide else 2):
        slide = f"{names[index]}.svs," if by_slide else ""
        lines.append(f"{names[index][:7]},{slide}{GRADES[index // 2 % 5]},site {index // 14 % 40}")
    table = work / "labels.csv"
    table.write_text("\n".join(lines))
    return Inventory("slides", tuple(Source(name, work / f"{name}.svs") for name in names)), table


def measure(name: str, inventory: Inventory, table: Path, options: TableOptions) -> None:
    start = time.process_time()
    cohort = read_cohort(inventory, table, options, load_task("her2"))
    read = time.process_time()
    plan_folds(cohort)
    print(f"| {name} | {len(inventory.sources):,} | {read - start:.2f} | {time.process_time() - read:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="also time TCGA-BRCA's clinical file, from this folder")
    parser.add_argument("--work", type=Path, required=True)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    print("| table | slides | read and match, CPU s | folds, CPU s |\n|---|---|---|---|")
    if arguments.data:
        root = arguments.data / "tcga/her2/features"
        inventory = Inventory("features", name_sources(root, [(path.stem, path) for path in walk(root)]))
        table = arguments.data / "tables/nationwidechildrens.org_clinical_patient_brca.txt"
        measure("TCGA-BRCA as published", inventory, table, TableOptions(label_columns=("her2_ihc_score",)))
    for name, by_slide in (("a row a slide", True), ("a row a patient", False)):
        for slides in (1000, 10_000, 100_000):
            measure(name, *generated(arguments.work, slides, by_slide), TableOptions())


if __name__ == "__main__":
    main()
