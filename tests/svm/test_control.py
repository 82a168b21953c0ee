"""Threads, limits, warm starts, progress and Ctrl-C."""

import _thread
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_info

from benchmarks.evaluator import judge
from widemargin import SVC
from widemargin.solvers.counting import CountingGram


@pytest.mark.parametrize("data", ["rings", "digits"])
def test_the_model_does_not_depend_on_threads(request, data):
    X, y = request.getfixturevalue(data)
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(lambda jobs: SVC(C=10, n_jobs=jobs).fit(X, y), [1, 2, 5])
    for model in others:
        np.testing.assert_array_equal(model.dual_coef_, first.dual_coef_)
        np.testing.assert_array_equal(model.decision_function(X), first.decision_function(X))
    np.testing.assert_array_equal(first.decision_function(X[7:8]), first.decision_function(X)[7:8])


@pytest.mark.parametrize("data", ["iris", "rings"])
def test_max_iter_counts_pair_updates(request, data):
    X, y = request.getfixturevalue(data)
    with pytest.warns(ConvergenceWarning, match="raise max_iter"):
        model = SVC(max_iter=5).fit(X, y)
    assert (model.fit_status_, model.n_iter_.max()) == (1, 5)
    assert model.kkt_violation_ == pytest.approx(judge(model, X, y).violation, abs=1e-10)


def test_warm_start_saves_steps_and_survives_other_data(rings, iris):
    X, y = rings
    model = SVC(C=10, warm_start=True).fit(X, y)
    cold = model.n_iter_[0]
    assert model.fit(X, y).n_iter_[0] < cold / 50
    for C, rows in [(13, slice(None)), (1, slice(None)), (1, slice(None, None, -3))]:
        model.set_params(C=C).fit(X[rows], y[rows])
        assert judge(model, X[rows], y[rows]).violation <= 1e-3
        assert model.dual_coef_.sum() == pytest.approx(0, abs=1e-9)
    assert model.fit(*iris).score(*iris) > 0.95


def test_verbose_shows_a_bar_that_fills(rings, capsys):
    SVC(verbose=True).fit(*rings)
    assert "100%" in capsys.readouterr().err
    SVC().fit(*rings)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("classes", [2, 4])
def test_ctrl_c_ends_the_fit_and_leaves_all_as_it_was(rings, iris, monkeypatch, classes):
    X, y = rings[0], (rings[1] + 2 * (rings[0][:, 4] > 0)) % classes
    model, pools, calls, tile = (
        SVC(C=1e4, n_jobs=2).fit(*iris),
        threadpool_info(),
        [],
        CountingGram.tile,
    )

    def interrupting(*arguments):
        calls.append(None)
        if len(calls) == 3:
            _thread.interrupt_main()
        return tile(*arguments)

    monkeypatch.setattr(CountingGram, "tile", interrupting)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    for thread in threading.enumerate():
        if thread.name.startswith("widemargin"):  # one that was just being started
            thread.join(60)
            assert not thread.is_alive()
    assert threadpool_info() == pools
    assert model.score(*iris) > 0.95


def test_memory_follows_cache_size_not_the_number_of_pairs():
    random = np.random.default_rng(0)
    X = random.normal(size=(12000, 4))
    y = np.digitize(X[:, 0] + 0.2 * random.normal(size=12000), [-1, -0.4, 0, 0.4, 1])
    model = SVC(cache_size=8, n_jobs=8)
    model.fit(X, y).predict(X)  # compiles
    tracemalloc.start()
    model.fit(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 * 2**20  # the Gram matrix of one pair would take 64 MB
