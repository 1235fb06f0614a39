"""PL-AGGD: label weights smoothed on an adaptive neighbour graph, under a kernel ridge regression.

Wang, Zhang and Li, TPAMI 2022, with lambda = mu = 1. Projected gradient stands in for the QP solver.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from histomark.errors import HistomarkError
from histomark.heads.shallow.simplex import minimise_on_simplices, project_rows, uniform_weights

NEIGHBOURS = 10
RIDGE = 0.05
ROUNDS = 10
SOLVER_STEPS = 40
MAX_BAGS = 15_000  # the kernel of this many takes 1.8 GB


@dataclass(frozen=True, eq=False)
class KernelModel:
    points: np.ndarray  # (points, dim), in units of the kernel's width
    width: np.ndarray  # (1,)
    coefficients: np.ndarray  # (points, class)
    bias: np.ndarray  # (class,)

    def probabilities(self, vectors: np.ndarray) -> np.ndarray:
        """The regression's outputs, moved to the nearest probabilities, which keeps the likeliest class."""
        kernel = np.exp(-euclidean_distances(vectors / self.width, self.points, squared=True) / 2)
        return project_rows(kernel @ self.coefficients + self.bias)


class KernelRidge:
    """Ridge regression with a Gaussian kernel and a free intercept, factored once for many targets."""

    def __init__(self, vectors: np.ndarray) -> None:
        kernel = euclidean_distances(vectors)
        self.width = np.array([kernel.sum() / max(kernel.size - len(kernel), 1) or 1.0])
        self.points = vectors / self.width
        kernel *= kernel
        kernel /= -2 * self.width**2
        np.exp(kernel, out=kernel)
        kernel[np.diag_indices_from(kernel)] += RIDGE
        self.factor = linalg.cho_factor(kernel.T, overwrite_a=True, check_finite=False)
        self.solved_ones = linalg.cho_solve(self.factor, np.ones(len(vectors)), check_finite=False)

    def fit(self, targets: np.ndarray) -> KernelModel:
        bias = self.solved_ones @ targets / self.solved_ones.sum()
        coefficients = linalg.cho_solve(self.factor, targets - bias, check_finite=False)
        return KernelModel(self.points, self.width, coefficients, bias)

    def smooth(self, targets: np.ndarray) -> np.ndarray:
        """The fitted values at the training points: K A + b, which equals targets - ridge A."""
        return targets - RIDGE * self.fit(targets).coefficients


def local_grams(rows: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """G (points, k, k), for which w' G w is the squared error of rebuilding a row from its k neighbours."""
    offsets = (rows[around] - row for row, around in zip(rows, neighbours, strict=True))
    return np.stack([offset @ offset.T for offset in offsets])


def edge_weights(grams: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The weights (points, k) that best rebuild each point from its neighbours."""
    curvature = np.abs(grams).sum(axis=2).max(axis=1, keepdims=True) + 1e-12
    return minimise_on_simplices(lambda w: np.einsum("pjk,pk->pj", grams, w), start, curvature, SOLVER_STEPS)


def label_weights(
    edges: np.ndarray,
    neighbours: np.ndarray,
    candidates: np.ndarray,
    start: np.ndarray,
    fitted: np.ndarray | None,
) -> np.ndarray:
    """F (points, class) that minimises |F - W F|^2, plus |F - fitted|^2 once there is a regression."""
    count, k = neighbours.shape
    graph = sparse.csr_array((edges.ravel(), neighbours.ravel(), k * np.arange(count + 1)), (count, count))
    residual = sparse.eye_array(count) - graph
    hessian = (residual.T @ residual).tocsr()

    def gradient(weights: np.ndarray) -> np.ndarray:
        return hessian @ weights + (0 if fitted is None else weights - fitted)

    # By Gershgorin's theorem each row may take its own step, so one much-used neighbour slows only itself.
    curvature = abs(hessian).sum(axis=1)[:, None] + 1
    return minimise_on_simplices(gradient, start, curvature, SOLVER_STEPS, candidates)


def fit_plaggd(vectors: np.ndarray, candidates: np.ndarray) -> KernelModel:
    if not 2 <= len(vectors) <= MAX_BAGS:
        raise HistomarkError(
            f"PL-AGGD compares every pair of bags, so it takes from 2 to {MAX_BAGS:,}, "
            f"and there are {len(vectors):,}. Choose another head."
        )
    unit = normalize(vectors)
    search = NearestNeighbors(n_neighbors=min(NEIGHBOURS, len(unit) - 1)).fit(unit)
    neighbours = search.kneighbors(return_distance=False)
    feature_grams = local_grams(unit, neighbours)
    ridge = KernelRidge(vectors)

    edges = edge_weights(feature_grams, np.full(neighbours.shape, 1 / neighbours.shape[1]))
    weights = label_weights(edges, neighbours, candidates, uniform_weights(candidates), None)
    for _ in range(ROUNDS):
        edges = edge_weights(feature_grams + local_grams(weights, neighbours), edges)
        weights = label_weights(edges, neighbours, candidates, weights, ridge.smooth(weights))
    return ridge.fit(weights)
