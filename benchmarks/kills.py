"""Kill `extract` and `run` at random moments, run them again, and compare with unbroken runs.

python benchmarks/kills.py --work DIR
"""

import argparse
import shutil
import subprocess
import time
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from commands import HISTOMARK, timed

from histomark.slides.synthetic import write_demo_cohort

ENCODER = ["--encoder", "test_resnet", "--no-pretrained", "--tile-px", "64", "--mpp", "0.5"]


def finished_work(folder):
    """Each whole feature file and trained piece, with the time at which it was written."""
    pieces = [*folder.rglob("[!.]*.h5"), *folder.glob("out/.histomark/work/*-*/*.safetensors")]
    return {path: path.stat().st_mtime_ns for path in pieces}


def results(out):
    found = {}
    for path in out.rglob("*.*"):
        name = path.relative_to(out)
        if any(part.startswith(".") for part in name.parts):
            continue
        if path.suffix == ".h5":
            with h5py.File(path) as file:
                found[name] = [file[key][()].tobytes() for key in sorted(file)]
        elif path.suffix == ".parquet":
            found[name] = pd.read_parquet(path).to_json(double_precision=15)
        elif path.suffix in (".csv", ".json", ".safetensors"):
            found[name] = path.read_bytes()
    return found


def torment(command, folder, kills, unbroken_seconds, start_up, rng):
    """Kill until `kills` have landed. A run that finishes first is checked, and the next starts afresh."""
    expected, landed, completed = results(folder.with_name("unbroken") / "out"), 0, 0
    while True:
        before = finished_work(folder)
        process = subprocess.Popen(
            [*command, "--out", folder / "out"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        try:
            patience = start_up + rng.uniform(0, 0.6 * (unbroken_seconds - start_up))
            assert process.wait(patience if landed < kills else None) == 0, "a rerun failed"
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
            landed += 1
        assert before.items() <= finished_work(folder).items(), "finished work was lost or done again"
        if process.returncode == 0:
            assert results(folder / "out") == expected, "the result changed"
            completed += 1
            shutil.rmtree(folder)
            if landed >= kills:
                return f"{landed} kills over {completed} runs; {len(expected)} files equal in each"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--kills", type=int, default=10, help="of each command")
    parser.add_argument("--only", choices=("extract", "run"))
    args = parser.parse_args()
    work = args.work / str(time.time_ns())
    slides, labels = map(str, write_demo_cohort(work / "input", slides_per_class=6))
    study = ["run", slides, labels, *ENCODER, "--task", "egfr", "--method", "plcc", "--head", "abmil"]
    commands = {
        "extract": ["extract", slides, *ENCODER],
        "run": [*study, "--folds", "3", "--tile-steps", "100", "--head-epochs", "5", "--views", "1"],
    }
    start_up = timed(HISTOMARK[0], "-c", "import torch").seconds
    for name, arguments in commands.items():
        if args.only in (None, name):
            command = [*HISTOMARK, *arguments]
            seconds = timed(*command, "--out", work / name / "unbroken" / "out").seconds
            rng = np.random.default_rng(0)
            print(
                f"{name}:",
                torment(command, work / name / "broken", args.kills, seconds, start_up, rng),
                flush=True,
            )


if __name__ == "__main__":
    main()
