import json

import numpy as np
import pytest
import torch
from safetensors.numpy import load, save
from scipy.optimize import minimize
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics.pairwise import rbf_kernel

from histomark.errors import HistomarkError
from histomark.heads.classifier import BagClassifier
from histomark.heads.shallow import learners, linear, miplgp, plaggd
from histomark.heads.shallow.embeddings import maxmin_embedding, mean_embedding
from histomark.heads.shallow.learners import ShallowModel, train_shallow
from histomark.heads.shallow.names import SHALLOW_HEADS
from histomark.heads.shallow.simplex import project_rows, uniform_weights


@pytest.fixture(autouse=True)
def few_inducing_points(monkeypatch):
    monkeypatch.setattr(miplgp, "FIRST_POINTS", 32)
    monkeypatch.setattr(miplgp, "FINAL_POINTS", 48)


def planted(count, seed):
    """Bags whose first two instances tell the class; two of four classes are candidates."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 4
    bags = rng.normal(size=(count, 5, 6)).astype(np.float32)
    bags[np.arange(count), :2, labels] += 7
    candidates = (
        np.eye(4, dtype=bool)[labels] | np.eye(4, dtype=bool)[(labels + rng.integers(1, 4, count)) % 4]
    )
    return list(bags), candidates, labels


@pytest.mark.parametrize("name", SHALLOW_HEADS)
def test_each_learner_finds_the_true_class_whatever_the_units(name):
    (bags, candidates, _), (unseen, _, labels) = planted(100, 0), planted(40, 1)
    units = np.float32([1, 1e3, 1e-3, 1, 50, 0])
    model = BagClassifier(name).fit([bag * units + 3 for bag in bags], candidates)
    assert model.score([bag * units + 3 for bag in unseen], labels) >= 0.9


@pytest.mark.parametrize("name", ["miplgp", "mean-lws", "maxmin-pl-aggd"])
def test_a_stored_model_answers_for_one_bag_as_the_original_does_for_many(name):
    bags, candidates, _ = planted(24, 0)
    model = train_shallow(name, bags, candidates, epochs=5)
    description, arrays = model.state()
    restored = ShallowModel.from_state(json.loads(json.dumps(description)), load(save(arrays)))
    probabilities, attention = model.predict(bags)
    np.testing.assert_allclose(restored.predict(bags[3:4])[0][0], probabilities[3], atol=1e-5)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_allclose(np.sum(attention, axis=1), 1)


@pytest.mark.parametrize("name", ["miplgp", "mean-lws", "maxmin-pl-aggd"])
def test_identical_bags_that_allow_every_class_give_even_odds(name):
    bags = [np.ones((2, 3), np.float32)] * 3
    probabilities, _ = train_shallow(name, bags, np.ones((3, 2), bool), epochs=5).predict(bags)
    np.testing.assert_allclose(probabilities, 0.5, atol=0.06)


def test_pixels_share_one_scale():
    bags, candidates, _ = planted(8, 0)
    assert np.ptp(train_shallow("mean-rc", bags, candidates, 1, images=True).scale) == 0
    assert np.ptp(train_shallow("mean-rc", bags, candidates, 1).scale) > 0.1


def test_embeddings():
    bag = np.array([[1.0, 5], [3, 2], [2, 2.5]])
    np.testing.assert_allclose(mean_embedding(bag)[0], [2, 9.5 / 3])
    assert [part.tolist() for part in maxmin_embedding(bag)] == [[3, 5, 1, 2], [0.5, 0.5, 0]]


def test_the_slopes_are_those_of_the_papers_losses():
    scores = torch.tensor([[0.3, -1.2, 2.0]], dtype=torch.float64, requires_grad=True)
    weights, candidates = (
        torch.tensor([[0.25, 0.25, 0.5]], dtype=torch.float64),
        np.array([[True, True, False]]),
    )
    losses = {
        linear.cross_entropy_slope: -(weights * scores.log_softmax(dim=1)).sum(),
        linear.leveraged_slope: (weights * (torch.tensor([-1, -1, 1]) * scores).sigmoid()).sum(),
    }
    for slope, loss in losses.items():
        found = slope(scores.detach().numpy(), weights.numpy(), candidates)
        np.testing.assert_allclose(found, torch.autograd.grad(loss, scores)[0])


def test_lws_weights_sum_to_one_on_each_side_of_the_set():
    weights = linear.two_sided_weights(np.log([[1, 3, 2, 8]]), np.array([[True, True, False, False]]))
    np.testing.assert_allclose(weights, [[0.25, 0.75, 0.2, 0.8]])


def test_rc_reweights_after_the_step_and_proden_before():
    seen = {}
    for name in ("proden", "rc"):
        recipe = linear.RECIPES[name]
        spy = {"next_weights": lambda scores, allowed, name=name: seen.setdefault(name, scores)}
        model = linear.fit_linear(
            np.ones((1, 1)),
            np.array([[True, False]]),
            linear.Recipe(**vars(recipe) | spy),
            1,
            np.random.default_rng(0),
        )
    assert not seen["proden"].any()
    np.testing.assert_allclose(seen["rc"], [[1e-3, -1e-3]])
    np.testing.assert_allclose(model.scores(np.ones((1, 1))), seen["rc"])


def test_projection_onto_the_allowed_simplex():
    projected = project_rows(np.array([[0.9, 0.5, -1, 7]]), np.array([[True, True, True, False]]))
    np.testing.assert_allclose(projected, [[0.7, 0.3, 0, 0]])


def test_edges_rebuild_a_point_from_its_neighbours():
    rows = np.array([[0.2, 0.3], [0, 0], [1, 0], [0, 1]])
    grams = plaggd.local_grams(rows, np.tile([1, 2, 3], (4, 1)))
    np.testing.assert_allclose(
        plaggd.edge_weights(grams, np.full((4, 3), 1 / 3))[0], [0.5, 0.2, 0.3], atol=1e-3
    )


def test_label_weights_agree_with_a_general_solver():
    rng = np.random.default_rng(0)
    neighbours = (np.arange(5)[:, None] + [1, 2]) % 5
    edges, fitted = rng.dirichlet([1, 1], 5), rng.dirichlet([1, 1, 1], 5)
    candidates = np.array([[1, 1, 0], [1, 1, 1], [0, 1, 1], [1, 0, 0], [1, 0, 1]], dtype=bool)

    def objective(flat):
        weights = flat.reshape(5, 3)
        rebuilt = (edges[..., None] * weights[neighbours]).sum(axis=1)
        return np.square(weights - rebuilt).sum() + np.square(weights - fitted).sum()

    start = uniform_weights(candidates)
    expected = minimize(
        objective,
        start.ravel(),
        bounds=[(0, int(allowed)) for allowed in candidates.ravel()],
        constraints={"type": "eq", "fun": lambda flat: flat.reshape(5, 3).sum(axis=1) - 1},
        tol=1e-12,
    )
    found = plaggd.label_weights(edges, neighbours, candidates, start, fitted)
    np.testing.assert_allclose(found.ravel(), expected.x, atol=1e-3)


def test_kernel_ridge_solves_the_system_with_an_intercept():
    vectors, targets = np.array([[0.0], [1], [3]]), np.array([[1, 0], [0.4, 0.6], [0, 1]])
    kernel = rbf_kernel(vectors, gamma=1 / (2 * 2**2))  # the distances 1, 2 and 3 average 2
    system = np.block([[kernel + 0.05 * np.eye(3), np.ones((3, 1))], [np.ones((1, 3)), np.zeros((1, 1))]])
    solution = np.linalg.solve(system, np.vstack([targets, [0, 0]]))
    np.testing.assert_allclose(
        plaggd.KernelRidge(vectors).smooth(targets), kernel @ solution[:3] + solution[3]
    )


def test_plaggd_refuses_more_bags_than_its_kernel_can_hold():
    with pytest.raises(HistomarkError, match="15,000"):
        plaggd.fit_plaggd(np.zeros((15_001, 1)), np.ones((15_001, 2), bool))


def test_dirichlet_targets():
    targets, noise = miplgp.dirichlet_targets(np.array([0, 1 / 3]))
    np.testing.assert_allclose(noise, [9.21044, 1.38607], atol=1e-5)
    np.testing.assert_allclose(targets, [-13.81556, -1.79135], atol=1e-5)


def test_with_every_instance_an_inducing_point_the_process_is_the_exact_one():
    rng = np.random.default_rng(0)
    instances, unseen = rng.normal(size=(2, 30, 4)).astype(np.float32)
    allowed = np.column_stack([instances[:, 0] > 0, instances[:, 0] < 0.5, np.ones(30, bool)])
    process, _ = miplgp.condition(instances, uniform_weights(allowed), instances, 30, rng)
    targets, noise = (part[:, 0] for part in miplgp.dirichlet_targets(uniform_weights(allowed)))
    kernel = float(process.amplitude[0]) * Matern(float(process.length[0]), nu=2.5)
    exact = GaussianProcessRegressor(kernel, alpha=noise, optimizer=None).fit(
        instances, targets - process.prior_mean[0]
    )
    expected_mean, expected_deviation = exact.predict(unseen, return_std=True)
    mean, variance = process.posterior(unseen)
    np.testing.assert_allclose(mean[:, 0] - process.prior_mean[0], expected_mean, atol=0.02)
    np.testing.assert_allclose(variance[:, 0], expected_deviation**2, rtol=0.02)


def test_the_process_trains_on_a_sample_of_large_bags(monkeypatch):
    monkeypatch.setattr(learners, "MAX_INSTANCES", 20)
    instances, candidates = learners._instances(
        [np.zeros((500, 1)), np.ones((3, 1))], np.eye(2, dtype=bool), np.random.default_rng(0)
    )
    assert instances.ravel().tolist() == candidates[:, 1].tolist() == [0] * 10 + [1] * 3
