"""PLCC's disambiguation and queue update, against their one matrix product and its exponentials.

python benchmarks/plcc_step.py
"""

import time

import numpy as np
import torch

from histomark.methods.base import Batch, Problem
from histomark.methods.networks import unit
from histomark.methods.plcc import Plcc
from histomark.methods.settings import TileSettings
from histomark.task.loading import load_task

BATCH, SLOTS, WIDTH = 128, 2048, 2048


def main():
    candidates = torch.from_numpy(load_task("egfr").candidates)
    labels = torch.arange(BATCH) % len(candidates)
    problem = Problem(TileSettings(), candidates, torch.full((5,), 0.2), candidates, 1, SLOTS, WIDTH)
    method = Plcc(torch.nn.Identity(), problem)
    method.queues.keys, method.queues.pushed[:] = unit(torch.randn_like(method.queues.keys)), SLOTS
    keys, held = unit(torch.randn(BATCH, problem.key_width)), method.queues.keys.flatten(0, 1)
    batch = Batch((), None, labels, labels, torch.eye(5, dtype=torch.bool)[labels], candidates[labels], 0.0)

    steps = {
        "product and exponentials": lambda: (keys @ held.T).exp_(),
        "all": lambda: method.disambiguate(keys, batch),
    }
    times = {name: [] for name in steps}
    for _ in range(100):
        for name, step in steps.items():
            start = time.perf_counter()
            step()
            times[name].append(time.perf_counter() - start)
    floor, whole = (1000 * np.median(own) for own in times.values())
    print(f"product and exponentials {floor:.1f} ms, all {whole:.1f} ms: {whole / floor:.2f}x")


if __name__ == "__main__":
    main()
