"""MIPLGP: a Gaussian process for each class over single instances (Tang, Zhang and Zhang, SCIS 2024).

Inducing points carry the process, which makes each class a weighted ridge regression on Nystrom
features. The last class is the background, which any instance may be.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.special import log_expit, logsumexp, softmax
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import euclidean_distances

from histomark.heads.shallow.simplex import masked_softmax, uniform_weights

FIRST_POINTS, FINAL_POINTS = 384, 640
TELLING_SHARE = 1 / 8
MAX_INSTANCES = 100_000
EPSILON = 1e-4
AMPLITUDES = (1.0, 8.0, 64.0)
DRAWS = 512
BLOCK = 512  # instances predicted at once


def matern(distances: np.ndarray) -> np.ndarray:
    """The Matern-5/2 kernel, at distances in units of its length."""
    scaled = 5**0.5 * distances
    return (1 + scaled + scaled**2 / 3) * np.exp(-scaled)


def dirichlet_targets(shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Targets and noise: the log-normal that matches Gamma(share + epsilon) (Milios et al. 2018)."""
    noise = np.log1p(1 / (shares + EPSILON))
    return np.log(shares + EPSILON) - noise / 2, noise


def in_blocks(instances: np.ndarray) -> list[np.ndarray]:
    return np.array_split(instances, -(-len(instances) // BLOCK))


def nystrom_features(
    instances: np.ndarray, points: np.ndarray, length: np.ndarray, whitening: np.ndarray
) -> np.ndarray:
    """Rows (instances, points) whose inner products approach the kernel, and equal it at the points."""
    return matern(euclidean_distances(instances, points) / length) @ whitening


@dataclass(frozen=True, eq=False)
class GaussianProcess:
    points: np.ndarray  # (points, dim)
    length: np.ndarray  # (1,)
    whitening: np.ndarray  # (points, points)
    amplitude: np.ndarray  # (1,), the prior's variance
    prior_mean: np.ndarray  # (class + 1,)
    weights: np.ndarray  # (points, class + 1)
    roots: np.ndarray  # (class + 1, points, points); R R' is the covariance of a class's weights
    draws: np.ndarray  # (class, draws), kept so that a prediction never varies

    def posterior(self, instances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Mean and variance of each process, both (instances, class + 1)."""
        features = nystrom_features(instances, self.points, self.length, self.whitening)
        unexplained = self.amplitude * np.maximum(1 - np.square(features).sum(axis=1, keepdims=True), 0)
        variance = np.square(features @ self.roots).sum(axis=2).T + unexplained
        return features @ self.weights + self.prior_mean, variance

    def predict(self, bag: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each class by its best instance (class,), and each instance by its claim not to be background."""
        best, claims = np.zeros(len(self.draws)), []
        for block in in_blocks(bag):
            mean, variance = self.posterior(block)
            # As in the authors' program, the background does not compete with the classes here.
            drawn = mean[:, :-1, None] + np.sqrt(variance)[:, :-1, None] * self.draws
            best = np.maximum(best, softmax(drawn, axis=1).mean(axis=2).max(axis=0))
            claims.append(log_expit(logsumexp(mean[:, :-1], axis=1) - mean[:, -1]))
        return best / best.sum(), softmax(np.concatenate(claims, dtype=np.float64))


@dataclass(frozen=True, eq=False)
class Regression:
    """One class's weighted ridge regression, under one prior variance."""

    weights: np.ndarray
    factor: np.ndarray  # upper Cholesky factor of the weights' precision
    surprise: float  # twice the negative log marginal likelihood, less what the prior does not change


def regress(gram: np.ndarray, moment: np.ndarray, amplitude: float) -> Regression:
    factor = linalg.cholesky(gram + np.eye(len(gram)) / amplitude, check_finite=False)
    weights = linalg.cho_solve((factor, False), moment, check_finite=False)
    log_determinant = 2 * np.log(np.diag(factor)).sum() + len(gram) * np.log(amplitude)
    return Regression(weights, factor, log_determinant - weights @ moment)


def weighted_grams(features: np.ndarray, precisions: np.ndarray) -> list[np.ndarray]:
    """F' diag(p) F for each column p. Non-candidates share the least precision, so they are summed once."""
    least = precisions.min()
    shared = least * (features.T @ features)
    grams = []
    for excess in (precisions - least).T:
        rows = features[excess > 0] * np.sqrt(excess[excess > 0, None], dtype=np.float32)
        grams.append(shared + rows.T @ rows)
    return grams


def place_points(
    instances: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Inducing points from k-means, their median distance, and the inverse root of their kernel."""
    start = instances[rng.choice(len(instances), min(count, len(instances)), replace=False)]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # repeated instances are fine
        points = np.unique(KMeans(len(start), init=start, max_iter=3).fit(instances).cluster_centers_, axis=0)
    distances = euclidean_distances(points.astype(np.float64))
    length = np.median(distances[distances > 0]) if distances.any() else 1.0
    factor = linalg.cholesky(matern(distances / length) + 1e-4 * np.eye(len(points)))
    return points, np.array([length], np.float32), linalg.inv(factor).astype(np.float32)


def condition(
    instances: np.ndarray, shares: np.ndarray, among: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[GaussianProcess, np.ndarray]:
    """The process given label shares (instances, class + 1), and its mean at the instances.

    Its `count` inducing points are placed `among` those instances.
    """
    points, length, whitening = place_points(among, count, rng)
    features = np.concatenate(
        [nystrom_features(block, points, length, whitening) for block in in_blocks(instances)]
    )
    targets, noise = dirichlet_targets(shares)
    prior_mean = np.average(targets, axis=0, weights=1 / noise).astype(np.float32)
    moments = ((targets - prior_mean) / noise).astype(np.float32).T @ features
    problems = list(zip(weighted_grams(features, 1 / noise), moments, strict=True))
    amplitude, fits = min(
        ((tried, [regress(*problem, tried) for problem in problems]) for tried in AMPLITUDES),
        key=lambda option: sum(fit.surprise for fit in option[1]),
    )
    process = GaussianProcess(
        points,
        length,
        whitening,
        np.array([amplitude], np.float32),
        prior_mean,
        weights=np.stack([fit.weights for fit in fits], axis=1, dtype=np.float32),
        roots=np.stack([linalg.lapack.dtrtri(fit.factor)[0] for fit in fits], dtype=np.float32),
        draws=rng.standard_normal((shares.shape[1] - 1, DRAWS), dtype=np.float32),
    )
    return process, features @ process.weights + prior_mean


def fit_miplgp(instances: np.ndarray, candidates: np.ndarray, rng: np.random.Generator) -> GaussianProcess:
    """Fit on float32 instances (instances, dim), each with its bag's candidates (instances, class).

    A first process resolves the labels and finds the telling instances. Those are rare, so the final
    process gives them half of its inducing points.
    """
    allowed = np.column_stack([candidates, np.ones(len(candidates), dtype=bool)])
    _, means = condition(instances, uniform_weights(allowed), instances, FIRST_POINTS, rng)
    half = max(int(TELLING_SHARE * len(instances)), FINAL_POINTS)
    telling = np.where(candidates, -means[:, :-1], np.inf).min(axis=1).argsort()[:half]
    among = instances[np.union1d(telling, rng.permutation(len(instances))[:half])]
    return condition(instances, masked_softmax(means, allowed), among, FINAL_POINTS, rng)[0]
