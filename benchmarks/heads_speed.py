"""Five folds of CLAM on real HER2 features: ours, CLAM's own way, and torchmil's ABMIL if it is installed.

python benchmarks/heads_speed.py --data DIR --work DIR [--epochs N] [--seconds N]

All ways get the same bags, already in memory, and the same folds. Each (way, fold) is kept in --work.
"""

import argparse
import copy
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, train_test_split
from torch import nn
from torch.nn.functional import cross_entropy, one_hot

from histomark.heads.registry import recipe_for
from histomark.heads.settings import DEFAULT_HEAD, HeadSettings
from histomark.heads.trainer import train_head
from histomark.storage import fingerprint, read_json, write_json
from histomark.terminal import aligned

CLASSES = ("0", "1+", "2+", "3+")
FOLDS, EPOCHS, SEEDS = 5, 52, 3
TORCHMIL_EPOCHS = 1  # its heads are binary, so it is only timed, on 3+ against the rest


@cache
def cohort(data):
    """One bag for each patient whose label is one class."""
    table = pd.read_csv(data / "tcga/her2/labels.csv", dtype=str)
    patients = table[table.label.isin(CLASSES)].groupby("patient")
    paths = [[data / f"tcga/her2/features/{slide}.pt" for slide in rows.slide] for _, rows in patients]
    bags = [torch.cat([torch.load(path, weights_only=True) for path in own]).float() for own in paths]
    return bags, torch.tensor([CLASSES.index(label) for label in patients.label.first()])


def fold_of(labels, number, seed):
    rest, test = list(StratifiedKFold(FOLDS, shuffle=True, random_state=seed).split(labels, labels))[number]
    return *train_test_split(rest, test_size=0.15, stratify=labels[rest], random_state=seed), test


def ours(settings, bags, labels, train, val, test):
    mask = one_hot(labels).bool().numpy()
    train_bags, val_bags, test_bags = ([bags[bag].numpy() for bag in part] for part in (train, val, test))
    head = train_head(train_bags, mask[train], settings, (val_bags, mask[val]))
    return head.predict(test_bags).probabilities.tolist()


class PlainCLAM(nn.Module):
    """CLAM-SB at its published size, for one bag at a time."""

    def __init__(self, dim):
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(dim, 512), nn.ReLU(), nn.Dropout(0.25))
        self.content = nn.Sequential(nn.Linear(512, 256), nn.Tanh(), nn.Dropout(0.25))
        self.gate = nn.Sequential(nn.Linear(512, 256), nn.Sigmoid(), nn.Dropout(0.25))
        self.score, self.classify = nn.Linear(256, 1), nn.Linear(512, len(CLASSES))
        self.clusters = nn.ModuleList(nn.Linear(512, 2) for _ in CLASSES)

    def forward(self, bag):
        hidden = self.embed(bag)
        attention = self.score(self.content(hidden) * self.gate(hidden))[:, 0].softmax(dim=0)
        return self.classify(attention @ hidden), attention, hidden

    def loss(self, bag, label):
        logits, attention, hidden = self(bag)
        count = min(8, len(bag))
        extremes = torch.cat([attention.topk(count).indices, (-attention).topk(count).indices])
        targets = (torch.arange(2 * count) < count).long()
        clustering = cross_entropy(self.clusters[label](hidden[extremes]) + 1 - one_hot(targets, 2), targets)
        return 0.7 * cross_entropy(logits, label) + 0.3 * clustering


def one_bag_a_step(model, loss, labels, train, val, epochs):
    """Adam on class-balanced draws; the weights with the lowest validation loss are kept."""
    optimiser = torch.optim.Adam(model.parameters(), lr=2e-4, weight_decay=1e-5)
    chances, lowest, best = 1 / labels[train].bincount()[labels[train]], np.inf, None
    for _ in range(epochs):
        model.train()
        for draw in chances.multinomial(len(train), replacement=True).tolist():
            optimiser.zero_grad()
            loss(train[draw]).backward()
            optimiser.step()
        model.eval()
        with torch.no_grad():
            if (total := sum(float(loss(bag)) for bag in val)) < lowest:
                lowest, best = total, copy.deepcopy(model.state_dict())
    model.load_state_dict(best)


def clams_way(epochs, bags, labels, train, val, test):
    model = PlainCLAM(bags[0].shape[1])

    def loss(bag):
        return (
            model.loss(bags[bag], labels[bag])
            if model.training
            else cross_entropy(model(bags[bag])[0], labels[bag])
        )

    one_bag_a_step(model, loss, labels, train, val, epochs)
    return [model(bags[bag])[0].softmax(dim=0).tolist() for bag in test]


def torchmils_way(epochs, bags, labels, train, val, test):
    """Its gated ABMIL, which is CLAM less the instance loss. Its CLAM (1.0.2) fails on these bags."""
    from torchmil.models import ABMIL

    dim, positive = bags[0].shape[1], (labels == len(CLASSES) - 1).long()
    model = ABMIL((dim,), 256, gated=True, feat_ext=PlainCLAM(dim).embed)

    def loss(bag):
        return sum(model.compute_loss(positive[bag, None], bags[bag][None])[1].values())

    one_bag_a_step(model, loss, positive, train, val, epochs)


OURS = {
    "clam": HeadSettings("clam"),
    "clam, width 512": HeadSettings("clam", width=512),
    DEFAULT_HEAD: HeadSettings(),
}
OTHERS = {"CLAM's way": clams_way, "torchmil": torchmils_way}


def measure(options, deadline, job):
    way, seed, number = job
    epochs = TORCHMIL_EPOCHS if way == "torchmil" else options.epochs
    fit = partial(ours, OURS[way]) if way in OURS else partial(OTHERS[way], epochs)
    path = options.work / f"{fingerprint([job, recipe_for(OURS[way]) if way in OURS else epochs])}.json"
    if not path.exists() and time.time() < deadline:
        bags, labels = cohort(options.data)
        train, val, test = fold_of(labels.numpy(), number, seed)
        # The first optimiser, and torchmil, import for a second or so, which is no part of training.
        torch.optim.Adam(nn.Linear(1, 1).parameters())
        if way == "torchmil":
            __import__("torchmil.models")
        torch.manual_seed(seed)
        start = time.process_time()
        probabilities = fit(bags, labels, train, val, test)
        seconds = (time.process_time() - start) * (1 if way in OURS else EPOCHS / epochs)
        write_json(
            path, {"seconds": seconds, "labels": labels[test].tolist(), "probabilities": probabilities}
        )
    return read_json(path) if path.exists() else None


def pooled_auc(folds):
    labels, probabilities = (np.concatenate([f[key] for f in folds]) for key in ("labels", "probabilities"))
    return roc_auc_score(labels, probabilities, multi_class="ovr")


def table(results):
    runs = {}
    for (way, seed, _), result in results.items():
        runs.setdefault(way, {}).setdefault(seed, []).append(result)
    seconds = {way: sum(fold["seconds"] for fold in own[0]) for way, own in runs.items()}
    rows = [("way", "CPU s, five folds", "speed against CLAM's way", "macro AUC", "with other folds")]
    for way, own in runs.items():
        aucs = [f"{pooled_auc(folds):.3f}" if folds[0]["probabilities"] else "" for folds in own.values()]
        speed = seconds["CLAM's way"] / seconds[way]
        rows.append((way, f"{seconds[way]:.1f}", f"{speed:.1f}x", aucs[0], ", ".join(aucs[1:])))
    return aligned(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--epochs", type=int, default=EPOCHS, help="of CLAM's way; its time is scaled to 52")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=np.inf, help="start no fold after so long")
    options = parser.parse_args()

    ways = [way for way in OURS | OTHERS if way != "torchmil" or find_spec("torchmil")]
    jobs = [(way, 0, fold) for fold in range(FOLDS) for way in ways]
    jobs += [("clam", seed, fold) for seed in range(1, SEEDS) for fold in range(FOLDS)]
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn")) as pool:
        results = list(pool.map(partial(measure, options, time.time() + options.seconds), jobs))
    if None in results:
        print(f"{results.count(None)} of {len(jobs)} folds are still to run.")
    else:
        print(table(dict(zip(jobs, results, strict=True))))


if __name__ == "__main__":
    main()
