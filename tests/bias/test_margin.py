import doctest
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from sklearn.datasets import load_wine

from widemargin import NotSeparableError, extras
from widemargin.bias import margin, max_margin, tracing

ORDERS = {"l1": (1, np.inf), "l2": (2, 2), "linf": (np.inf, 1), 3: (3, 1.5), 1.25: (1.25, 5)}
MATRIX_ORDERS = {"spectral": (2, "nuc"), "nuclear": ("nuc", 2)}


def size(weights, norm, dual=False):
    if norm in MATRIX_ORDERS:
        return np.linalg.norm(np.atleast_2d(weights), MATRIX_ORDERS[norm][dual])
    return np.linalg.norm(np.ravel(weights), ORDERS[norm][dual])


def worst_score(X, y, weights, intercept=0):
    labels = np.unique(y, return_inverse=True)[1]
    scores = X @ weights.T + intercept
    if scores.ndim == 1:
        return (scores * (2 * labels - 1)).min()
    return min(
        row[own] - np.delete(row, own).max() for row, own in zip(scores, labels, strict=True)
    )


def check_certificate(X, y, best, norm, intercept, tolerance=1e-6):
    """Both bounds, from the definitions alone. If they meet, the answer is optimal."""
    assert worst_score(X, y, best.weights, best.intercept) == pytest.approx(1, abs=1e-6)
    assert best.margin == pytest.approx(1 / size(best.weights, norm))
    labels, c = np.unique(y, return_inverse=True)[1], best.dual_coef
    if c.ndim == 1:
        q = c * (2 * labels - 1)
    else:
        assert c.sum(axis=1) == pytest.approx(0, abs=1e-12)
        q = -c[labels[:, None] != np.arange(c.shape[1])]
    assert q.min() >= 0
    assert q.sum() == pytest.approx(1)
    if intercept:
        assert c.sum(axis=0) == pytest.approx(0, abs=1e-11)
    else:
        assert not np.any(best.intercept)
    assert best.upper_bound == pytest.approx(size(c.T @ X, norm, dual=True))
    assert best.margin <= best.upper_bound <= best.margin * (1 + tolerance)


@settings(max_examples=100)
@example(600, 2, "l1", False, 1e-9)  # hulls that touch, but for rounding
@given(
    st.integers(0, 10**6),
    st.integers(2, 4),
    st.sampled_from([*ORDERS, *MATRIX_ORDERS]),
    st.booleans(),
    st.sampled_from([1e-9, 1, 1e9]),
)
def test_every_answer_comes_with_its_proof(constraint_rows, seed, classes, norm, intercept, unit):
    """Small whole numbers make ties, repeats and zero rows; about half are not separable."""
    random = np.random.default_rng(seed)
    y = np.arange(random.integers(classes, 9)) % classes
    X = random.integers(-2, 3, (len(y), random.integers(1, 6))).astype(float)
    Z = constraint_rows(np.column_stack([X, np.ones(len(y)) * intercept]), y)[0]
    separable = linprog(0 * Z[0], -Z, -np.ones(len(Z)), bounds=(None, None)).success
    if separable:
        best = max_margin(X * unit, y, norm, intercept)
        check_certificate(X * unit, y, best, norm, intercept)
        if not (best.unique or intercept):
            other = worst_score(X * unit, y, best.alternative) / size(best.alternative, norm)
            assert other == pytest.approx(best.margin, rel=1e-5)
    else:
        with pytest.raises(NotSeparableError, match="not separable") as caught:
            max_margin(X * unit, y, norm, intercept)
        weights, rows = caught.value.weights, caught.value.rows
        assert np.abs(weights).sum() > 0.1
        assert weights.T @ X[rows] == pytest.approx(0, abs=1e-5)


@settings(max_examples=30)
@example(102, "l1")  # an edge that is almost level under the tilt
@given(st.integers(0, 10**6), st.sampled_from(["l1", "linf"]))
def test_unique_agrees_with_the_extent_of_the_optimal_face(seed, norm):
    random = np.random.default_rng(seed)
    Z = np.column_stack([random.integers(1, 3, 4), random.integers(-2, 3, (4, 2))])
    y = np.array([1, 1, -1, -1])
    best = max_margin(Z * y[:, None], y, norm)
    corners = np.array(np.meshgrid(*[[-1, 1]] * 3)).reshape(3, -1).T
    ball = corners if norm == "l1" else np.vstack([np.eye(3), -np.eye(3)])
    face = np.vstack([-Z, ball]), np.append(np.full(4, -best.margin), np.ones(len(ball)))
    extents = [
        sum(-linprog(sign * axis, *face, bounds=(None, None)).fun for sign in (1, -1))
        for axis in np.eye(3)
    ]
    assert best.unique == (max(extents) < 1e-6)


def test_matrix_norms_in_closed_form():
    """With one unit vector for each class, the best weights are the centred identity."""
    for norm, length in [("l2", 3**0.5), ("spectral", 1), ("nuclear", 3)]:
        best = max_margin(np.eye(4), range(4), norm)
        assert best.margin == pytest.approx(1 / length)
        centred = best.weights - best.weights.mean(axis=0)
        assert centred == pytest.approx(np.eye(4) - 0.25, abs=1e-5)
        assert best.unique


def test_a_spectral_optimum_with_room_to_spare_is_not_unique():
    assert not max_margin(np.diag([1, 1, 100]), range(3), "spectral").unique


@pytest.mark.parametrize("norm", [*ORDERS, *MATRIX_ORDERS])
def test_more_constraints_than_the_solvers_are_first_given(norm):
    random = np.random.default_rng(1)
    X = random.normal(size=(700, 5))
    y = (X @ random.normal(size=(5, 4))).argmax(axis=1)
    best = max_margin(X, y, norm)
    check_certificate(X, y, best, norm, False, 1e-5)
    scores = np.sort(X[best.support] @ best.weights.T)
    assert scores[:, -1] - scores[:, -2] == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("norm", ["l2", "l1", 3])
@pytest.mark.parametrize("intercept", [False, True])
def test_unscaled_features_with_a_very_narrow_margin(raw_cancer, norm, intercept):
    check_certificate(*raw_cancer, max_margin(*raw_cancer, norm, intercept), norm, intercept, 1e-5)


def test_a_free_intercept_ignores_the_origin():
    X, y = load_wine(return_X_y=True)
    near, far = (max_margin(X + shift, y, intercept=True) for shift in (0, 1e7))
    assert far.margin == pytest.approx(near.margin, rel=1e-6)
    assert worst_score(X + 1e7, y, far.weights, far.intercept) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(("classes", "intercept"), [(2, False), (2, True), (3, False)])
def test_wide_sparse_rows(classes, intercept):
    X, y = sp.random_array((30, 50_000), density=0.001, rng=0), np.arange(30) % classes
    check_certificate(X.toarray(), y, max_margin(X, y, intercept=intercept), "l2", intercept)
    with pytest.raises(ValueError, match="too many for the l1 margin"):
        max_margin(X, y, "l1")


def test_too_many_rows_and_weights_together_are_refused():
    with pytest.raises(ValueError, match="limit is 3,000 rows or 10,000 weights"):
        max_margin(sp.eye_array(4000), np.arange(4000) % 3)


def test_without_clarabel(monkeypatch, wide):
    for module in (extras, margin):
        monkeypatch.setattr(module, "find_spec", lambda name: None)
    assert all(max_margin(*wide(3), norm).certified for norm in ("l1", "l2", "linf"))
    with pytest.raises(ImportError, match=r"pip install.*bias"):
        max_margin(*wide(3), "spectral")


def test_results_outlive_their_input_and_a_pickle(wide):
    X, y = wide(2)
    best = max_margin(X, y, "l1")
    X[:] = 0
    assert pickle.loads(pickle.dumps(best)).unique


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"norm": 0.5}, "norm must be"),
        ({"norm": "frobenius"}, "norm must be"),
        ({"norm": float("nan")}, "norm must be"),
        ({"intercept": "no"}, "True or False"),
        ({"X": [[1], [np.nan]]}, "NaN"),
        ({"X": [[1e200], [-1]]}, "Scale the features"),
        ({"y": [1, 1]}, "greater than one"),
        ({"y": [1, 0, 1]}, "inconsistent"),
        ({"y": [0.5, 1.7]}, "label type"),
        ({"y": None}, "y is needed"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        max_margin(**{"X": [[1], [-1]], "y": [1, 0]} | change)


@pytest.mark.parametrize("module", [margin, tracing])
def test_docstring_examples(module):
    failed, tried = doctest.testmod(module)
    assert tried
    assert not failed
