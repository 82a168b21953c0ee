"""Fits and searches on Dask. The tests share one cluster, since workers are slow to start."""

import os
import signal
import time

import cloudpickle
import dask
import dask.array as da
import joblib
import numpy as np
import pytest
from distributed import Client, Event, LocalCluster, wait
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from widemargin import SVC, SVCCV, SVR, LocalSVC
from widemargin.fitting import shared_gram
from widemargin.kernels.choice import make_gram
from widemargin.kernels.function import KernelFunction
from widemargin.local import regions
from widemargin.runtime import cluster, costs
from widemargin.runtime.replicas import Replicas


@pytest.fixture(scope="module")
def workers():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        LocalCluster(host="127.0.0.1", memory_limit="1GB", **options) as local,
        Client(local) as client,
    ):
        yield client


@pytest.fixture
def client(workers):
    workers.wait_for_workers(2)
    return workers


def on_dask(fit, *data):
    with joblib.parallel_config(backend="dask"):
        return fit(*data)


def tasks_run(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def assert_same_model(there, here, names=("support_", "dual_coef_", "intercept_")):
    for name in names:
        np.testing.assert_array_equal(getattr(there, name), getattr(here, name))


def assert_nothing_is_left(client):
    for _ in range(200):
        if not (left := client.run_on_scheduler(lambda dask_scheduler: [*dask_scheduler.tasks])):
            break
        time.sleep(0.02)
    assert not left


@pytest.fixture
def calls(monkeypatch):
    """Makes sharing seem free, and lists each round of calls: their name, and their workers."""
    for name in ("REMOTE_CALL", "REMOTE_ROW", "WORTH_SENDING"):
        monkeypatch.setattr(costs, name, 0)
    monkeypatch.setattr(costs, "ROUND_TRIP", 5e-5)
    monkeypatch.setattr(shared_gram, "_LONGEST_SHARE", 2e-3)
    made, run, ready = [], Replicas.run, Replicas.ready

    def listed(self, replicas, calls, pool):
        made.append((calls[0].func.__name__, [each.worker for each in replicas]))
        return run(self, replicas, calls, pool)

    def when_built(self):
        if not made:
            wait([each.future for each in self._building.values()], timeout=300)
        return ready(self)

    monkeypatch.setattr(Replicas, "run", listed)
    monkeypatch.setattr(Replicas, "ready", when_built)
    return made


def test_class_pairs_on_a_cluster_give_the_same_model(client, digits):
    here = SVC(probability=True, random_state=0).fit(*digits)
    there = on_dask(SVC(probability=True, random_state=0).fit, *digits)
    assert tasks_run(client) >= 6
    assert_same_model(there, here, ("support_", "dual_coef_", "intercept_", "probA_"))
    assert_nothing_is_left(client)


@pytest.mark.parametrize(
    "estimator",
    [SVC(gamma=0.5), SVR(gamma=0.5), SVC(kernel=rbf_kernel, cache_size=5)],
    ids=["SVC", "SVR", "callable"],
)
def test_shared_products_give_the_same_model(client, calls, rings, estimator):
    X, y = rings[0][::2], rings[1][::2]
    here = clone(estimator).fit(X, y)
    assert_same_model(on_dask(clone(estimator).set_params(n_jobs=1).fit, X, y), here)
    assert any(len(workers) == 2 for _, workers in calls)
    assert_nothing_is_left(client)


def test_a_towering_pair_and_its_certificate_are_shared(client, calls):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(2500, 20)), np.arange(2500) % 2
    y[:20] = 2
    here = SVC(C=100, gamma=0.1).fit(X, y)
    assert_same_model(on_dask(SVC(C=100, gamma=0.1, n_jobs=1).fit, X, y), here)
    assert {name for name, workers in calls if len(workers) == 2} == {"_product", "_strips"}


def test_a_narrow_kernel_skips_values_on_the_workers_too(client, calls, monkeypatch):
    monkeypatch.setattr(costs, "ROUND_TRIP", 1e-3)
    X = np.random.default_rng(0).random((80_000, 2))
    y, narrow = np.sin(40 * X[:, 0]) > X[:, 1] - 0.5, SVC(gamma=5000, tol=0.1, n_jobs=1)
    assert make_gram(KernelFunction("rbf", 5000), X, 0).negligible(np.float32)
    here, there = clone(narrow).fit(X, y), on_dask(narrow.fit, X, y)
    assert_same_model(there, here)
    assert calls
    assert there.n_kernel_values_ == pytest.approx(here.n_kernel_values_, rel=0.1)


def test_products_stay_here_unless_sharing_pays(client, calls, rings):
    on_dask(SVC(n_jobs=2).fit, *rings)
    on_dask(SVC(kernel="linear", n_jobs=1).fit, *rings)
    on_dask(SVC(kernel="precomputed", n_jobs=1).fit, rbf_kernel(rings[0][::2]), rings[1][::2])
    assert not calls


def test_an_exact_fit_survives_the_death_of_a_worker(client, calls, rings, monkeypatch):
    pids, run = client.run(os.getpid), Replicas.run

    def fatal(self, replicas, *arguments):
        if len(calls) == 3:
            os.kill(pids[replicas[0].worker], signal.SIGKILL)
        return run(self, replicas, *arguments)

    monkeypatch.setattr(Replicas, "run", fatal)
    with pytest.warns(UserWarning, match="goes on without"):
        there = on_dask(SVC(n_jobs=1).fit, *rings)
    assert_same_model(there, SVC().fit(*rings))
    assert_nothing_is_left(client)


def test_cells_in_memory_give_the_same_model(client, rings):
    estimator = LocalSVC(cell_size=200, probability=True, random_state=0)
    X, y = rings[0][::3], rings[1][::3]
    before = tasks_run(client)
    there = on_dask(clone(estimator).fit, X, y)
    assert tasks_run(client) - before >= there.n_cells_
    np.testing.assert_array_equal(there.predict_proba(X), estimator.fit(X, y).predict_proba(X))


def test_a_dask_array_survives_the_death_of_a_worker(client, rings, tmp_path, monkeypatch):
    monkeypatch.setattr(regions, "_REGION_BYTES", 30_000)
    X, y = da.from_array(rings[0], 1000), da.from_array(rings[1], 1000)
    home, fit_region = os.getpid(), regions._fit_region

    def fatal(plan, frame):
        if frame.index[0] == 3 and os.getpid() != home and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return fit_region(plan, frame)

    with dask.config.set({"scheduler": "sync", "dataframe.shuffle.method": "tasks"}):
        here = LocalSVC(cell_size=300).fit(X, y)
    monkeypatch.setattr(regions, "_fit_region", fatal)
    there = LocalSVC(cell_size=300).fit(X, y)
    assert (tmp_path / "died").exists()
    assert_same_model(there, here, ["support_"])
    np.testing.assert_array_equal(there.decision_function(X), here.decision_function(rings[0]))
    assert_nothing_is_left(client)


def test_a_search_sends_its_rows_once(client, rings, monkeypatch):
    X, y, sizes, submit = rings[0][::3], rings[1][::3], [], client.submit

    def measured(task, *arguments, **options):
        sizes.append(len(cloudpickle.dumps((task, arguments))))
        return submit(task, *arguments, **options)

    monkeypatch.setattr(client, "submit", measured)
    on_dask(SVCCV([1], [0.1, 0.2, 0.3, 0.4], cv=2, refit=False).fit, X, y)
    assert len(sizes) > 4
    assert sum(size > X.nbytes / 10 for size in sizes) == 1
    assert_nothing_is_left(client)


def test_an_error_in_a_task_is_raised_and_ends_the_others(client):
    with pytest.raises(ZeroDivisionError):
        on_dask(lambda: [*cluster.distribute(lambda item: 1 / item, range(100))])
    assert_nothing_is_left(client)


def test_a_time_limit_holds_when_the_workers_are_taken(client, rings):
    free = Event()
    taken = [client.submit(free.wait, workers=[each], pure=False) for each in client.nthreads()]
    while sum(client.run(lambda dask_worker: len(dask_worker.state.executing)).values()) < 2:
        time.sleep(0.01)
    try:
        with pytest.warns(ConvergenceWarning, match="model of a sample"):
            on_dask(LocalSVC(cell_size=300, max_time=0.3).fit, *rings)
    finally:
        free.set()
    client.gather(taken)


def test_a_task_hands_no_work_on(client):
    assert on_dask(lambda: joblib.Parallel()([joblib.delayed(cluster.workers)()])) == [0]


def test_a_search_survives_the_death_of_a_worker(client, rings, tmp_path):
    X, y = rings[0][::3], rings[1][::3]

    def fatal(estimator, X, y):
        if estimator.gamma == 0.3 and not (tmp_path / "died").exists():
            (tmp_path / "died").write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return estimator.score(X, y)

    grid = {"Cs": [1, 10], "gammas": [0.1, 0.3, 1], "cv": 3}
    with joblib.parallel_config(backend="dask"):
        there = SVCCV(**grid, scoring=fatal).fit(X, y)
    here = SVCCV(**grid).fit(X, y)
    assert int((tmp_path / "died").read_text()) != os.getpid()
    for fold in range(3):
        key = f"split{fold}_test_score"
        np.testing.assert_array_equal(there.cv_results_[key], here.cv_results_[key])
