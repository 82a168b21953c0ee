"""The Crammer-Singer dual for a batch of small problems, on NumPy arrays or on tensors.

For each episode, with one row of A for each of k classes and one column for each of n examples,

    minimise tr(A K A') / 2 - <Y, A>  subject to  A <= U = C Y,  and columns that sum to 0.

With v the multipliers of the sums, those of the bounds are L = Y - A K - v, and A is optimal
when min(U - A, L) = 0. Newton's method on that equation guesses which variables are free and
solves for them exactly, usually in a few steps. It can cycle, so an interior-point method, which
cannot, takes over the episodes that it leaves. Both need one thing of a device: a `System`.

Arrays are float64. Nothing here branches on their values except `_Search.finished`.
"""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from widemargin.fewshot.arrays import namespace

_NEWTON_STEPS = 24
_INTERIOR_ROUNDS, _INTERIOR_STEPS = 12, 6
# Added to the systems, never to the problem, so a singular K factorises and the answer is unbiased.
_DAMPING = 1e-10
_ROUNDING = 1e-14


class System(Protocol):
    """Solves `X[c] (K + diag(D[c])) + v = R[c]` on the free variables, with `sum_c X[c] = s`.

    Other entries of X are 0. The Hessian is K once for each class, so this takes k inverses of
    size at most n and one Schur complement of size n, where a general solver sees size nk.
    Episodes that are not `wanted` may be skipped.
    """

    def __init__(self, K: Any, D: Any, free: Any, wanted: Any) -> None: ...

    def solve(self, R: Any, s: Any) -> tuple[Any, Any]:
        """X (B, k, n) and v (B, 1, n), from R and s of those shapes."""


class Problem(NamedTuple):
    K: Any  # (B, n, n)
    Y: Any  # (B, k, n)
    U: Any  # (B, k, n)
    scale: Any  # (B, 1, n): turns a distance in A into one in the gradient
    system: Callable[[Any, Any, Any, Any], System]


class Point(NamedTuple):
    A: Any
    v: Any
    L: Any


class Solution(NamedTuple):
    A: Any
    free: Any
    system: System


def pose(K: Any, Y: Any, C: float, system: type[System]) -> Problem:
    return Problem(K, Y, C * Y, K.diagonal(0, 1, 2).clip(min=1 / C)[:, None], system)


def _sums(A: Any) -> Any:
    return A.sum(1)[:, None]


def _point(problem: Problem, A: Any, v: Any) -> Point:
    return Point(A, v, problem.Y - A @ problem.K - v)


def _free_variables(problem: Problem, point: Point) -> Any:
    """Those farther from their bound than their multiplier is from 0; at least one a column."""
    room = problem.scale * (problem.U - point.A) - point.L
    return (room > 0) | (room == namespace(room).amax(room, 1)[:, None])


def _factorise(problem: Problem, free: Any, wanted: Any, barrier: Any = None) -> System:
    barrier = namespace(free).zeros_like(problem.U) if barrier is None else barrier
    return problem.system(problem.K, barrier + _DAMPING * problem.scale, free, wanted)


def _newton_step(problem: Problem, point: Point, free: Any, system: System) -> Point:
    """The optimum when only the `free` variables may leave their bounds. Repeating refines it."""
    A, v, L = _point(problem, namespace(free).where(free, point.A, problem.U), point.v)
    dA, dv = system.solve(L, -_sums(A))
    return _point(problem, A + dA, v + dv)


def _origin(problem: Problem) -> Point:
    return Point(0 * problem.Y, 0 * problem.scale, problem.Y)


def differentiate(problem: Problem, solution: Solution, slope: Any) -> Any:
    """Z such that, if a loss has gradient `slope` in A, its gradient in K is -A'Z.

    The optimality conditions of the free variables are linear in A, so Z solves the same
    equations, with `slope` for Y and the other variables held at 0.
    """
    adjoint = problem._replace(Y=slope, U=0 * problem.U)
    point = _origin(adjoint)
    for _ in range(2):  # the second step removes the damping
        point = _newton_step(adjoint, point, solution.free, solution.system)
    return point.A


class _Search:
    """The best point found for each episode, and its largest violation in units of `tol`."""

    def __init__(self, problem: Problem, tol: float) -> None:
        self.problem, self.tol, self.xp = problem, tol, namespace(problem.K)
        self.best = _origin(problem)
        self.excess = self.xp.full_like(problem.K[:, 0, 0], float("inf"))

    @property
    def wanted(self) -> Any:
        return self.excess > 1

    def finished(self) -> bool:
        return not self.wanted.any()

    def offer(self, point: Point, wanted: Any) -> None:
        xp, (K, _, U, scale, _), (A, _, L) = self.xp, self.problem, point
        violation = xp.maximum(abs(xp.minimum(scale * (U - A), L)), scale * abs(_sums(A)))
        # Large features put a floor under what float64 can tell from zero.
        floor = _ROUNDING * _sums(xp.minimum(abs(A), _sums(U))) @ abs(K)
        excess = xp.amax(violation / (self.tol + floor), (1, 2))
        better = wanted & (excess < self.excess)  # never true of NaN
        self.excess = xp.where(better, excess, self.excess)
        pairs = zip(point, self.best, strict=True)
        self.best = Point(*(xp.where(better[:, None, None], new, old) for new, old in pairs))

    def newton(self, point: Point, free: Any, steps: int, steps_between_looks: int) -> bool:
        """Whether every episode was seen to be solved."""
        for step in range(1, steps + 1):
            system = _factorise(self.problem, free, self.wanted)
            point = _newton_step(self.problem, point, free, system)
            self.offer(point, self.wanted)
            if step % steps_between_looks == 0 and self.finished():
                return True
            free = _free_variables(self.problem, point)
        return False


def _interior_step(problem: Problem, point: Point, slack: Any, wanted: Any) -> tuple[Point, Any]:
    """Mehrotra's predictor and corrector. `slack`, U - A, and `point.L` stay positive."""
    xp, (A, v, L) = namespace(slack), point
    system = _factorise(problem, xp.ones_like(slack) > 0, wanted, L / slack)
    residual = _point(problem, A, v).L

    def direction(products: Any) -> tuple[Any, Any, Any, Any]:
        """The step towards `slack * L = products`, and the inverse of its longest length."""
        dA, dv = system.solve(residual - products / slack, -_sums(A))
        dL = (products + L * dA) / slack - L
        return dA, dv, dL, xp.amax(xp.maximum(dA / slack, -dL / L), (1, 2))[:, None, None]

    def mean(products: Any) -> Any:
        return products.mean((1, 2))[:, None, None]

    dA, _, dL, limit = direction(0.0)
    length, gap = 1 / limit.clip(min=1), mean(slack * L)
    centring = (mean((slack - length * dA) * (L + length * dL)) / gap) ** 3
    dA, dv, dL, limit = direction(gap * centring.clip(min=1e-3) + length * dA * dL)
    length = 1 / (limit / 0.99).clip(min=1)
    return Point(A + length * dA, v + length * dv, L + length * dL), slack - length * dA


def _interior(search: _Search, steps_between_looks: int) -> bool:
    """Follow the central path, and every few steps try to jump from it to the exact solution."""
    problem, xp = search.problem, search.xp
    slack = xp.ones_like(problem.U) * _sums(problem.U) / problem.U.shape[1]
    A, _, L = _point(problem, problem.U - slack, 0)
    v = -2 * xp.amax(abs(L), 1)[:, None] - 1
    point = Point(A, v, L - v)
    for _ in range(_INTERIOR_ROUNDS):
        for _ in range(_INTERIOR_STEPS):
            point, slack = _interior_step(problem, point, slack, search.wanted)
        near = _point(problem, point.A, point.v)
        search.newton(near, _free_variables(problem, point), 3, steps_between_looks)
        search.offer(near, search.wanted)
        if search.finished():
            return True
    return False


def solve(problem: Problem, tol: float, steps_between_looks: int = 1) -> Solution:
    """Solve every episode to `tol`. An episode's answer does not depend on the others.

    Looking at whether all are solved makes a GPU wait, so there it is done only now and then.
    """
    search, xp = _Search(problem, tol), namespace(problem.K)
    if not search.newton(search.best, problem.Y >= 0, _NEWTON_STEPS, steps_between_looks):
        if not xp.isfinite(problem.K).all():
            raise ValueError("The support features hold NaN or infinity.")
        if not _interior(search, steps_between_looks):
            warnings.warn(
                f"The SVM head stopped at {float(search.excess.max()):.3g} times its tolerance. "
                "Scale the features down, or raise ridge.",
                RuntimeWarning,
                stacklevel=2,
            )
    # The gradient needs this system anyway, and one more step with it removes the damping.
    free, everyone = _free_variables(problem, search.best), search.excess >= 0
    system = _factorise(problem, free, everyone)
    search.offer(_newton_step(problem, search.best, free, system), everyone)
    return Solution(search.best.A, free, system)
