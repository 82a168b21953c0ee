"""The Crammer-Singer dual for a batch of small problems, on NumPy arrays or on tensors.

For each episode, with one row of A for each of k classes and one column for each of n examples,

    minimise tr(A K A') / 2 - <Y, A>  subject to  A <= U = Y,  and columns that sum to 0.

That is the problem at C = 1. For another C, solve it with C K and multiply A by C.

With v the multipliers of the sums, those of the bounds are L = Y - A K - v, and A is optimal
when min(U - A, L) = 0. Newton's method on that equation guesses which variables are free and
solves for them exactly, usually in a few steps. It can cycle, so an interior-point method, which
cannot, takes over the episodes that it leaves. Both need one thing of a device: a `KKTSystem`.

Arrays are float64. Nothing here branches on their values except through `_holds`.
"""

import warnings
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple, Protocol

import numpy as np

from widemargin.fewshot.arrays import namespace

_NEWTON_STEPS = 24
_INTERIOR_STEPS, _CROSS_EVERY, _CROSS_STEPS = 80, 6, 3  # CROSS is for the crossover
# Added to the systems, never to the problem, so a singular K factorises and the answer is unbiased.
_DAMPING = 1e-10
_ROUNDING = 1e-14


class KKTSystem(Protocol):
    """Solves `X[c] (K + diag(D[c])) + v = R[c]` on the free variables, with `sum_c X[c] = s`.

    Other entries of X are 0. The Hessian is K once for each class, so this takes k inverses of
    size at most n and one Schur complement of size n, where a general solver sees size nk.
    """

    def __init__(self, K: Any, D: Any, free: Any) -> None: ...

    def solve(self, R: Any, s: Any) -> tuple[Any, Any]:
        """X (B, k, n) and v (B, 1, n), from R and s of those shapes."""


class Duals(NamedTuple):
    K: Any  # (B, n, n)
    Y: Any  # (B, k, n)
    U: Any  # (B, k, n)
    scale: Any  # (B, 1, n): turns a distance in A into one in the gradient
    damping: Any  # (B, k, n)
    system: type[KKTSystem]


class Optima(NamedTuple):
    A: Any
    free: Any  # the variables that are off their bounds


def _scale(K: Any) -> Any:
    return K.diagonal(0, 1, 2).clip(min=1)[:, None]


def pose(K: Any, Y: Any, system: type[KKTSystem]) -> Duals:
    """A class without examples is no rival. As v <= 1, a Y of 2 holds its row of A at U = 0."""
    scale, absent = _scale(K), Y.sum(2)[..., None] == 0
    return Duals(K, Y + 2 * absent, Y, scale, 0 * Y + _DAMPING * scale, system)


def _sums(A: Any) -> Any:
    return A.sum(1)[:, None]


def _multipliers(problem: Duals, A: Any, v: Any) -> Any:
    return problem.Y - A @ problem.K - v


def _free_variables(problem: Duals, A: Any, L: Any) -> Any:
    """The inactive set: where scale (U - A) > L, and at least one variable in each column."""
    room = problem.scale * (problem.U - A) - L
    return (room > 0) | (room == namespace(room).amax(room, 1)[:, None])


def _newton(
    problem: Duals, A: Any, v: Any, free: Any, steps: int, check_every: int
) -> tuple[Optima, Any]:
    """Solve with only the `free` variables off their bounds, until that guess repeats."""
    for step in range(1, steps + 1):
        system = problem.system(problem.K, problem.damping, free)
        A = namespace(A).where(free, A, problem.U)
        dA, dv = system.solve(_multipliers(problem, A, v), -_sums(A))
        A, v = A + dA, v + dv
        L = _multipliers(problem, A, v)
        guess = _free_variables(problem, A, L)
        if step == steps or (step % check_every == 0 and _holds(guess == free)):
            break
        free = guess
    dA, dv = system.solve(L, -_sums(A))  # this removes the damping
    return Optima(A + dA, free), v + dv


def _residual(problem: Duals, A: Any, v: Any, tol: float) -> Any:
    """Each episode's largest violation, in units of `tol`, with shape (B, 1, 1)."""
    xp, (K, _, U, scale, *_), L = namespace(A), problem, _multipliers(problem, A, v)
    violation = xp.maximum(abs(xp.minimum(scale * (U - A), L)), scale * abs(_sums(A)))
    # Large features put a floor under what float64 can tell from zero.
    floor = _ROUNDING * _sums(xp.minimum(abs(A), _sums(U))) @ abs(K)
    return xp.amax(violation / (tol + floor), (1, 2))[:, None, None]


def _holds(condition: Any) -> bool:
    """The only place where a value is read, which makes a GPU wait."""
    return bool(condition.all())


def _central_path(problem: Duals) -> Iterator[tuple[Any, Any, Any]]:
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


def _interior(problem: Duals, first: Optima, residual: Any, tol: float) -> Optima:
    """Follow the central path, with a crossover to Newton's method every few steps."""
    xp, (best, best_free) = namespace(residual), first
    residual = xp.nan_to_num(residual, nan=float("inf"))
    for A, v, L in islice(_central_path(problem), _CROSS_EVERY, _INTERIOR_STEPS, _CROSS_EVERY):
        free = _free_variables(problem, A, L)
        crossed, w = _newton(problem, A, v, free, _CROSS_STEPS, _CROSS_STEPS)
        for offer in ((crossed.A, w, crossed.free), (A, v, free)):
            offered = _residual(problem, offer[0], offer[1], tol)
            better = (residual > 1) & (offered < residual)  # never true of NaN
            best, residual = xp.where(better, offer[0], best), xp.where(better, offered, residual)
            best_free = xp.where(better, offer[2], best_free)
        if _holds(residual <= 1):
            break
    else:
        warnings.warn(
            f"The SVM head stopped at {float(residual.max()):.3g} times its tolerance. "
            "Scale the features down, or raise ridge.",
            RuntimeWarning,
            stacklevel=2,
        )
    return Optima(best, best_free)


@np.errstate(all="ignore")  # a step that overflows is rejected, and is no news to the caller
def solve(problem: Duals, tol: float, check_every: int = 1) -> Optima:
    """Solve every episode to `tol`, testing for convergence once in `check_every` steps."""
    solution, v = _newton(problem, 0 * problem.U, 0, problem.U >= 0, _NEWTON_STEPS, check_every)
    residual = _residual(problem, solution.A, v, tol)
    if _holds(residual <= 1):
        return solution
    if not _holds(namespace(residual).isfinite(problem.K)):
        raise ValueError("The support features hold NaN or infinity.")
    return _interior(problem, solution, residual, tol)


def differentiate(K: Any, free: Any, grad: Any, system: type[KKTSystem]) -> Any:
    """Z such that, if a loss has gradient `grad` in A, its gradient in K is -A'Z.

    The optimality conditions of the free variables are linear in A, so Z solves the same
    equations, with `grad` for Y and the other variables held at 0.
    """
    scale = _scale(K)
    factorised = system(K, 0 * grad + _DAMPING * scale, free)
    Z, v = factorised.solve(grad, 0 * scale)
    return Z + factorised.solve(grad - Z @ K - v, -_sums(Z))[0]  # less the damping
