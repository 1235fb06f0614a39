"""Start-up, and the time and memory of `run` as the cohort grows. The largest needs 21 GB of disk.

python benchmarks/scale.py --work DIR [--slides 100 1000]
"""

import argparse
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from commands import HISTOMARK, timed

TILES, WIDTH, GRADES = 10_000, 1024, ("0", "1+", "2+", "3+")
RECIPES = {"default": [], "clam": ["--method", "frozen", "--head", "clam", "--head-epochs", "1"]}


def write_cohort(folder, slides):
    folder.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(0).normal(size=(TILES + slides, WIDTH)).astype(np.float16)
    for number in range(slides):
        if not (path := folder / f"S{number}.h5").exists():
            with h5py.File(path, "w") as file:
                file["features"] = noise[number : number + TILES]
                file["coords"] = 256 * np.indices((100, TILES // 100)).reshape(2, -1).T
    rows = [(f"P{number}", f"S{number}", GRADES[number % 4]) for number in range(slides)]
    labels = folder.with_name(f"labels-{slides}.csv")
    pd.DataFrame(rows, columns=["patient", "slide", "label"]).to_csv(labels, index=False)
    return folder, labels


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--slides", type=int, nargs="*", default=[100, 1000])
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=list(RECIPES))
    args = parser.parse_args()
    for command in (["--help"], ["run", "--help"]):
        print(*command, f"{min(timed(*HISTOMARK, *command).seconds for _ in range(5)):.2f} s")
    for slides in sorted(args.slides):
        inputs = write_cohort(args.work / "features", slides)
        print(f"{slides} slides, check:", timed(*HISTOMARK, "check", *inputs, "--task", "her2"))
        for name in args.recipes:
            shutil.rmtree(out := args.work / f"{name}-{slides}", ignore_errors=True)
            timing = timed(*HISTOMARK, "run", *inputs, "--task", "her2", "--out", out, *RECIPES[name])
            print(f"{slides} slides, {name}:", timing, flush=True)


if __name__ == "__main__":
    main()
