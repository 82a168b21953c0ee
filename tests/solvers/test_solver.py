import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics.pairwise import pairwise_kernels

from benchmarks.evaluator import judge
from tests.reference import solve_dual
from widemargin import SVC
from widemargin.fitting.data import TrainingSet
from widemargin.fitting.fit import fit_models
from widemargin.fitting.formulations.margins import SoftMargin
from widemargin.fitting.kernel_session import KernelSession, Settings
from widemargin.kernels.choice import make_gram
from widemargin.kernels.function import KernelFunction
from widemargin.runtime.threads import ThreadPool
from widemargin.solvers import driver
from widemargin.solvers.newton import newton
from widemargin.solvers.problem import HIGH, LOW, TARGET, B, G, Limits, Problems
from widemargin.solvers.report import GAP, STATUS, STEPS, Status
from widemargin.solvers.warm_start import balance


def random_problem(random, n, groups, size):
    low, high = -size * random.random(n), size * random.random(n)
    target = random.normal(size=n)
    state = np.array([np.zeros(n), target, low, high, np.arange(n) % groups, target])
    problems = Problems(np.arange(n), np.array([0, n]), np.arange(n), state, groups)
    membership = state[4] == np.arange(groups)[:, None]
    sums = membership @ high * random.random(groups) / 2
    balance(problems, sums[None])
    return state, membership, sums


@given(
    kind=st.sampled_from(["poly", "rbf"]),
    n=st.integers(4, 180),
    groups=st.integers(1, 2),
    size=st.sampled_from([0.01, 1.0, 1000.0]),
    shrinking=st.booleans(),
    seed=st.integers(0, 999),
)
def test_small_blocks_reach_the_optimum_of_any_box(kind, n, groups, size, shrinking, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, 3))
    K = pairwise_kernels(X, metric=kind, filter_params=True, gamma=0.5, degree=2, coef0=1)
    state, membership, sums = random_problem(random, n, groups, size)
    target, low, high = state[[TARGET, LOW, HIGH]]
    gram = make_gram(KernelFunction(kind, 0.5, 2, 1.0), X, 0)
    limits = Limits(1e-6, max_block=64, shrinking=shrinking)
    report, _, _ = driver.solve(gram, np.arange(n), state, groups, limits, ThreadPool())

    b, optimum = state[B], solve_dual(K, target, low, high, membership, sums)
    assert report[STATUS] == Status.CONVERGED
    assert ((low <= b) & (b <= high)).all()
    np.testing.assert_allclose(membership @ b, sums, atol=1e-9 * size)
    excess, noise = b @ K @ b / 2 - target @ b - optimum, 1e-7 * (1 + abs(optimum))
    assert -noise <= excess <= report[GAP] + noise
    assert report[GAP] <= 1e-6 * n * size


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("rank", [3, 60])
def test_newton_descends_and_keeps_its_accounts(groups, rank):
    random = np.random.default_rng(rank)
    X = random.normal(size=(40, rank))
    K, (state, membership, sums) = X @ X.T, random_problem(random, 40, groups, 1.0)
    target, before = state[G].copy(), state[B].copy()
    state[G] -= K @ before
    newton(K, state)
    b = state[B]
    assert b @ K @ b / 2 - target @ b < before @ K @ before / 2 - target @ before
    np.testing.assert_allclose(state[G], target - K @ b, atol=1e-9)
    np.testing.assert_allclose(membership @ b, sums, atol=1e-12)


@pytest.mark.parametrize("rows", [300, 1500])
def test_a_rising_c_starts_from_the_last_solution_and_reaches_the_same_optimum(rings, rows):
    X, y = (part[:: 6000 // rows] for part in rings)
    data = TrainingSet(X, y, np.ones(rows), None, np.arange(2), np.ones(2))
    path = [SoftMargin(C) for C in (4, 4.2)]
    with KernelSession(KernelFunction("rbf", 0.2), X, Settings()) as session:
        [[_, warm]], [[cold]] = (fit_models(session, each, [data]) for each in (path, path[1:]))
    assert warm.report[0, STEPS] < 0.9 * cold.report[0, STEPS]
    with ThreadPool() as pool:
        ours, expected = (model.on(X).decide(X, np.ravel, pool) for model in (warm, cold))
    np.testing.assert_allclose(ours, expected, atol=5e-3)


def test_many_free_variables_share_one_large_tile():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(2600, 8)), random.integers(2, size=2600)
    one, two = (SVC(C=10, gamma=0.5, n_jobs=threads).fit(X, y) for threads in (1, 2))
    np.testing.assert_array_equal(one.dual_coef_, two.dual_coef_)
    assert judge(one, X, y).violation <= one.tol
    cramped = SVC(C=10, gamma=0.5, cache_size=10).fit(X, y)
    assert one.n_kernel_values_ < cramped.n_kernel_values_ / 2
