"""The Crammer-Singer dual for a batch of small problems, on NumPy arrays or on tensors.

For each episode, with one row of A for each of k classes and one column for each of n examples,

    minimise tr(A K A') / 2 - <Y, A>  subject to  A <= U = C Y,  and columns that sum to 0.

With v the multipliers of the sums, those of the bounds are L = Y - A K - v, and A is optimal
when min(U - A, L) = 0. Newton's method on that equation guesses which variables are free and
solves for them exactly, usually in a few steps. It can cycle, so an interior-point method, which
cannot, takes over the episodes that it leaves. Both need one thing of a device: a `System`.

Arrays are float64. Nothing here branches on their values except through `_holds`.
"""

import warnings
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple, Protocol

import numpy as np

from widemargin.fewshot.arrays import namespace

_NEWTON_STEPS = 24
_INTERIOR_STEPS, _JUMP_EVERY, _JUMP_STEPS = 80, 6, 3
# Added to the systems, never to the problem, so a singular K factorises and the answer is unbiased.
_DAMPING = 1e-10
_ROUNDING = 1e-14


class System(Protocol):
    """Solves `X[c] (K + diag(D[c])) + v = R[c]` on the free variables, with `sum_c X[c] = s`.

    Other entries of X are 0. The Hessian is K once for each class, so this takes k inverses of
    size at most n and one Schur complement of size n, where a general solver sees size nk.
    """

    def __init__(self, K: Any, D: Any, free: Any) -> None: ...

    def solve(self, R: Any, s: Any) -> tuple[Any, Any]:
        """X (B, k, n) and v (B, 1, n), from R and s of those shapes."""


class Problem(NamedTuple):
    K: Any  # (B, n, n)
    Y: Any  # (B, k, n)
    U: Any  # (B, k, n)
    scale: Any  # (B, 1, n): turns a distance in A into one in the gradient
    damping: Any  # (B, k, n)
    system: type[System]


class Solution(NamedTuple):
    A: Any
    free: Any  # the variables that are off their bounds
    system: System  # factorised for those


def pose(K: Any, Y: Any, C: float, system: type[System]) -> Problem:
    scale = K.diagonal(0, 1, 2).clip(min=1 / C)[:, None]
    return Problem(K, Y, C * Y, scale, 0 * Y + _DAMPING * scale, system)


def _sums(A: Any) -> Any:
    return A.sum(1)[:, None]


def _multipliers(problem: Problem, A: Any, v: Any) -> Any:
    return problem.Y - A @ problem.K - v


def _free_variables(problem: Problem, A: Any, L: Any) -> Any:
    """Those farther from their bound than their multiplier is from 0; at least one a column."""
    room = problem.scale * (problem.U - A) - L
    return (room > 0) | (room == namespace(room).amax(room, 1)[:, None])


def _newton(
    problem: Problem, A: Any, v: Any, free: Any, steps: int, steps_between_looks: int
) -> tuple[Solution, Any]:
    """Solve with only the `free` variables off their bounds, until that guess repeats."""
    for step in range(1, steps + 1):
        system = problem.system(problem.K, problem.damping, free)
        A = namespace(A).where(free, A, problem.U)
        dA, dv = system.solve(_multipliers(problem, A, v), -_sums(A))
        A, v = A + dA, v + dv
        L = _multipliers(problem, A, v)
        guess = _free_variables(problem, A, L)
        if step == steps or (step % steps_between_looks == 0 and _holds(guess == free)):
            break
        free = guess
    dA, dv = system.solve(L, -_sums(A))  # this removes the damping
    return Solution(A + dA, free, system), v + dv


def _excess(problem: Problem, A: Any, v: Any, tol: float) -> Any:
    """Each episode's largest violation, in units of `tol`, with shape (B, 1, 1)."""
    xp, (K, _, U, scale, *_), L = namespace(A), problem, _multipliers(problem, A, v)
    violation = xp.maximum(abs(xp.minimum(scale * (U - A), L)), scale * abs(_sums(A)))
    # Large features put a floor under what float64 can tell from zero.
    floor = _ROUNDING * _sums(xp.minimum(abs(A), _sums(U))) @ abs(K)
    return xp.amax(violation / (tol + floor), (1, 2))[:, None, None]


def _holds(condition: Any) -> bool:
    """The only place where a value is read, which makes a GPU wait."""
    return bool(condition.all())


def _central_path(problem: Problem) -> Iterator[tuple[Any, Any, Any]]:
    """A, v and L after each step of Mehrotra's predictor and corrector."""
    xp, K, U = namespace(problem.K), problem.K, problem.U
    slack = xp.ones_like(U) * _sums(U) / U.shape[1]  # U - A, kept apart so that it stays positive
    A = U - slack
    v = -2 * xp.amax(abs(_multipliers(problem, A, 0)), 1)[:, None] - 1
    L = _multipliers(problem, A, v)

    def direction(products: Any) -> tuple[Any, Any, Any, Any]:
        """The step towards `slack * L = products`, and the inverse of its longest length."""
        dA, dv = system.solve(_multipliers(problem, A, v) - products / slack, -_sums(A))
        dL = (products + L * dA) / slack - L
        return dA, dv, dL, xp.amax(xp.maximum(dA / slack, -dL / L), (1, 2))[:, None, None]

    def mean(products: Any) -> Any:
        return products.mean((1, 2))[:, None, None]

    while True:
        system = problem.system(K, L / slack + problem.damping, U >= 0)
        dA, _, dL, limit = direction(0.0)
        length, gap = 1 / limit.clip(min=1), mean(slack * L)
        centring = (mean((slack - length * dA) * (L + length * dL)) / gap) ** 3
        dA, dv, dL, limit = direction(gap * centring.clip(min=1e-3) + length * dA * dL)
        length = 1 / (limit / 0.99).clip(min=1)
        A, v, L, slack = A + length * dA, v + length * dv, L + length * dL, slack - length * dA
        yield A, v, L


def _interior(problem: Problem, first: Solution, excess: Any, tol: float) -> Solution:
    """Follow the central path, and every few steps try to jump from it to the exact solution."""
    xp, (best, best_free, _) = namespace(excess), first
    excess = xp.nan_to_num(excess, nan=float("inf"))
    for A, v, L in islice(_central_path(problem), _JUMP_EVERY, _INTERIOR_STEPS, _JUMP_EVERY):
        free = _free_variables(problem, A, L)
        jump, w = _newton(problem, A, v, free, _JUMP_STEPS, _JUMP_STEPS)
        for offer in ((jump.A, w, jump.free), (A, v, free)):
            offered = _excess(problem, offer[0], offer[1], tol)
            better = (excess > 1) & (offered < excess)  # never true of NaN
            best, excess = xp.where(better, offer[0], best), xp.where(better, offered, excess)
            best_free = xp.where(better, offer[2], best_free)
        if _holds(excess <= 1):
            break
    else:
        warnings.warn(
            f"The SVM head stopped at {float(excess.max()):.3g} times its tolerance. "
            "Scale the features down, or raise ridge.",
            RuntimeWarning,
            stacklevel=2,
        )
    return Solution(best, best_free, problem.system(problem.K, problem.damping, best_free))


@np.errstate(all="ignore")  # a step that overflows is rejected, and is no news to the caller
def solve(problem: Problem, tol: float, steps_between_looks: int = 1) -> Solution:
    """Solve every episode to `tol`, looking at the progress only every so many steps."""
    solution, v = _newton(
        problem, 0 * problem.U, 0, problem.U >= 0, _NEWTON_STEPS, steps_between_looks
    )
    excess = _excess(problem, solution.A, v, tol)
    if _holds(excess <= 1):
        return solution
    if not _holds(namespace(excess).isfinite(problem.K)):
        raise ValueError("The support features hold NaN or infinity.")
    return _interior(problem, solution, excess, tol)


def differentiate(problem: Problem, solution: Solution, slope: Any) -> Any:
    """Z such that, if a loss has gradient `slope` in A, its gradient in K is -A'Z.

    The optimality conditions of the free variables are linear in A, so Z solves the same
    equations, with `slope` for Y and the other variables held at 0.
    """
    Z, v = solution.system.solve(slope, 0 * problem.scale)
    return Z + solution.system.solve(slope - Z @ problem.K - v, -_sums(Z))[0]  # less the damping
