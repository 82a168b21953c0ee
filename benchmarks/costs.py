"""The rates of the cost model, beside timings of the same work on this machine, on one thread."""

import timeit

import numpy as np
import scipy.sparse as sp

from benchmarks.timing import print_header, print_row
from widemargin.kernels.choice import make_gram
from widemargin.kernels.design import Design
from widemargin.kernels.function import KernelFunction
from widemargin.runtime import costs
from widemargin.runtime.blas import serial_blas
from widemargin.runtime.threads import ThreadPool
from widemargin.solvers.block import Block
from widemargin.solvers.linear.lagrangian import solve_symmetric
from widemargin.solvers.newton import newton
from widemargin.solvers.problem import HIGH, LOW, STATE_ROWS, G

_ROWS = 4000


def _row(name, model, work, count=1):
    seconds = min(timeit.repeat(work, number=1, repeat=7)) / count
    print_row(name, f"{model:.1e}", f"{seconds:.1e}", f"{seconds / model:.1f}")


def _kernel_values(random, pool):
    rows, weights = np.arange(_ROWS), random.normal(size=_ROWS)
    wide = random.normal(size=(_ROWS, 300))
    for name, kind, X in [
        ("10 features", "rbf", wide[:, :10].copy()),
        ("300 features", "rbf", wide),
        ("30 of 300 features", "rbf", wide * (random.random(wide.shape) < 0.1)),
        ("stored", "precomputed", wide @ wide.T),
    ]:
        gram = make_gram(KernelFunction(kind, 0.01), X, 0)
        product = lambda: gram.product(rows, rows, weights, np.float32, pool)  # noqa: B023, E731
        _row(f"kernel value, {name}", gram.seconds_per_value, product, _ROWS**2)


def _blocks(random, pool):
    n, gram = 500, make_gram(KernelFunction("rbf", 0.1), random.normal(size=(500, 8)), 0)
    tile, state = gram.tile(np.arange(n), np.float32, pool), np.zeros((STATE_ROWS, n))
    state[G], state[LOW], state[HIGH] = random.normal(size=n), -1e6, 1e6
    steps = lambda: Block.on_tile(tile, state.copy(), 1, 5000).solve(0, bool)  # noqa: E731
    _row("SMO step, for each variable", costs.SMO_VARIABLE, steps, 5000 * n)
    _row(f"Newton step on {n} variables", costs.block_newton(n), lambda: newton(tile, state.copy()))


def _linear(random, pool):
    rows, dense = np.arange(_ROWS), random.normal(size=(_ROWS, 200))
    for name, X in [("dense", dense), ("sparse", sp.csr_array(dense * (dense > 1.3)))]:
        design = Design(X, centre=False)
        times = lambda: design.times(rows, dense[0], pool)  # noqa: B023, E731
        moments = lambda: design.moments(rows, np.ones(_ROWS), pool)  # noqa: B023, E731
        _row(f"row times w, {name}", design.seconds_per_row, times, _ROWS)
        _row(f"row's outer product, {name}", design.seconds_per_moment, moments, _ROWS)
    system = dense.T @ dense
    _row("Cholesky of 200", costs.cholesky(200), lambda: solve_symmetric(system, dense[0]))


def rates(folder, wanted):
    print_header("work", "model, s", "timed, s", "ratio")
    with serial_blas():
        for part in (_kernel_values, _blocks, _linear):
            part(np.random.default_rng(0), ThreadPool())
