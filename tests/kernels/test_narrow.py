import math

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from benchmarks.definitions import kernel_matrix
from benchmarks.evaluator import judge
from widemargin import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from widemargin.kernels import choice, neighbourhoods
from widemargin.kernels.choice import make_gram
from widemargin.kernels.function import KernelFunction
from widemargin.kernels.narrow import NarrowGram
from widemargin.runtime import costs
from widemargin.runtime.threads import ThreadPool
from widemargin.solvers import cells


def islands(n, categories, seed=0):
    """Three numbers and a category, with a noisy quantity that depends on both."""
    random = np.random.default_rng(seed)
    numbers, category = random.random((n, 3)), random.integers(categories, size=n)
    y = np.sin(9 * numbers[:, 0] + category) + numbers[:, 1] + 0.3 * random.normal(size=n)
    return np.c_[numbers, np.eye(categories)[category]], y


@pytest.fixture
def at_any_size(monkeypatch):
    monkeypatch.setattr(costs, "WORTH_SORTING", 0)
    monkeypatch.setattr(costs, "WORTH_SKIPPING", math.inf)
    monkeypatch.setattr(costs, "SMALL_PRODUCT", 0)
    monkeypatch.setattr(choice, "_MANY_VECTORS", 1)
    monkeypatch.setattr(cells, "_CELL_SIZE", 500)


@settings(max_examples=25)
@given(
    kind=st.sampled_from(["rbf", "laplacian"]),
    gamma=st.sampled_from([3.0, 7.0, 19.0, 300.0]),
    categories=st.sampled_from([1, 5, 50]),
    by_feature=st.booleans(),
    sparse=st.booleans(),
    offset=st.sampled_from([0.0, 1e6]),
    precision=st.sampled_from([np.float32, np.float64]),
    seed=st.integers(0, 999),
)
def test_a_product_misses_no_more_than_it_admits(
    at_any_size, kind, gamma, categories, by_feature, sparse, offset, precision, seed
):
    random, (X, _) = np.random.default_rng(seed), islands(1500, categories, seed)
    X[:, 0] += offset
    gamma = gamma * random.uniform(0.3, 3, X.shape[1]) if by_feature else gamma
    gram = NarrowGram(KernelFunction(kind, gamma), sp.csr_array(X) if sparse else X)
    rows, columns = random.integers(1500, size=400), random.integers(1500, size=seed + 1)
    weights, pool = random.random(len(columns)), ThreadPool()
    sums = gram.product(rows, columns, weights, precision, pool)

    expected = kernel_matrix(kind, X[rows[:60]], X[columns], gamma) @ weights
    rounding = 16 * np.finfo(precision).eps * gram.magnitudes.max() * expected
    assert (
        abs(sums[:60] - expected) <= rounding + gram.negligible(precision) * weights.sum()
    ).all()
    assert (gram.product(rows[::7], columns, weights, precision, pool) == sums[::7]).all()


@pytest.mark.parametrize("kind", ["rbf", "laplacian"])
def test_cells_hold_each_row_once(kind):
    X, _ = islands(3000, 50)
    gram, rows = NarrowGram(KernelFunction(kind, 30.0), X), np.arange(0, 3000, 2)
    gram._design.matrix(rows).check_format(full_check=True)  # compiled code trusts it
    parts = gram.cells(rows, 400, ThreadPool())
    assert max(map(len, parts)) <= 400
    assert (np.sort(np.concatenate(parts)) == np.arange(len(rows))).all()


def test_skipping_changes_no_sum(monkeypatch):
    X, weights = islands(4000, 8)
    rows, function = np.arange(len(X)), KernelFunction("rbf", 60.0)
    skipping = NarrowGram(function, X)
    monkeypatch.setattr(neighbourhoods, "_MARGIN", 1e9)
    for precision in (np.float32, np.float64):
        sums, skipped = [], []
        for gram in (skipping, NarrowGram(function, X)):
            before = gram.values_skipped()
            sums.append(gram.product(rows, rows, weights, precision, ThreadPool()))
            skipped.append((gram.values_skipped() - before) / len(X) ** 2)
        assert (sums[0] == sums[1]).all()
        assert skipped[0] > 0.7
        assert skipped[1] == 0


def test_only_a_narrow_kernel_on_many_rows_skips():
    X, _ = islands(20_000, 8)

    def skips(kind, gamma, n):
        return make_gram(KernelFunction(kind, gamma), X[:n], 0).negligible(np.float32) > 0

    assert skips("rbf", 30.0, 20_000)
    assert not skips("rbf", 30.0, 3000)
    assert not skips("rbf", 1.0, 20_000)
    assert not skips("matern12", 30.0, 20_000)


@pytest.mark.parametrize(
    "model",
    [
        SVC(C=30, gamma=8),  # values between categories are just under the cut for float32
        SVC(C=30, gamma=30, tol=1e-8),
        NuSVC(nu=0.4, gamma=30),
        SVR(gamma=8),
        NuSVR(gamma=30),
        OneClassSVM(nu=0.3, gamma=8, tol=1e-5),
    ],
    ids=repr,
)
def test_fits_from_cells_meet_the_conditions_on_the_whole_matrix(at_any_size, model):
    X, y = islands(3000, 8)
    X[:100], y[:50] = X[100:200], y[100:150]  # equal rows, with and without equal targets
    y = (y > 0.5) * 1 if isinstance(model, SVC | NuSVC) else y
    verdict = judge(model.set_params(n_jobs=1).fit(X, y), X, y)
    assert verdict.violation <= model.kkt_violation_ * 1.001 + 1e-11 <= model.tol * 1.001
    assert verdict.gap <= model.duality_gap_ * 1.001 + 1e-7
    threaded = clone(model).set_params(n_jobs=3).fit(X, y)
    assert np.array_equal(threaded.dual_coef_, model.dual_coef_)
    assert threaded.n_kernel_values_ == model.n_kernel_values_


def test_cells_and_skipping_each_save_kernel_values(at_any_size, monkeypatch):
    X, y = islands(8000, 8)

    def values():
        return SVC(C=30, gamma=30).fit(X, y > 0.5).n_kernel_values_

    both = values()
    monkeypatch.setattr(cells, "_CELL_SIZE", 10**9)
    skipping = values()
    monkeypatch.setattr(costs, "WORTH_SORTING", math.inf)
    assert both < skipping < 0.6 * values()


def test_a_small_product_agrees_with_a_large_one():
    X, weights = islands(3000, 8)
    gram, rows = NarrowGram(KernelFunction("rbf", 30.0), X), np.arange(3000)
    large = gram.product(rows, rows, weights, np.float64, ThreadPool())
    skipped = gram.values_skipped()
    small = gram.product(rows[:50], rows, weights, np.float64, ThreadPool())
    assert gram.values_skipped() == skipped
    np.testing.assert_allclose(small, large[:50], atol=1e-12)


def test_cells_count_towards_max_iter(at_any_size):
    X, y = islands(3000, 8)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = SVC(C=30, gamma=30, max_iter=500).fit(X, y > 0.5)
    assert model.n_iter_[0] == 500
    assert abs(model.dual_coef_.sum()) < 1e-9


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("far", [0.0, 1e9])
def test_a_large_batch_gets_the_decisions_that_small_ones_do(at_any_size, monkeypatch, form, far):
    X, y = islands(2500, 8)
    model = SVC(gamma=30, decision_function_shape="ovo").fit(
        X[:1000], np.digitize(y[:1000], [0, 1])
    )
    X[1500:, 0] += far  # they would move the centre, and cost the others their digits
    sorted_into_leaves = model.decision_function(form(X[1000:]))
    monkeypatch.setattr(costs, "WORTH_SORTING", math.inf)
    np.testing.assert_allclose(sorted_into_leaves, model.decision_function(X[1000:]), atol=1e-11)
