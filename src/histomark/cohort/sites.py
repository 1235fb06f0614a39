"""Folds that hold out whole sites, since a site's stain alone can predict its labels."""

from collections.abc import Iterator

import numpy as np

from histomark.cohort.cases import Cohort
from histomark.cohort.patients import Indices, Mask, Patients, number

MAX_TRIES = 50
PLACEMENTS = 2000  # sites placed over all tries; many small sites balance at the first


def site_groups(cohort: Cohort, patients: Patients) -> Indices:
    """(patient,): its group of sites. Sites that share a patient are one group, as are cases with no site."""
    sites = number(case.site or "" for case in cohort.cases).tolist()
    parents = list(range(max(sites) + 1))

    def root(site: int) -> int:
        while parents[site] != site:
            parents[site] = parents[parents[site]]
            site = parents[site]
        return site

    home: dict[int, int] = {}
    for patient, site in zip(patients.of_case.tolist(), sites, strict=True):
        low, high = sorted((root(site), root(home.setdefault(patient, site))))
        parents[high] = low
    return np.unique([root(home[patient]) for patient in range(len(patients))], return_inverse=True)[1]


def site_divisions(
    groups: Indices, patients: Patients, pool: Mask, folds: int, rng: np.random.Generator
) -> Iterator[Indices]:
    """Ways to deal the pool by whole groups, the most even in size and labels first; -1 outside the pool."""
    rows, columns = (np.unique(of[pool], return_inverse=True)[1] for of in (groups, patients.stratum))
    counts = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(counts, (rows, columns), 1)
    sizes = counts.sum(axis=1)
    counts = np.column_stack([counts, sizes])
    loads = counts / np.sqrt(counts.sum(axis=0))  # their squares sum to a chi-square, less a constant
    tries = []
    for _ in range(np.clip(PLACEMENTS // len(sizes), 1, MAX_TRIES)):
        totals = np.zeros((folds, loads.shape[1]))
        fold_of = np.zeros(len(sizes), dtype=np.int64)
        for group in np.argsort(-sizes * rng.lognormal(0, 0.7, len(sizes))):
            fold_of[group] = np.argmin(totals @ loads[group])
            totals[fold_of[group]] += loads[group]
        tries.append((round(float((totals**2).sum()), 6), fold_of))
    for _, fold_of in sorted(tries, key=lambda tried: tried[0]):
        dealt = np.full(len(patients), -1)
        dealt[pool] = fold_of[rows]
        yield dealt
