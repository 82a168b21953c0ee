import os
import signal

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster

from widemargin import SVC, SVCCV


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        yield client


def test_class_pairs_on_a_cluster_give_the_same_model(client, digits):
    here = SVC(probability=True, random_state=0).fit(*digits)
    with joblib.parallel_config(backend="dask"):
        there = SVC(probability=True, random_state=0).fit(*digits)
    assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 6
    for name in ("support_", "dual_coef_", "intercept_", "probA_"):
        np.testing.assert_array_equal(getattr(there, name), getattr(here, name))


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
