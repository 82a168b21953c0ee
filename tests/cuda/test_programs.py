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

from widemargin.cuda import descent, find_gpu, gram
from widemargin.cuda.batcher import Batcher
from widemargin.cuda.solving import _joined, _Request
from widemargin.kernels.function import KernelFunction
from widemargin.runtime.threads import ThreadPool
from widemargin.solvers.problem import B, G, Limits, Problems


def make(kind, X):
    K = pairwise_kernels(X, metric=kind, filter_params=True, gamma=0.03, degree=3, coef0=0.5)
    return gram.CudaGram(KernelFunction(kind, 0.03, 3, 0.5), X, find_gpu("cuda")), K


@pytest.mark.parametrize(
    ("kind", "precision"),
    [("rbf", np.float32), ("rbf", np.float64), ("poly", np.float32), ("sigmoid", np.float64)],
)
def test_tiles_and_products(kind, precision):
    random, pool = np.random.default_rng(0), ThreadPool()
    X = random.normal(size=(150, 37)) * (random.random((150, 37)) < 0.5)
    card, K = make(kind, sp.csr_array(X) if kind == "poly" else X)
    error, rows = 30 * np.finfo(precision).eps * abs(K).max(), random.permutation(150)[:131]
    tile = card.tile(rows, precision, pool)
    np.testing.assert_allclose(tile[:, :131], K[rows][:, rows], rtol=0, atol=error)
    for shape in [(140, 3), (0, 5), (5, 0), (2, 300)]:
        rows, columns = (random.integers(150, size=n) for n in shape)
        weights = random.normal(size=len(columns))
        sums = card.product(rows, columns, weights, precision, pool)
        np.testing.assert_allclose(sums, K[rows][:, columns] @ weights, rtol=0, atol=30 * error)


@pytest.mark.parametrize("groups", [1, 2])
def test_one_batch_solves_problems_on_different_matrices(groups):
    random, requests, matrices = np.random.default_rng(groups), [], []
    for n in (14, 5):
        card, K = make("rbf", 8 * random.normal(size=(20, 3)))
        rows, (low, high) = random.permutation(20)[:n], random.random((2, n)) * [[-1], [1]]
        state = np.array([high / 3, 0 * low, low, high, np.arange(n) % groups, random.random(n)])
        requests.append(_Request(card.accelerator, Problems.single(rows, state, groups), print))
        matrices.append(K[rows][:, rows])
    batch = _joined(requests, find_gpu("cuda"))
    descent.Descent(batch, 64, Limits(1e-4), lambda progress: None).run(warm=True)
    solved = np.split(batch.state.cpu().numpy(), [14], axis=1)
    for request, K, state in zip(requests, matrices, solved, strict=True):
        (start, _, low, high, group, target), b = request.problems.state, state[B]
        g = target - K @ b
        np.testing.assert_allclose(state[G], g, rtol=0, atol=1e-12)
        assert ((low <= b) & (b <= high)).all()
        for own in group == np.arange(groups)[:, None]:
            assert b[own].sum() == pytest.approx(start[own].sum(), abs=1e-12)
            assert g[own & (b < high)].max() - g[own & (b > low)].min() <= 1e-4


def test_equal_rows_are_found():
    X = np.random.default_rng(0).integers(3, size=(60, 3)) * 1.0
    firsts = [(row == X).all(axis=1).argmax() for row in X]
    assert make("rbf", X)[0].representatives().tolist() == firsts


def test_requests_that_wait_share_a_batch_and_its_failure():
    batcher, sizes = Batcher(), []

    def serve(jobs):
        while not sizes and len(batcher._waiting.get("key", [])) + len(jobs) < 6:
            threading.Event().wait(0.001)
        sizes.append(len(jobs))
        return [60 // job for job in jobs]

    with ThreadPool(6) as pool:
        results = pool.map(lambda job: batcher.run(serve, "key", job), range(1, 7), 6)
    assert results == [60, 30, 20, 15, 12, 10]
    assert len(sizes) <= 2
    with pytest.raises(ZeroDivisionError):
        batcher.run(serve, "key", 0)
    assert batcher.run(serve, "key", 1) == 60


def test_they_compile_for_hopper(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    script = Path(__file__).with_name("compile_for_hopper.py")
    subprocess.run([sys.executable, script], env=environment, check=True)
