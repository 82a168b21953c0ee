"""Time limits, on a clock that counts kernel values and passes over the rows, not seconds."""

import time

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from benchmarks.evaluator import judge
from widemargin import SVC, SVCCV, SVR, BudgetSVC, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM
from widemargin.fitting.time_limit import sampling_order
from widemargin.kernels.design import Design
from widemargin.kernels.fused import FusedGram

ROWS = 30_000


@pytest.fixture
def clock(monkeypatch):
    """Two nanoseconds for a kernel value, and a hundred for a row of a linear model."""
    now = [0.0]

    def charge(owner, name, price):
        method = getattr(owner, name)

        def charged(self, *arguments):
            now[0] += price(*arguments)
            return method(self, *arguments)

        monkeypatch.setattr(owner, name, charged)

    charge(FusedGram, "product", lambda rows, columns, *_: 2e-9 * len(rows) * len(columns))
    charge(FusedGram, "_sweep", lambda rows, columns, *_: 2e-9 * len(rows) * len(columns))
    charge(Design, "times", lambda rows, *_: 1e-7 * len(rows))
    for name in ("perf_counter", "time"):
        monkeypatch.setattr(time, name, lambda: now[0])
    return lambda: now[0]


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    X = random.normal(size=(ROWS + 3000, 4))
    return X, X[:, 0] + np.sin(2 * X[:, 1]) * X[:, 2] + random.normal(size=len(X)) / 2


@pytest.mark.parametrize(
    ("model", "classes", "seconds"),
    [
        (SVC(), 2, 0.1),
        (SVC(probability=True, random_state=0), 5, 0.2),
        (NuSVC(nu=0.6), 2, 0.1),
        (BudgetSVC(budget=0.45 * ROWS), 2, 0.2),
        (SVR(), 0, 0.1),
        (NuSVR(), 0, 0.1),
        (LinearSVC(loss="hinge"), 5, 0.1),
        (LinearSVR(), 0, 0.02),
    ],
    ids=repr,
)
def test_a_stop_is_on_time_and_leaves_a_samples_model(clock, data, model, classes, seconds):
    X, y = data
    y = y.argsort().argsort() * classes // len(y) if classes else y
    sample = clone(model).set_params(**{"budget": 0.45 * 500} if hasattr(model, "budget") else {})
    least, began = sample.fit(X[:500], y[:500]).score(X[ROWS:], y[ROWS:]), clock()
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = clone(model).set_params(max_time=seconds, n_jobs=1).fit(X[:ROWS], y[:ROWS])
    assert clock() - began <= 1.2 * seconds + 0.25
    assert model.score(X[ROWS:], y[ROWS:]) >= least - 0.005
    assert not getattr(model, "kkt_violation_", getattr(model, "relative_gap_", 0)) <= model.tol
    if hasattr(model, "support_"):
        np.testing.assert_array_equal(model.support_vectors_, X[model.support_])


def test_a_stopped_one_class_model_keeps_its_share(clock, data):
    with pytest.warns(ConvergenceWarning, match="a sample: .* of the 33,000 rows.*NaN"):
        model = OneClassSVM(nu=0.3, max_time=0.05, n_jobs=1).fit(data[0])
    assert np.isnan([model.kkt_violation_, model.duality_gap_]).all()
    assert (model.predict(data[0][:3000]) < 0).mean() == pytest.approx(0.3, abs=0.04)


def test_an_ample_limit_changes_nothing_and_costs_little(clock, rings):
    expected, plain = SVC(C=10, n_jobs=1).fit(*rings), clock()
    model = SVC(C=10, max_time=10 * plain, n_jobs=1).fit(*rings)
    np.testing.assert_array_equal(model.dual_coef_, expected.dual_coef_)
    assert clock() - plain < 1.25 * plain


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_warm_starts_finish_what_limits_cut_short(clock, rings):
    SVC(C=10, n_jobs=1).fit(*rings)
    model, scores = SVC(C=10, max_time=0.8 * clock(), warm_start=True, n_jobs=1), []
    while len(scores) < 20 and (not scores or model.fit_status_):
        scores.append(model.fit(*rings).score(*rings))
    assert len(scores) > 1
    assert min(scores) > 0.65
    assert judge(model, *rings).violation <= 1e-3


def test_the_shortest_limit_with_frames_kernels_and_a_rare_class(rings):
    import pandas as pd

    X, y = rings[0][::3], np.where(np.arange(2000) == 77, 2, rings[1][::3])
    for kernel, given in [
        ("rbf", pd.DataFrame(X, columns=[*"abcde"])),
        ("precomputed", rbf_kernel(X)),
    ]:
        with pytest.warns(ConvergenceWarning, match="256 of the 2,000"):
            model = SVC(C=10, kernel=kernel, max_time=1e-9).fit(given, y)
        assert model.decision_function(given).shape == (2000, 3)
        assert model.score(given, y) > 0.6


def test_a_given_grid_is_decided_on_a_sample_if_time_is_short(clock, data):
    X, y = data[0], data[1] > 0
    with pytest.warns(ConvergenceWarning, match="max_time"):
        search = SVCCV([1e-4, 1], [0.3], max_time=0.5, n_jobs=1).fit(X, y)
    assert clock() < 0.85
    assert search.best_params_["C"] == 1


def test_samples_begin_with_every_class_and_skip_rows_without_weight():
    labels, weights = np.repeat([0, 1, 2], [50, 2, 3]), np.repeat([0, 1, 0], [10, 42, 3])
    order = sampling_order(labels, weights)
    assert labels[order[:3]].tolist() == [0, 1, 2]
    assert sorted(order[weights[order] > 0]) == list(range(10, 52))
    assert len(order) == 43
