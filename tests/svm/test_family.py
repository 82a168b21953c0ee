"""NuSVC, SVR, NuSVR, OneClassSVM, the hard margin and the budget."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.optimize import linprog
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import pairwise_kernels

import widemargin
from benchmarks.evaluator import judge
from tests.reference import solve_dual, solve_qp
from widemargin import (
    SVC,
    SVR,
    BudgetError,
    BudgetSVC,
    NotSeparableError,
    NuSVC,
    NuSVR,
    OneClassSVM,
)

NAMES = ["NuSVC", "SVR", "NuSVR", "OneClassSVM"]


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@st.composite
def problems(draw):
    """Small data, with columns of very different sizes if `spread` is large."""
    random, n = np.random.default_rng(draw(st.integers(0, 9999))), draw(st.integers(6, 60))
    X = random.normal(size=(n, 3))
    y = X[:, 0] - X[:, 1] ** 2 + random.normal(size=n)
    X *= 10 ** random.uniform(-1, 1, 3) ** draw(st.sampled_from([1, 3]))
    X *= draw(st.sampled_from([1e-3, 1.0, 30.0]))
    kernel = draw(st.sampled_from(["linear", "poly", "rbf"]))
    settings = {"kernel": kernel, "gamma": 1 / X.var() / 3, "degree": 2, "coef0": 1}
    K = pairwise_kernels(
        X, metric=kernel, filter_params=True, gamma=settings["gamma"], degree=2, coef0=1
    )
    return X, y, random.uniform(0.2, 2, n), K, settings | {"tol": 1e-5}


def assert_dual_optimum(model, X, y, weights, optimum):
    assert judge(model, X, y, weights).dual == pytest.approx(-optimum, rel=1e-5, abs=1e-6)


@given(problems(), st.sampled_from([0.1, 100]))
def test_svc_against_a_qp_solver(problem, C):
    X, y, weights, K, settings = problem
    signs = np.where(y > np.median(y), 1.0, -1.0)
    bounds = np.minimum(C * weights * signs, 0), np.maximum(C * weights * signs, 0)
    optimum = solve_dual(K, signs, *bounds, np.ones(len(y)), 0)
    assert_dual_optimum(SVC(C=C, **settings).fit(X, signs, weights), X, signs, weights, optimum)


@given(problems(), st.sampled_from([0.1, 100]), st.sampled_from([0.0, 0.5]), st.booleans())
def test_regression_against_a_qp_solver(problem, C, size, nu):
    X, y, weights, K, settings = problem
    sides, box = np.repeat([1.0, -1.0], len(y)), np.tile(C * weights, 2)
    bounds, K = (np.minimum(box * sides, 0), np.maximum(box * sides, 0)), np.tile(K, (2, 2))
    if nu:
        model, mass = NuSVR(C=C, nu=size + 0.1, **settings), C * (size + 0.1) * weights.sum() / 2
        optimum = solve_dual(K, np.tile(y, 2), *bounds, [sides > 0, sides < 0], [mass, -mass])
    else:
        model = SVR(C=C, epsilon=size, **settings)
        optimum = solve_dual(K, np.tile(y, 2) - size * sides, *bounds, sides != 0, 0)
    assert_dual_optimum(model.fit(X, y, weights), X, y, weights, optimum)


@given(problems(), st.sampled_from([0.05, 0.6]))
def test_one_class_against_a_qp_solver(problem, nu):
    X, y, weights, K, settings = problem
    optimum = solve_dual(K, 0 * y, 0 * y, weights, np.ones(len(y)), nu * weights.sum())
    model = OneClassSVM(nu=nu, **settings).fit(X, sample_weight=weights)
    assert judge(model, X, y, weights).dual == pytest.approx(-optimum, rel=1e-5, abs=1e-5)


@given(problems(), st.sampled_from([0.6, 0.95]))
def test_nu_svc_against_a_qp_solver(problem, share):
    X, y, weights, K, settings = problem
    signs = np.where(y > np.median(y), 1.0, -1.0)
    mass = share * min(weights[signs > 0].sum(), weights[signs < 0].sum())
    bounds = np.minimum(weights * signs, 0), np.maximum(weights * signs, 0)
    optimum = solve_dual(K / K.max(), 0 * y, *bounds, [signs > 0, signs < 0], [mass, -mass])
    assume(optimum > 1e-5)  # otherwise the margin vanishes
    model = NuSVC(nu=2 * mass / weights.sum(), **settings).fit(X, signs, weights)
    b, support = model.dual_coef_[0] * 2 * mass / abs(model.dual_coef_).sum(), model.support_
    assert b @ K[np.ix_(support, support)] @ b / 2 / K.max() == pytest.approx(optimum, rel=1e-4)
    assert judge(model, X, signs, weights).violation < 2e-5


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_matrix])
def test_agrees_with_scikit_learn(digits, name, kernel, container):
    X, y = container(digits[0][:700]), digits[1][:700] % 3
    ours, theirs = (
        getattr(library, name)(kernel=kernel, tol=1e-6).fit(X, y) for library in (widemargin, svm)
    )
    if name == "NuSVC":
        ours.decision_function_shape = theirs.decision_function_shape = "ovo"
    np.testing.assert_allclose(scores(ours, X), scores(theirs, X), atol=2e-3)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=2e-3)
    assert np.shape(ours.n_iter_) == np.shape(theirs.n_iter_)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_large_fits_are_certified_and_saved(rings, tmp_path, name, kernel):
    X = rings[0] + [0, 0, 0, 0, 2]
    y = rings[1] + X[:, 3] if "SVR" in name else (rings[1] + X[:, 3] > 0.5) * 1
    model = getattr(widemargin, name)(kernel=kernel, warm_start=True).fit(X, y)
    verdict = judge(model, X, y)
    assert model.kkt_violation_ == pytest.approx(verdict.violation, abs=1e-7)
    assert verdict.gap - 1e-6 <= model.duality_gap_ < 1e-4 * abs(verdict.primal)
    assert judge(model.fit(X[:-99], y[:-99]), X[:-99], y[:-99]).violation <= 1e-3
    widemargin.save(model, tmp_path / "model")
    np.testing.assert_array_equal(scores(widemargin.load(tmp_path / "model"), X), scores(model, X))
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model.set_params(max_iter=3, warm_start=False).fit(X, y)


def test_a_nu_too_small_for_any_margin_says_so(iris):
    with pytest.warns(ConvergenceWarning, match="margin vanishes"):
        NuSVC(nu=0.01, kernel="linear").fit(*iris)


def test_the_hard_margin_is_the_primal_optimum(cancer):
    X, signs = cancer[0][:200], 2.0 * cancer[1][:200] - 1
    rows = -signs[:, None] * np.c_[X, np.ones(200)], -np.ones(200)
    optimum, w = solve_qp(
        sp.diags(np.r_[np.ones(30), 0]), np.zeros(31), (np.zeros((0, 31)), []), rows
    )
    model = SVC(C=np.inf, kernel="linear", tol=1e-6).fit(X, signs)
    np.testing.assert_allclose(np.r_[model.coef_[0], model.intercept_], w, atol=1e-4)
    assert model.margin_ == pytest.approx((2 * optimum) ** -0.5, rel=1e-6)
    assert model.duality_gap_ < 1e-5 * optimum


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_the_hard_margin_makes_no_margin_error(digits, kernel):
    model = SVC(C=np.inf, kernel=kernel).fit(*digits)
    assert model.score(*digits) == 1
    assert judge(model, *digits).violation <= 1e-3


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_inseparable_rows_come_with_their_proof(rings, kernel):
    X, y = rings[0][::7], rings[1][::7]
    X, y = np.r_[X, X[:1]], np.r_[y, 1]
    with pytest.raises(NotSeparableError, match="not separable") as caught:
        SVC(C=np.inf, kernel=kernel, gamma=2).fit(X, y)
    error = pickle.loads(pickle.dumps(caught.value))
    np.testing.assert_array_equal(error.weights > 0, y[error.rows] == 0)
    np.testing.assert_allclose([error.weights.sum(), abs(error.weights).sum()], [0, 2], atol=1e-9)
    K = pairwise_kernels(X[error.rows], metric=kernel, filter_params=True, gamma=2)
    assert abs(error.weights @ K @ error.weights) < 1e-12


@pytest.fixture
def overlapping(iris):
    return iris[0][50:], 2.0 * iris[1][50:] - 3


@pytest.mark.parametrize("budget", [5.7, 10, 60])
def test_the_budget_form_is_the_primal_optimum(overlapping, budget):
    X, signs = overlapping
    margins = np.c_[-signs[:, None] * np.c_[X, np.ones(100)], -np.eye(100)]
    slacks = np.c_[np.zeros((101, 5)), np.r_[-np.eye(100), np.ones((1, 100))]]
    rows = np.r_[margins, slacks], np.r_[-np.ones(100), np.zeros(100), budget]
    P = sp.diags(np.r_[np.ones(4), np.zeros(101)])
    optimum, _ = solve_qp(P, np.zeros(105), (np.zeros((0, 105)), []), rows)
    model = BudgetSVC(budget=budget, kernel="linear").fit(X, signs)
    assert np.maximum(0, 1 - signs * model.decision_function(X)).sum() <= budget + 1e-9
    assert optimum - 1e-6 <= model.margin_**-2 / 2 <= optimum + model.duality_gap_ + 1e-6
    assert model.duality_gap_ < 2e-3 * optimum
    same = SVC(C=model.C_, kernel="linear", tol=1e-6).fit(X, signs)
    np.testing.assert_allclose(same.coef_, model.coef_, atol=1e-3)


def test_a_budget_too_small_names_the_smallest(overlapping):
    X, signs = overlapping
    margins = np.c_[-signs[:, None] * np.c_[X, np.ones(100)], -np.eye(100)]
    bounds = [(None, None)] * 5 + [(0, None)] * 100
    least = linprog(np.r_[np.zeros(5), np.ones(100)], margins, -np.ones(100), bounds=bounds).fun
    with pytest.raises(BudgetError, match="smallest feasible budget") as caught:
        BudgetSVC(budget=1, kernel="linear").fit(X, signs)
    assert least <= caught.value.smallest <= least * 1.001
    assert BudgetSVC(budget=caught.value.smallest, kernel="linear").fit(X, signs).C_ > 0


def test_the_ends_of_the_budget(iris):
    hard, none = SVC(C=np.inf).fit(*iris), BudgetSVC(budget=0).fit(*iris)
    np.testing.assert_allclose(none.margin_, hard.margin_, rtol=2e-3)
    endless = BudgetSVC(budget=1000).fit(iris[0][:80], iris[1][:80])
    assert (endless.C_, endless.margin_, set(endless.predict(iris[0]))) == (0, np.inf, {0})


@pytest.mark.parametrize("kind", [SVR, NuSVR])
def test_conjugate_steps_save_work_when_most_variables_are_free(kind, monkeypatch):
    random = np.random.default_rng(0)
    X = random.normal(size=(4000, 16))
    y = np.sin(2 * X[:, 0]) + X[:, 1] + random.normal(size=len(X)) / 2
    model = kind(C=100).fit(X, y)
    assert model.kkt_violation_ <= model.tol
    assert judge(model, X, y).violation <= model.kkt_violation_ + 1e-9
    assert model.dual_coef_.sum() == pytest.approx(0, abs=1e-8)
    monkeypatch.setattr("widemargin.solvers.conjugate.ConjugateSteps.step", lambda self: None)
    assert model.n_kernel_values_ < 0.9 * kind(C=100).fit(X, y).n_kernel_values_
