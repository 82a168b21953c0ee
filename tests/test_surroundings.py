"""Processes, read-only places and sudden ends."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
import scipy.sparse as sp

import widemargin
from widemargin import SVC, SVR, LinearSVC, load, save

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses fork and signals")


def fitted(X, y):
    return SVC(n_jobs=2).fit(X, y).dual_coef_


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_and_loky_workers_give_the_same_model(rings):
    here = fitted(*rings)  # so the parent's threads have run before the fork
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(fitted, rings).get(120), here)
    mapped = joblib.Parallel(2, max_nbytes=1)  # its workers get read-only memory maps
    for there in mapped(joblib.delayed(fitted)(*rings) for _ in range(2)):
        np.testing.assert_array_equal(there, here)


@pytest.mark.parametrize("estimator", [SVC(), SVR(), SVC(kernel="linear"), LinearSVC()], ids=repr)
@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_read_only_arrays(digits, estimator, form):
    X, y, weights = form(digits[0][:600]), digits[1][:600].copy(), np.ones(600)
    expected = estimator.fit(X, y, weights).predict(X)
    for array in (y, weights, *((X.data, X.indices, X.indptr) if sp.issparse(X) else (X,))):
        array.flags.writeable = False
    np.testing.assert_array_equal(estimator.fit(X, y, weights).predict(X), expected)


def test_an_install_with_nowhere_to_write(tmp_path):
    """A file stands where each cache folder would go, which stops even root."""
    package = tmp_path / "widemargin"
    shutil.copytree(Path(widemargin.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    for folder in [package, *(path for path in package.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()
    before = sorted(tmp_path.rglob("*"))
    environment = {"PYTHONPATH": str(tmp_path), "HOME": str(package / "__pycache__")}
    script = (
        "import widemargin as wm;"
        "print(wm.__file__, wm.SVC().fit([[0], [1]], [5, 7]).predict([[0.9]])[0])"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed == f"{package / '__init__.py'} 7\n"
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_kill_during_a_save_leaves_the_old_model(iris, tmp_path):
    def save_and_die():
        os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
        save(SVC(C=2).fit(*iris), tmp_path / "model.wm")

    save(SVC().fit(*iris), tmp_path / "model.wm")
    child = multiprocessing.get_context("fork").Process(target=save_and_die)
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    assert load(tmp_path / "model.wm").C == 1


def test_a_backend_that_cannot_stream_results(digits):
    here = SVC().fit(*digits)
    with joblib.parallel_config(backend="multiprocessing", n_jobs=2):
        np.testing.assert_array_equal(SVC().fit(*digits).dual_coef_, here.dual_coef_)
