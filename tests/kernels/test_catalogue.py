"""Each kernel's values against its definition, within the error that the certificate assumes."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics import pairwise

from benchmarks.definitions import BEYOND_LIBSVM, DECAYING, NON_NEGATIVE, kernel_matrix
from widemargin.kernels.choice import make_expansion, make_gram
from widemargin.kernels.function import KernelFunction
from widemargin.kernels.gram import SparseWeights
from widemargin.kernels.whole_matrix import WholeMatrix
from widemargin.runtime.threads import ThreadPool
from widemargin.solvers.precision import UNIT


def rows_for(kind, random, n, d, density=1.0):
    X = random.normal(size=(n, d)) * (random.random((n, d)) < density)
    return abs(X) if kind in NON_NEGATIVE else X


def whole(function, X, precision=np.float64):
    n = X.shape[0]
    return make_gram(function, X, 0).tile(np.arange(n), precision, ThreadPool())[:n, :n]


def against(function, queries, vectors):
    n = vectors.shape[0]
    each = SparseWeights(np.ones(n), np.arange(n), np.arange(n + 1), n)
    return make_expansion(function, vectors, np.arange(n), each)(queries, ThreadPool())


@pytest.mark.parametrize(
    ("kind", "peer"),
    [
        ("laplacian", lambda X: pairwise.laplacian_kernel(X, gamma=0.25)),
        ("chi2", lambda X: pairwise.chi2_kernel(X, gamma=0.25)),
        ("cosine", pairwise.cosine_similarity),
        ("matern12", Matern(2, nu=0.5)),
        ("matern32", Matern(2, nu=1.5)),
        ("matern52", Matern(2, nu=2.5)),
    ],
)
def test_the_definitions_are_scikit_learns(kind, peer):
    X = rows_for(kind, np.random.default_rng(0), 40, 5, 0.4)
    np.testing.assert_allclose(whole(KernelFunction(kind, 0.25), X), peer(X), atol=1e-14)


@pytest.mark.parametrize("kind", BEYOND_LIBSVM)
@settings(max_examples=12)
@given(
    shape=st.sampled_from([(1, 1, 1), (70, 7, 1), (30, 200, 1), (70, 480, 0.03), (40, 1400, 0.13)]),
    container=st.sampled_from([np.asarray, sp.csr_array]),
    by_feature=st.booleans(),
    sharpness=st.sampled_from([0.01, 1, 30]),
    seed=st.integers(0, 99),
)
def test_values_are_within_their_rounding_bounds(
    kind, shape, container, by_feature, sharpness, seed
):
    (n, d, density), random = shape, np.random.default_rng(seed)
    X = rows_for(kind, random, n, d, density)
    jitter = random.choice([0, 1e-12, 1e-8, 1e-4, 1e-2, 0.1], (n // 2, 1))
    X[n - n // 2 :] = X[: n // 2] * (1 + jitter * random.random((n // 2, d)))  # near copies
    X[3::20] = 0
    gamma = sharpness / (d * density) * (random.choice([0, 0.3, 3], d) if by_feature else 1)
    function, K = KernelFunction(kind, gamma), kernel_matrix(kind, X, X, gamma)
    sizes = make_gram(function, container(X), 0).magnitudes
    for precision in (np.float32, np.float64):
        errors = abs(whole(function, container(X), precision) - K)
        assert (errors <= 2 * UNIT[precision] * (sizes + sizes[:, None])).all()
    np.testing.assert_allclose(against(function, container(X), container(X)), K, atol=1e-11)
    np.testing.assert_allclose(against(function, X[:1], container(X)), K[:1], atol=1e-11)


@pytest.mark.parametrize("kind", DECAYING)
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("gamma", [0.5, np.array([0.5, 0.1, 0, 2])])
@pytest.mark.parametrize("far", [[1.7e9], [0, 1.7e9], [0] * 9 + [1e30]])
def test_timestamps_and_wild_values_cost_no_digits(kind, container, gamma, far):
    random = np.random.default_rng(0)
    X = rows_for(kind, random, 40, 4)
    X[:, 1:3] += random.choice(far, (40, 2))
    function, K = KernelFunction(kind, gamma), kernel_matrix(kind, X, X, gamma)
    np.testing.assert_allclose(whole(function, container(X)), K, atol=1e-12)
    np.testing.assert_allclose(against(function, container(X), container(X)), K, atol=1e-12)


@pytest.mark.parametrize("kind", BEYOND_LIBSVM)
def test_features_that_no_support_vector_has_still_count(kind):
    vectors = np.array([[0, 1, 0, 0, 2], [0, 2, 0, 0, 0.0]])
    queries = np.array([[1e-7, 1, 0, 1e-7, 2], [3, 1, 2, 0, 0.0]])
    places = np.array([5, 77, 99, 10**6, 2**31 - 3])

    def vast(X):
        X = sp.csr_array(X)
        return sp.csr_array((X.data, places[X.indices], X.indptr), (2, 2**31 - 2))

    values = against(KernelFunction(kind, 0.1), vast(queries), vast(vectors))
    np.testing.assert_allclose(values, kernel_matrix(kind, queries, vectors, 0.1), atol=1e-14)


@pytest.mark.parametrize(
    ("kind", "unit"),
    [("tanimoto", 1e-60), ("tanimoto", 1e60), ("cosine", 1e-200), ("cosine", 1e200)],
)
def test_ratios_do_not_depend_on_the_unit(kind, unit):
    X = rows_for(kind, np.random.default_rng(0), 20, 6)
    function, K = KernelFunction(kind), kernel_matrix(kind, X, X)
    np.testing.assert_allclose(whole(function, X * unit), K, atol=1e-14)
    np.testing.assert_allclose(against(function, X * unit, X * unit), K, atol=1e-14)


@pytest.mark.parametrize("kind", [*DECAYING, "poly", "sigmoid"])
def test_column_scales_stand_for_a_gamma_by_feature(kind):
    random = np.random.default_rng(0)
    X, function = rows_for(kind, random, 30, 3), KernelFunction(kind, np.array([0.3, 0, 2]))
    scaled = whole(KernelFunction(kind), X * function.column_scales())
    np.testing.assert_allclose(whole(function, X), scaled, atol=1e-12)


def test_matern12_goes_dense_where_most_pairs_of_sparse_rows_are_near():
    X = np.eye(100)[np.random.default_rng(0).integers([2, 4, 4], [4, 100, 100], (500, 3))].sum(
        axis=1
    )
    X[::3] = 0
    even, lopsided = np.ones(100), np.where(np.arange(100) < 4, 1, 1e-6)
    assert make_gram(KernelFunction("matern12", even), X, 0)._layout.sparse
    assert not make_gram(KernelFunction("matern12", lopsided), X, 0)._layout.sparse


def test_a_kept_matrix_serves_one_kernel_after_another():
    X = rows_for("chi2", np.random.default_rng(0), 30, 6)
    kept = WholeMatrix(X, 2**30)
    for kind in (*DECAYING, "rbf"):
        for gamma in (0.1, 2.0):
            values = kept.compute(KernelFunction(kind, gamma), ThreadPool())[:, :30]
            np.testing.assert_allclose(values, kernel_matrix(kind, X, X, gamma), atol=1e-13)
