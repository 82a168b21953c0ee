"""Least squares and matrix factorisation."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import LinearConstraint, minimize

from widemargin.bias import (
    Adam,
    GradientDescent,
    GradientFlow,
    MirrorDescent,
    factorize,
    least_squares,
)

RANDOM = np.random.default_rng(0)
X, y = RANDOM.normal(size=(5, 20)), RANDOM.normal(size=5)
COUNTEREXAMPLE = np.full((4, 4), np.nan)
COUNTEREXAMPLE[[0, 0, 1], [2, 3, 2]] = 1, 3, 3


def test_gradient_descent_follows_its_closed_form():
    path = least_squares(X, y, GradientDescent(0.05), 1000)
    U, s, Vt = np.linalg.svd(X, full_matrices=False)
    expected = (1 - (1 - 0.05 * s**2 / 5) ** path.steps[:, None]) / s * (y @ U) @ Vt
    np.testing.assert_allclose(path.weights, expected, atol=1e-12)
    assert path.min_norm == pytest.approx(X.T @ np.linalg.solve(X @ X.T, y))
    assert path.loss[0] == pytest.approx(np.mean((X @ expected[0] - y) ** 2) / 2)


def test_which_optimisers_find_the_shortest_fit():
    batches = least_squares(X, y, GradientDescent(momentum=0.5, batch_size=2), 10**4)
    assert batches.distance[-1] < 1e-10
    adam = least_squares(X, y, Adam(decay=0.5), 10**4)
    assert adam.loss[-1] < 1e-8
    assert adam.length[-1] > 1.05 * batches.length[-1]
    kept = np.ones(20) - np.linalg.pinv(X) @ X.sum(axis=1)
    moved = least_squares(X, y, GradientDescent(), 10**4, start=np.ones(20))
    assert moved.weights[-1] - moved.min_norm == pytest.approx(kept)
    with pytest.raises(ValueError, match="classification losses"):
        least_squares(X, y, GradientFlow(), 10)


def test_sparse_least_squares():
    rows = sp.random_array((30, 50_000), density=0.001, rng=0)
    assert least_squares(rows, np.arange(30), GradientDescent(), 1500).distance[-1] < 1e-6


@pytest.mark.parametrize("symmetric", [False, True])
def test_a_small_start_recovers_a_matrix_of_rank_one(symmetric):
    random = np.random.default_rng(0)
    u = random.uniform(1, 2, 9) * random.choice([-1, 1], 9)
    whole = np.outer(u, u if symmetric else u[:7] ** 2)
    observed = np.where(random.random(whole.shape) < 0.75, whole, np.nan)
    small, large = (factorize(observed, scale, symmetric=symmetric) for scale in (1e-5, 3))
    assert max(small.residual[-1], large.residual[-1]) < 1e-3
    assert small.matrices[-1] == pytest.approx(whole, abs=0.01)
    assert small.least == pytest.approx(whole, abs=1e-4)
    assert small.lower_bound == pytest.approx(np.linalg.norm(whole, "nuc"))
    assert large.nuclear_norm[-1] > 1.02 * small.least_norm


def test_the_counterexample_heads_for_rank_one():
    """The only completion of rank one has the trace 2 x (1 + 9)."""
    runs = [factorize(COUNTEREXAMPLE, scale, symmetric=True) for scale in (0.1, 1e-6, 1e-12)]
    assert (runs[0].least_norm, runs[0].lower_bound) == pytest.approx((12, 12))
    norms = [run.nuclear_norm[-1] for run in runs]
    assert norms == pytest.approx([12.14, 17.45, 19.99], abs=0.005)
    assert runs[-1].singular_values[-1, 1] < 0.01
    assert factorize(COUNTEREXAMPLE, 1e-12, symmetric=True, seed=0).nuclear_norm[-1] > 19.9


def test_the_flow_is_gradient_descent_with_small_steps():
    known = ~np.isnan(COUNTEREXAMPLE)
    U, V = 0.1 * np.eye(4, 8), 0.1 * np.eye(4, 8, 4)
    for _ in range(10_000):
        errors = known * (U @ V.T - np.nan_to_num(COUNTEREXAMPLE))
        U, V = U - 0.001 * errors @ V, V - 0.001 * errors.T @ U
    assert factorize(COUNTEREXAMPLE, 0.1).matrices[-1] == pytest.approx(U @ V.T, abs=0.01)


@pytest.mark.parametrize(
    ("observed", "settings", "message"),
    [
        ([[np.nan]], {}, "not all zero"),
        ([[np.inf]], {}, "finite"),
        (np.ones((50, 50)), {}, "too large"),
        ([[1, 2], [3, 4]], {"symmetric": True}, "square and symmetric"),
        ([[1, 2], [2, 1]], {"symmetric": True}, "No matrix UU'"),
        ([[-1, np.nan], [np.nan, np.nan]], {"symmetric": True}, "No matrix UU'"),
        ([[1.0]], {"scale": 0}, "scale must be"),
    ],
)
def test_bad_matrices(observed, settings, message):
    with pytest.raises(ValueError, match=message):
        factorize(observed, **settings)


def test_mirror_descent_finds_the_fit_of_least_norm_in_its_own_norm():
    path = least_squares(X, y, MirrorDescent(3), 10**4)
    fits = LinearConstraint(X, y, y)
    least = minimize(lambda w: (abs(w) ** 3).sum(), path.min_norm, constraints=fits, tol=1e-14).x
    assert path.weights[-1] == pytest.approx(least, abs=1e-5)
    assert path.unseen[-1] == pytest.approx(path.distance[-1])
    assert "least l3 norm" in path.describe()
