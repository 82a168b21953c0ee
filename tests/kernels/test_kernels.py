import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import pairwise_kernels

from widemargin.kernels.choice import make_expansion, make_gram
from widemargin.kernels.class_squares import ClassSquares, PairGram
from widemargin.kernels.column_cache import ColumnCache
from widemargin.kernels.function import KernelFunction
from widemargin.kernels.gram import SparseWeights
from widemargin.runtime.threads import ThreadPool


@given(
    kind=st.sampled_from(["linear", "poly", "rbf", "sigmoid"]),
    n=st.integers(1, 330),
    d=st.sampled_from([1, 7, 150, 400]),
    density=st.sampled_from([0.03, 1.0]),
    container=st.sampled_from([np.asarray, sp.csr_array]),
    precision=st.sampled_from([np.float32, np.float64]),
    seed=st.integers(0, 99),
)
def test_tiles_and_products_match_scikit_learn(kind, n, d, density, container, precision, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, d)) * (random.random((n, d)) < density)
    K = pairwise_kernels(X, metric=kind, filter_params=True, gamma=1 / d, degree=3, coef0=0.5)
    gram = make_gram(KernelFunction(kind, 1 / d, 3, 0.5, sums_to_zero=False), container(X), 0)
    rows, columns = random.integers(n, size=n), random.integers(n, size=n // 2 + 1)
    weights, close = (
        random.normal(size=len(columns)),
        100 * np.finfo(precision).eps * (1 + abs(K).max()),
    )
    with ThreadPool(2) as pool:
        tile = gram.tile(rows, precision, pool)[:n, :n]
        np.testing.assert_allclose(tile, K[np.ix_(rows, rows)], atol=close)
        product = gram.product(rows, columns, weights, precision, pool)
        np.testing.assert_allclose(product, K[np.ix_(rows, columns)] @ weights, atol=close * n)


@given(
    sizes=st.tuples(st.integers(1, 150), st.integers(1, 150)),
    density=st.sampled_from([0.1, 1.0]),
    precision=st.sampled_from([np.float32, np.float64]),
    seed=st.integers(0, 99),
)
def test_a_pairs_tile_from_shared_squares_is_the_whole_tile(sizes, density, precision, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(450, 120)) * (random.random((450, 120)) < density)
    labels = np.arange(450) % 3
    gram = PairGram(
        make_gram(KernelFunction("rbf", 0.01), X, 0), ClassSquares(labels, np.ones(3, bool))
    )
    rows = np.concatenate(
        [3 * random.permutation(150)[:size] + label for label, size in enumerate(sizes, 1)]
    )
    with ThreadPool(2) as pool:
        tile = gram.tile(rows, precision, pool)[: len(rows), : len(rows)]
    expected = np.exp(-0.01 * cdist(X[rows], X[rows], "sqeuclidean"))
    np.testing.assert_allclose(tile, expected, atol=100 * np.finfo(precision).eps)
    assert gram.tile_values(rows) == sizes[0] * sizes[1]


@pytest.mark.parametrize(("density", "size"), [(1.0, 10**6), (0.2, 10**6), (1.0, 300_000)])
def test_kept_columns_are_those_of_the_kernel_in_any_order_of_asking(density, size):
    random = np.random.default_rng(0)
    X = random.normal(size=(900, 120)) * (random.random((900, 120)) < density)
    K, rows = np.exp(-0.01 * cdist(X, X, "sqeuclidean")), random.permutation(900)[:701]
    gram, store = make_gram(KernelFunction("rbf", 0.01), X, 0), np.full(size, np.nan, np.float32)
    with ThreadPool(2) as pool:
        cache = ColumnCache(gram, rows, store, pool)
        for count in (40, 3, 200, 701):
            columns, weights = random.permutation(rows)[:count], random.normal(size=count)
            sums, left = cache.product(rows, columns, weights)
            expected = K[np.ix_(rows, columns[~left])] @ weights[~left]
            np.testing.assert_allclose(sums, expected, atol=1e-5)
    kept = cache.rows[: cache.kept]
    assert left.any() == (size < 701**2)
    np.testing.assert_allclose(cache.values[: len(kept), :701], K[kept][:, cache.rows], atol=1e-5)
    assert cache.computed <= 701 * 702 // 2


@pytest.mark.parametrize("bits", [False, True])
def test_estimates_from_integers_are_within_their_bounds(monkeypatch, bits):
    monkeypatch.setattr("widemargin.kernels.fused.HAS_PAIR_PRODUCTS", True)
    random = np.random.default_rng(0)
    X = random.normal(size=(1300, 131))
    X = 1.0 * (X > 0) if bits else X
    X[500:600], X[600], X[601], X[602, 0] = X[:100], 1e25, np.median(X[:203], axis=0), 40
    weights = SparseWeights(random.normal(size=203), np.arange(203) % 2, np.arange(204), 2)
    expansion = make_expansion(KernelFunction("rbf", 0.008), X[:203], np.arange(203), weights)
    sums, errors = expansion.estimate(X, ThreadPool())
    expected = np.exp(-0.008 * cdist(X, X[:203], "sqeuclidean")) @ weights.matrix()
    assert (abs(sums - expected) <= errors / 4).all()
    assert 1e-5 < abs(sums - expected).max() < errors.max() < 0.01


@pytest.mark.parametrize("n", [1, 512, 1300])
def test_a_symmetric_product_is_the_whole_product(n):
    random = np.random.default_rng(0)
    X, weights, rows = random.normal(size=(n, 5)), random.normal(size=n), random.permutation(n)
    with ThreadPool(2) as pool:
        gram = make_gram(KernelFunction("rbf"), X, 0)
        sums = gram.symmetric_product(rows, weights, np.float64, pool)
    expected = np.exp(-cdist(X[rows], X[rows], "sqeuclidean")) @ weights
    np.testing.assert_allclose(sums, expected, atol=1e-12)


def test_long_sparse_rows_are_summed_band_by_band():
    random = np.random.default_rng(0)
    X = random.normal(size=(130, 700)) * (random.random((130, 700)) < 0.2)
    X[::7, :400] = X[::11] = 0
    gram = make_gram(KernelFunction("rbf", 0.005), X, 0)
    assert gram._layout.sparse
    tile = gram.tile(np.arange(130), np.float64, ThreadPool())[:130, :130]
    np.testing.assert_allclose(tile, np.exp(-0.005 * cdist(X, X, "sqeuclidean")), atol=1e-13)


def test_columns_that_mostly_hold_one_value_take_the_sparse_path():
    X = np.where(np.random.default_rng(0).random((600, 200)) < 0.05, 1.0, -1.0)
    plain = np.random.default_rng(0).normal(size=X.shape)
    function = KernelFunction("rbf", 0.01)
    gram = make_gram(function, X, 0)
    assert gram.seconds_per_value < make_gram(function, plain, 0).seconds_per_value / 3
    tile = gram.tile(np.arange(600), np.float64, ThreadPool())[:600, :600]
    np.testing.assert_allclose(tile, np.exp(-0.01 * cdist(X, X, "sqeuclidean")), atol=1e-14)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_rbf_stays_exact_between_neighbours_far_from_the_centre(container):
    random = np.random.default_rng(0)
    X = random.normal(size=(50, 2)) + random.choice([0, 1e9], (50, 1))
    tile = make_gram(KernelFunction("rbf"), container(X), 0).tile(
        np.arange(50), np.float64, ThreadPool()
    )
    np.testing.assert_allclose(tile[:50, :50], np.exp(-cdist(X, X, "sqeuclidean")), atol=1e-12)


def test_features_that_no_support_vector_has_count_in_the_distance():
    width = 2**31 - 2
    vectors = sp.csr_array(([1.0, 2.0], [5, width - 1], [0, 1, 2]), (2, width))
    query = sp.csr_array(([1.0, 3.0, -3.0], [5, 77, 99], [0, 3]), (1, width))
    weights = SparseWeights(np.ones(2), np.arange(2), np.arange(3), 2)
    expansion = make_expansion(KernelFunction("rbf", 0.1), vectors, np.arange(2), weights)
    np.testing.assert_allclose(expansion(query, ThreadPool()), np.exp([[-1.8, -2.3]]))


@pytest.mark.parametrize("density", [0.05, 1.0])
def test_representatives_are_the_first_equal_rows(density):
    random = np.random.default_rng(0)
    X = (random.normal(size=(80, 100)) * (random.random((80, 100)) < density))[
        random.integers(80, size=900)
    ]
    _, firsts, inverse = np.unique(X + 0.0, axis=0, return_index=True, return_inverse=True)
    found = make_gram(KernelFunction("rbf"), X, 0).representatives()
    np.testing.assert_array_equal(found, firsts[inverse.ravel()])
