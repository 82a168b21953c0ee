"""The models that carry a preparation: their inputs, targets and probabilities."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from sklearn.metrics import r2_score
from sklearn.preprocessing import normalize

from widemargin import SVC, SVR, load, save
from widemargin.tables import TableEncoder, TableModel
from widemargin.tables.preparing.file_model import FileModel
from widemargin.tuning.wild_values import find_wild


def test_frames_of_other_libraries_go_by_name():
    days = pd.date_range("2024-01-01", periods=40, freq="7h", tz="Asia/Seoul")
    columns = {
        "n": [None, *range(1, 20)] * 2,
        "kind": ["a", "b", None, "a"] * 10,
        "flag": [True, False, None, True] * 10,
        "when": days.to_pydatetime().tolist(),
        "x": np.linspace(0, 1, 40).tolist(),
    }
    frame, y = pd.DataFrame(columns), np.arange(40) % 3
    other = pl.DataFrame(columns).with_columns(pl.col("kind").cast(pl.Categorical))
    expected = TableModel(SVC()).fit(frame, y).decision_function(frame)
    for trained in (frame, other):
        model = TableModel(SVC()).fit(trained, pl.Series(y))
        for given in (other[:, ::-1], other[:, ::-1].lazy(), frame.iloc[:, ::-1], columns):
            np.testing.assert_allclose(model.decision_function(given), expected)
    with pytest.raises(ValueError, match=r"needs the column\(s\) 'x'"):
        model.predict(other.rename({"x": "z"}))


@pytest.mark.parametrize(
    ("fill", "rows"), [(1e20, 1), (-9999, 1), (-9999, 40), (999999, 10), (-32768, 6), (4e5, 2)]
)
def test_wild_targets_do_not_ruin_a_regression(fill, rows):
    X = np.random.default_rng(0).uniform(size=(200, 2))
    y = 200 * X[:, 0] + 50 * np.sin(5 * X[:, 1]) + 60
    spoiled = np.r_[[fill] * rows, y[rows:]]
    for model in (TableModel(SVR(C=10)), FileModel(SVR(C=10))):
        assert r2_score(y, model.fit(X, spoiled).predict(X)) > 0.98


@pytest.mark.parametrize("fill", [1e20, -999, 5e7])
def test_wild_features_do_not_flatten_their_column(fill):
    x = np.random.default_rng(0).uniform(0, 3000, 200)
    X = pd.DataFrame({"x": np.r_[[fill] * 3, x[3:]]})
    assert r2_score(x[3:], TableModel(SVR(C=10)).fit(X, x).predict(X[3:])) > 0.98


def test_long_tails_and_prices_that_end_in_nines_are_not_wild():
    random = np.random.default_rng(0)
    tail = random.lognormal(0, 1.5, 2000)
    prices = np.r_[random.uniform(5, 600, 99), 999]
    for values in (tail, tail * (random.random(2000) < 0.1), prices, np.r_[tail, 1e3 * tail]):
        assert not find_wild(values).any()


@pytest.mark.parametrize(
    "far",
    [
        np.linspace(2500, 3500, 10),
        np.repeat([5000, 50000], 4),
        np.repeat([1e14, 1e15, 1e16, 1e17, 1e18], 2),
    ],
)
def test_far_values_that_vary_are_not_wild(far):
    assert not find_wild(np.r_[np.random.default_rng(0).uniform(0.3, 0.5, 200), far]).any()


@pytest.mark.parametrize(
    ("usual", "last", "is_wild"),
    [
        ([9.99, 14.99, 19.99, 24.99], 99.99, False),
        ([9.99, 14.99, 19.99, 24.99], 999, False),
        ([10, 20, 30], 99, False),
        (np.arange(30) + 0.99, 99.99, False),
        ([9.99, 14.99, 19.99, 24.99], -999, True),
        ([1, 2, 3, 4, 5], 99, True),
        (np.arange(30) * 2.5, 999.9, True),
    ],
)
def test_nines_are_codes_except_among_tiers_and_prices(usual, last, is_wild):
    assert find_wild(np.tile([*usual, last], 20)).sum() == 20 * is_wild


@pytest.mark.parametrize(("far", "is_data"), [(3000, True), (999, True), (-9999, False)])
def test_a_far_target_that_the_features_predict_is_data(far, is_data):
    X = np.random.default_rng(0).uniform(size=(300, 3))
    X[:, 0] = np.arange(300) < 10
    y = np.where(X[:, 0], far, X[:, 1])
    for model in (TableModel(SVR(C=10)), FileModel(SVR(C=10))):
        assert (abs(model.fit(X, y).predict(X[:10]) / far - 1).max() < 0.1) == is_data
        assert model.fit(X[:, 1:], y).target_range_ == pytest.approx((0, 1), abs=0.02)


@pytest.mark.parametrize("norm", ["l2", "l1"])
def test_sparse_rows_of_unit_length_are_left_alone(tmp_path, norm):
    X = normalize(sp.random_array((60, 50), density=0.1, format="csr", rng=0), norm)
    X.data = X.data.round(4)
    model = FileModel(SVC()).fit(X, np.arange(60) % 2)
    save(model, tmp_path / "model")
    assert (load(tmp_path / "model").features(X) != X).nnz == 0
    assert FileModel(SVC()).fit_features(3 * X).max(axis=0).data == pytest.approx(1)
    np.testing.assert_array_equal(TableEncoder().fit_transform(X.toarray()), X.toarray())


def test_many_categories_take_memory_by_the_cell():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.integers(100, size=(3000, 12))).add_prefix("c").map("v{}".format)
    X = X.assign(x=random.normal(size=3000)).mask(random.random((3000, 13)) < 0.01)
    tracemalloc.start()
    features = (model := TableModel(SVC())).fit_features(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * X.size < 8 * np.prod(features.shape) / 5
    np.testing.assert_array_equal(features.toarray(), model.encoder_.transform(X))


@pytest.mark.parametrize("shares", [[0.9, 0.1], [0.75, 0.2, 0.05]])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_the_likeliest_class_is_the_prediction(shares, class_weight):
    random = np.random.default_rng(0)
    y = random.choice(len(shares), 600, p=shares)
    X = random.normal(size=(600, 2)) + y[:, None] * 0.8
    model = TableModel(SVC(class_weight=class_weight, probability=True, random_state=0)).fit(X, y)
    probabilities = model.predict_proba(X)
    np.testing.assert_array_equal(probabilities.argmax(axis=1), model.predict(X))
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    # They are calibrated for classes of the given weights, and seldom needed the last nudge.
    weights = model.class_weight_[y]
    found = np.average(probabilities, axis=0, weights=weights)
    np.testing.assert_allclose(found, np.bincount(y, weights) / weights.sum(), atol=0.04)
    assert (np.ptp(np.sort(probabilities)[:, -2:], axis=1) < 1e-5).mean() < 0.15


@pytest.mark.parametrize("fill", [-9999, 1e20])
def test_a_fill_value_does_not_squeeze_a_feature_of_libsvm_text(fill):
    X = np.random.default_rng(0).normal(size=(400, 3))
    y, marked = X[:, 0] > 0, X.copy()
    marked[::40, 0] = fill
    assert FileModel(SVC()).fit(marked, y).score(X, y) > 0.95
