import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from widemargin.kernels.partition import partition
from widemargin.runtime.threads import ThreadPool


def split(X, size, n_jobs=1, **options):
    with ThreadPool(n_jobs) as pool:
        return partition(X, np.arange(X.shape[0]), size, pool, **options)


@given(st.integers(0, 999), st.integers(1, 400), st.integers(1, 50), st.booleans(), st.booleans())
def test_cells_are_bounded_and_hold_each_row_once(seed, n, size, sparse, ties):
    random = np.random.default_rng(seed)
    X = random.standard_cauchy((n, 4)) * (random.random((n, 4)) < 0.8)
    X = (X > 1) * 1.0 if ties else X + random.random((n, 4))
    given_X = sp.csr_array(X) if sparse else X
    tree, cells = split(given_X, size, overlap=0.5)
    assert np.array_equal(np.sort(np.concatenate([cell.rows for cell in cells])), np.arange(n))
    routes = tree.route(given_X)
    assert np.array_equal(routes, tree.route(X))
    for number, (rows, neighbours, _) in enumerate(cells):
        assert min(n, size // 4) <= len(rows) <= size
        assert len(neighbours) <= len(rows) / 2
        assert not set(rows) & set(neighbours)
        assert ties or (routes[rows] == number).all()


def test_neighbours_hold_the_nearest_rows_outside():
    X = np.random.default_rng(0).random((3000, 2))
    for rows, neighbours, _ in split(X, 200, overlap=1.0)[1]:
        outside = np.setdiff1d(np.arange(len(X)), rows)
        nearest = outside[cdist(X[outside], X[rows]).min(axis=1).argsort()[:10]]
        assert np.isin(nearest, neighbours).all()


def test_factors_act_as_scaled_columns_on_any_threads_and_in_a_vast_space():
    X, factors = np.random.default_rng(0).normal(size=(2000, 3)), np.array([4.0, 0.0, 0.5])
    expected = split(X * factors, 100)[0].route(X * factors)
    assert np.array_equal(split(X, 100, 2, factors=factors)[0].route(X), expected)
    narrow, wide_factors = sp.csr_array(X), np.zeros(10**5)
    wide = sp.csr_array((narrow.data, narrow.indices * 40_000, narrow.indptr), (2000, 10**5))
    wide_factors[::40_000] = factors
    assert np.array_equal(split(wide, 100, factors=wide_factors)[0].route(wide), expected)


def test_rare_rows_among_copies_are_routed_to_their_own_cells():
    X = sp.vstack([sp.csr_array((20_000, 300)), sp.eye_array(300)], "csr")
    tree, cells = split(X, 100)
    routes = tree.route(X)
    assert max(len(cell.rows) for cell in cells) <= 100
    assert all((routes[rows[rows >= 20_000]] == k).all() for k, (rows, *_) in enumerate(cells))


@pytest.mark.parametrize("far", [1.7e15, 1.7e18, 1e200])
def test_a_far_out_constant_column_changes_no_cell(far):
    X = np.random.default_rng(0).normal(size=(2000, 2))
    padded = np.c_[X, np.full(len(X), far)]
    assert np.array_equal(split(padded, 100)[0].route(padded), split(X, 100)[0].route(X))
