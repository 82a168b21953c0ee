"""The kernels themselves: on a card if there is one, and otherwise in Triton's interpreter."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics.pairwise import pairwise_kernels

from tests.reference import solve_dual
from tests.solvers.test_solver import random_problem
from widemargin.cuda import find_gpu, gram
from widemargin.cuda.batcher import Batcher
from widemargin.cuda.solving import ProductJob, SmoJob
from widemargin.kernels.function import KernelFunction
from widemargin.runtime.threads import ThreadPool
from widemargin.solvers.problem import B, G


def make(kind, X):
    K = pairwise_kernels(X, metric=kind, filter_params=True, gamma=0.03, degree=3, coef0=0.5)
    return gram.CudaGram(KernelFunction(kind, 0.03, 3, 0.5), X, find_gpu("cuda")), K


@pytest.mark.parametrize(
    ("kind", "precision", "stored"),
    [
        ("rbf", np.float32, False),
        ("rbf", np.float64, False),
        ("poly", np.float32, True),
        ("sigmoid", np.float64, False),
    ],
)
def test_tiles_and_products(kind, precision, stored, monkeypatch):
    if not stored:
        monkeypatch.setattr(gram, "free_bytes", lambda card: 0)
    random = np.random.default_rng(0)
    X = random.normal(size=(150, 37)) * (random.random((150, 37)) < 0.5)
    card, K = make(kind, sp.csr_array(X) if kind == "poly" else X)
    error, rows = 30 * np.finfo(precision).eps * abs(K).max(), random.permutation(150)[:131]
    np.testing.assert_allclose(
        card.tile(rows, precision, ThreadPool())[:, :131], K[rows][:, rows], atol=error
    )
    jobs = [
        ProductJob(
            random.integers(150, size=n), random.integers(150, size=m), random.normal(size=m)
        )
        for n, m in [(140, 3), (0, 5), (5, 0), (2, 1100)]
    ]
    for job, sums in zip(jobs, card.products(jobs, precision), strict=True):
        np.testing.assert_allclose(sums, K[job.rows][:, job.columns] @ job.weights, atol=30 * error)


@pytest.mark.parametrize(("groups", "precision"), [(1, np.float32), (2, np.float64)])
def test_one_launch_solves_several_problems(groups, precision):
    random = np.random.default_rng(groups)
    card, K = make("rbf", 4 * random.normal(size=(40, 3)))
    posed = [random_problem(random, n, groups, 1.0) for n in (25, 6, 30)]
    jobs, targets = [], [state[G].copy() for state, *_ in posed]
    for (state, *_), limit in zip(posed, (999, 999, 3), strict=True):
        rows = random.permutation(40)[: state.shape[1]]
        state[G] -= K[rows][:, rows] @ state[B]
        jobs.append(SmoJob(rows, state, 1e-4, limit))
    assert card.step(jobs, groups, precision)[2] == 3
    for job, (state, membership, sums), target in zip(jobs, posed, targets, strict=True):
        own, b = K[job.rows][:, job.rows], state[B]
        np.testing.assert_allclose(state[G], target - own @ b, atol=1e-5)
        np.testing.assert_allclose(membership @ b, sums, atol=1e-12)
        optimum = solve_dual(own, target, *state[2:4], membership, sums)
        assert (b @ own @ b / 2 - target @ b < optimum + 1e-6) == (job.limit > 3)


def test_equal_rows_are_found():
    X = np.random.default_rng(0).integers(3, size=(60, 3)) * 1.0
    firsts = [(row == X).all(axis=1).argmax() for row in X]
    assert make("rbf", X)[0].representatives().tolist() == firsts


def test_requests_that_wait_share_a_launch_and_its_failure():
    batcher, sizes = Batcher(), []

    def launch(factor, jobs):
        while not sizes and len(next(iter(batcher._waiting.values()), [])) + len(jobs) < 6:
            threading.Event().wait(0.001)
        sizes.append(len(jobs))
        return [factor // job for job in jobs]

    with ThreadPool(6) as pool:
        results = pool.map(lambda job: batcher.run(launch, (60,), [job]), range(1, 7), 6)
    assert results == [[60], [30], [20], [15], [12], [10]]
    assert len(sizes) <= 2
    with pytest.raises(ZeroDivisionError):
        batcher.run(launch, (1,), [0])
    assert batcher.run(launch, (1,), [1]) == [1]


def test_they_compile_for_hopper(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    script = Path(__file__).with_name("compile_for_hopper.py")
    subprocess.run([sys.executable, script], env=environment, check=True)
