"""Do the partial-label learners beat a random candidate on Lost and MSRCv2? And do the heads learn Musk1?

python benchmarks/partial_label.py --data DIR --work DIR
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from histomark.heads.classifier import BagClassifier
from histomark.heads.settings import DEFAULT_HEAD
from histomark.mipl.files import read_bagset
from histomark.mipl.runner import run_split
from histomark.mipl.significance import paired_test
from histomark.mipl.splits import stratified_splits
from histomark.storage import write_text
from histomark.terminal import aligned

LEARNERS = ("mean-proden", "mean-rc", "mean-lws", "mean-pl-aggd")
MUSK_HEADS = (DEFAULT_HEAD, "demipl", "abmil", "transmil", "miplgp", "maxmin-pl-aggd")


def with_one_candidate(bagset, seed):
    lots = np.random.default_rng(seed).random(bagset.candidates.shape) * bagset.candidates
    return replace(bagset, candidates=lots == lots.max(axis=1, keepdims=True))


def logistic_accuracy(bagset, split):
    vectors, labels = np.concatenate(bagset.bags), bagset.candidates.argmax(axis=1)
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    return model.fit(vectors[split.train], labels[split.train]).score(
        vectors[split.test], bagset.labels[split.test]
    )


def spread(accuracies):
    return f"{np.mean(accuracies):.3f} ± {np.std(accuracies):.3f}"


def partial_label_table(path, count):
    bagset = read_bagset(path)
    splits = stratified_splits(bagset.labels, count)
    guesses = [(with_one_candidate(bagset, seed), split) for seed, split in enumerate(splits)]
    rows = [(bagset.name, "candidate sets", "a random candidate", "corrected p", "CPU s a split")]
    for name in LEARNERS:
        results = [run_split(bagset, split, BagClassifier(name)) for split in splits]
        whole = np.array([result.accuracy for result in results])
        guessed = np.array([run_split(*guess, BagClassifier(name)).accuracy for guess in guesses])
        p = paired_test(whole, guessed, 3 / 7)["p_corrected"]
        seconds = np.mean([result.cpu_seconds for result in results])
        rows.append(
            (name, spread(whole), spread(guessed), "-" if p is None else f"{p:.1g}", f"{seconds:.1f}")
        )
    rows.append(("logistic regression", "", spread([logistic_accuracy(*guess) for guess in guesses]), "", ""))
    return aligned(rows)


def musk_table(path):
    table = np.loadtxt(path, delimiter=",")
    groups = [table[table[:, 1] == bag] for bag in np.unique(table[:, 1])]
    bags, labels = [group[:, 2:] for group in groups], np.array([int(group[:, 0].max()) for group in groups])
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    rows = [
        (head, spread(cross_val_score(BagClassifier(head), bags, labels, cv=folds))) for head in MUSK_HEADS
    ]
    return aligned([("musk1", "accuracy, 5 folds"), *rows])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument(
        "--sets", nargs="+", choices=["lost", "msrc-v2", "musk1"], default=["lost", "msrc-v2", "musk1"]
    )
    options = parser.parse_args()
    for name in options.sets:
        if name == "musk1":
            table = musk_table(options.data / "bags/musk1.csv")
        else:
            table = partial_label_table(options.data / f"bags/partial-label/{name}.mat", options.splits)
        write_text(options.work / f"{name}.md", table + "\n")
        print(table, end="\n\n", flush=True)


if __name__ == "__main__":
    main()
