"""Local models on Dask arrays and frames, in this process. tests/test_cluster.py has workers."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import make_moons
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import r2_score

from widemargin import LocalSVC, LocalSVCCV, LocalSVR, load, save
from widemargin.kernels.partition import partition
from widemargin.local import blocks, blockwise, regions
from widemargin.local.subtrees import by_node, find_members, graft, subtree
from widemargin.runtime.threads import ThreadPool

X, Y = make_moons(4000, noise=0.25, random_state=0)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    """So that little data has a true sample, and several regions and shards."""
    monkeypatch.setattr(blocks, "_LEAST_SAMPLE", 1500)
    monkeypatch.setattr(regions, "_REGION_BYTES", 16_000)
    monkeypatch.setattr(blockwise, "_SHARD_ENTRIES", 1500)
    with dask.config.set(scheduler="sync"):
        yield


@settings(max_examples=10)
@given(st.integers(0, 1000), st.integers(20, 400), st.booleans())
def test_members_are_those_that_partition_finds(seed, size, sparse):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(300, 4))
    rows = sp.csr_array(rows @ sp.eye_array(4, 40_000, k=7)) if sparse else rows
    tree, cells = partition(rows, np.arange(300), size, ThreadPool(), 0.5)
    reach = by_node(tree, np.array([c.distances.max(initial=0) for c in cells]), np.max)
    found = dict(find_members(tree, reach * (1 + 1e-9), rows, random))
    for number, cell in enumerate(cells):
        assert set(found[number].rows) == set(cell.rows)
        assert set(found[number].neighbours) >= set(cell.neighbours)
        assert (found[number].distances <= 1.001 * cell.distances.max(initial=0)).all()

    top, roots = subtree(tree, ends=by_node(tree, np.ones(len(cells)), np.sum) <= 3)
    again = graft(top, [subtree(tree, root)[0] for root in roots])
    assert again.is_consistent(len(cells), rows.shape[1])
    np.testing.assert_array_equal(again.route(rows), tree.route(rows))


def test_an_array_gives_bounded_cells_that_are_as_good(tmp_path):
    model = LocalSVC(cell_size=150, probability=True, random_state=0)
    model.fit(da.from_array(X, (700, 1)), da.from_array(Y, 900))
    new, truth = make_moons(2000, noise=0.25, random_state=1)
    assert model.score(new, truth) > LocalSVC(cell_size=150).fit(X, Y).score(new, truth) - 0.005
    assert np.bincount(model.apply(X)).max() <= 150
    assert model.kkt_violation_ <= model.tol
    assert model.gamma_ == pytest.approx(1 / (2 * X.var()), rel=0.05)
    np.testing.assert_array_equal(model.support_vectors_, X[model.support_])
    own = model.apply(model.support_vectors_)
    assert any((own[cell.support] != number).any() for number, cell in enumerate(model.cells_))

    save(model, tmp_path / "model")
    model, lazy = load(tmp_path / "model"), da.from_array(new, ((1, 0, 1999), 2))
    assert len(blockwise._cut_into_shards(model)[1]) > 2
    for name in ("predict", "decision_function", "predict_proba", "predict_log_proba"):
        answers, expected = getattr(model, name)(lazy), getattr(model, name)(new)
        assert isinstance(answers, da.Array)
        assert (answers.shape, answers.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(answers.compute(), expected, rtol=1e-12, atol=1e-12)
    assert model.score(lazy, truth) == model.score(new, truth)


def test_a_frame_keeps_its_names_labels_and_weights():
    table = pd.DataFrame(X, columns=["a", "b"]).assign(y=np.where(Y, "up", "down"), w=1.0)
    table.loc[table.a > 1.9, "y"] = "far"
    table = table.sort_values("y", ignore_index=True)  # so a block may have one class
    table.loc[:999, "w"] = 0
    frame = dd.from_pandas(table.assign(block=table.index // 800), npartitions=5)
    frame = frame[frame.block != 3]  # and one has no rows
    table, names = frame.compute(), ["a", "b"]
    options = {"cell_size": 200, "class_weight": "balanced"}
    model = LocalSVC(**options).fit(frame[names], frame.y, frame.w)
    here = LocalSVC(**options).fit(table[names], table.y, table.w)
    for name in ("classes_", "class_weight_", "has_weight_", "feature_names_in_"):
        np.testing.assert_array_equal(getattr(model, name), getattr(here, name))
    np.testing.assert_array_equal(model.support_vectors_, table[names].iloc[model.support_])
    assert table.w.iloc[model.support_].all()
    predicted = frame.assign(guess=model.predict(frame[names])).compute().guess
    np.testing.assert_array_equal(predicted, model.predict(table[names]))
    assert (predicted == here.predict(table[names])).mean() > 0.97
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[["b", "a"]]).compute()


def test_columns_of_a_shuffled_frame_stay_in_step():
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": Y, "key": np.arange(4000) % 7})
    frame = dd.from_pandas(table, npartitions=8).shuffle("key", ignore_index=True)
    model = LocalSVC(cell_size=500).fit(frame[["a", "b"]], frame.y)
    assert model.score(frame[["a", "b"]], frame.y) == model.score(table[["a", "b"]], Y) > 0.9


def test_sparse_regression():
    wide, y = sp.csr_array(X @ sp.eye_array(2, 50_000, k=9)), np.sin(3 * X[:, 0])
    lazy = da.from_array(wide, (1500, -1), asarray=False)
    model = LocalSVR(cell_size=300, gamma=4, epsilon=0.02).fit(lazy, y)
    assert sp.issparse(model.support_vectors_)
    assert model.score(lazy, y) == pytest.approx(r2_score(y, model.predict(wide)))
    assert model.score(wide, y) > 0.99


def test_copies_of_a_row_do_not_all_go_to_one_region(monkeypatch):
    sizes, unpack = [], regions._unpack

    def measured(frame):
        sizes.append(len((parcel := unpack(frame)).rows))
        return parcel

    monkeypatch.setattr(regions, "_unpack", measured)
    rows = np.concatenate([X[:1000], np.tile(X[:1], (7000, 1))])
    model = LocalSVC(cell_size=500).fit(
        da.from_array(rows, 3000), np.append(Y[:1000], [Y[0]] * 7000)
    )
    assert max(sizes) < 3000
    assert model.score(X, Y) > 0.9


def test_a_fit_that_stops_early_says_so():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = LocalSVC(cell_size=500, max_iter=3).fit(da.from_array(X, 2000), Y)
    assert model.fit_status_ == 1


LAZY = da.from_array(X, 1000)
FRAME = dd.from_pandas(pd.DataFrame(X), npartitions=3)


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({}, (LAZY, Y[1:]), "X has 4000 rows, but y has 3999"),
        ({}, (FRAME, Y), "same 3 blocks"),
        ({}, (FRAME, da.from_array(Y, 1500)), "inconsistent numbers"),
        ({}, (LAZY[:, 0], Y), "two dimensions"),
        ({}, (LAZY[:0], Y[:0]), "no rows"),
        ({}, (LAZY, None), "requires y"),
        ({}, (LAZY, 0 * Y), "greater than one"),
        ({}, (LAZY, X[:, 0]), "continuous"),
        ({}, (LAZY, Y, Y), "Fewer than two classes"),
        ({}, (LAZY, Y, 0 * Y), "zero or negative"),
        ({}, (da.where(LAZY > 2, np.nan, LAZY), Y), "NaN"),
        ({"max_time": 5}, (LAZY, Y), "max_time"),
    ],
)
def test_bad_input(options, data, message):
    model = LocalSVC(**options)
    with pytest.raises(ValueError, match=message):
        model.fit(*data)
    with pytest.raises(NotFittedError):
        model.predict(LAZY)


def test_a_search_refuses_a_collection():
    with pytest.raises(TypeError, match="Dask collection"):
        LocalSVCCV().fit(LAZY, Y)
