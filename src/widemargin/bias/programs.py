"""The widest margin as a linear or conic programme, for HiGHS and Clarabel:

    maximise  t + tilt.w    subject to    Zw + Eb >= t    and    |w| <= 1,

where b holds the free intercepts, if E has any columns. The tilt is a small linear term that
tests whether the optimum is unique, and is otherwise zero.
"""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from scipy.optimize import linprog

from widemargin.bias.norms import Norm
from widemargin.extras import require
from widemargin.kernels.gram import Matrix
from widemargin.runtime.interrupts import wait_for


class PrimalDual(NamedTuple):
    w: np.ndarray
    b: np.ndarray
    q: np.ndarray  # the multipliers of the rows of Z, up to a factor


def _interruptibly[T](work: Callable[[threading.Event], T]) -> T:
    """Wait for a solver in another thread, so that this one is free to answer Ctrl-C."""
    outcome: Future[T] = Future()
    abandoned = threading.Event()

    def run() -> None:
        try:
            outcome.set_result(work(abandoned))
        except BaseException as error:
            outcome.set_exception(error)

    try:
        threading.Thread(target=run, name="widemargin", daemon=True).start()
        return wait_for(outcome)
    finally:
        abandoned.set()


def solve_cones(cost: np.ndarray, G: Matrix, h: np.ndarray, cones: Sequence[Any]) -> Any:
    """Clarabel's solution of: minimise cost.x such that Gx + h lies in the cones."""
    import clarabel

    settings = clarabel.DefaultSettings()
    settings.verbose = settings.chordal_decomposition_enable = False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-11
    settings.direct_solve_method = "faer"  # the default can be ten times slower on dense rows
    flat = sp.csc_matrix((len(cost), len(cost)))

    def solve(abandoned: threading.Event) -> Any:
        solver = clarabel.DefaultSolver(flat, cost, -sp.csc_matrix(G), h, cones, settings)
        solver.set_termination_callback(lambda _: abandoned.is_set())
        return solver.solve()

    return _interruptibly(solve)


def _picks(columns: np.ndarray, width: int, values: ArrayLike = 1.0) -> Matrix:
    """A matrix whose row i takes variable columns[i], or nothing where that is negative."""
    values, columns = np.broadcast_to(values, columns.shape).ravel(), columns.ravel()
    rows = np.flatnonzero(columns >= 0)
    return sp.csr_array((values[rows], (rows, columns[rows])), (len(columns), width))


def triangle(side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows, columns and factors of a symmetric matrix's entries, as Clarabel packs them."""
    columns, rows = np.tril_indices(side)
    return rows, columns, np.where(rows == columns, 1.0, math.sqrt(2))


# |w| <= 1 as (G, h, cones), over w and then some variables of the ball's own.
_Ball = tuple[Matrix, np.ndarray, list[Any]]


def _lp_ball(p: float, size: int) -> _Ball:
    """|w_j| <= s_j^(1/p), with the s summing to 1."""
    from clarabel import PowerConeT, SecondOrderConeT, ZeroConeT

    w = np.arange(size)
    if p == 2:
        G = _picks(np.append(-1, w), size)
        return G, np.append(1.0, np.zeros(size)), [SecondOrderConeT(size + 1)]
    # In units where a typical entry of each cone is 1.
    triples = _picks(
        np.column_stack([size + w, np.full(size, -1), w]), 2 * size, [1, 0, size ** (1 / p)]
    )
    total = np.repeat([0, -1 / size], size)[None]
    h = np.append(1.0, np.tile([0, 1, 0], size))
    return sp.vstack([sp.csr_array(total), triples]), h, [ZeroConeT(1), *[PowerConeT(1 / p)] * size]


def _matrix_ball(p: float, shape: tuple[int, int]) -> _Ball:
    """One small cone [[A_j, w_j], [w_j', s_j]] for each column w_j, in place of one large one.

    Spectral: each s_j is 1, and the A_j sum to I, so that WW' is at most I.
    Nuclear: every A_j is the same A, and trace(A) + sum(s) is 2.
    """
    from clarabel import PSDTriangleConeT, ZeroConeT

    size = shape[0] * shape[1]
    w = np.arange(size).reshape(shape)
    w = w.T if shape[0] <= shape[1] else w
    count, side = w.shape
    rows, columns, _ = triangle(side)
    diagonal, factors = 1.0 * (rows == columns), triangle(side + 1)[2]
    if p == 1:
        A, s = size + np.arange(len(rows)), size + len(rows) + np.arange(count)
        total = np.concatenate([np.zeros(size), diagonal, np.ones(count)])
        layout = np.column_stack([np.tile(A, (count, 1)), w, s])
        G = sp.vstack([sp.csr_array(total[None]), _picks(layout, len(total), factors)], "coo")
        # Stored zeros make A look well connected, so that the solver eliminates it last.
        # Eliminated early, it would join all the cones into one dense factor.
        i, j = (a.ravel() for a in np.meshgrid(1 + np.arange(layout[:3].size), A))
        G = sp.coo_array((np.append(G.data, 0 * i), tuple(np.hstack([G.coords, [i, j]]))), G.shape)
        ties, h = 1, np.append(-2.0, np.zeros(layout.size))
    else:  # the variables are the running sums of the A_j, which tie each cone to the next alone
        sums = size + np.arange(count * len(rows)).reshape(count, -1)
        layout, width = np.column_stack([sums, w, np.full(count, -1)]), size + sums.size
        before = np.full_like(layout, -1)
        before[1:, : len(rows)] = sums[:-1]
        blocks = _picks(layout, width, factors) - _picks(before, width, factors)
        G = sp.vstack([_picks(sums[-1], width), blocks])
        ties, h = len(rows), np.append(-diagonal, layout < 0)
    return G, h, [ZeroConeT(ties), *[PSDTriangleConeT(side + 1)] * count]


def _conic(Z: Matrix, rest: Matrix, cost: np.ndarray, norm: Norm, outputs: int) -> PrimalDual:
    require("bias")
    from clarabel import NonnegativeConeT

    count, size = Z.shape
    shape = outputs, size // outputs
    ball, h, cones = _matrix_ball(norm.p, shape) if norm.singular else _lp_ball(norm.p, size)
    own = ball.shape[1] - size
    G = sp.block_array([[sp.hstack([Z, sp.csr_array((count, own))]), rest], [ball, None]])
    cost, h = np.insert(cost, size, np.zeros(own)), np.append(np.zeros(count), h)
    found = solve_cones(cost, G, h, [NonnegativeConeT(count), *cones])
    x = np.array(found.x)
    return PrimalDual(x[:size], x[size + own : -1], np.array(found.z[:count]))


def _linear(Z: Matrix, rest: Matrix, cost: np.ndarray, p: float) -> PrimalDual:
    (count, size), free = Z.shape, [(None, None)] * rest.shape[1]
    if p == 1:  # w = u - v, with u and v at least zero and summing to at most 1
        total = sp.csr_array(np.ones((1, 2 * size)))
        A = sp.block_array([[sp.hstack([-Z, Z]), -rest], [total, None]])
        cost, limits = np.insert(cost, size, -cost[:size]), np.append(np.zeros(count), 1)
        bounds: list[Any] = [(0, None)] * (2 * size) + free
    else:
        A, limits, bounds = -sp.hstack([Z, rest]), np.zeros(count), [(-1, 1)] * size + free

    def solve(_: threading.Event) -> Any:
        for tolerance in (1e-10, 1e-8, 1e-6):  # badly scaled data cannot meet the first
            options = {f"{side}_feasibility_tolerance": tolerance for side in ("primal", "dual")}
            if (
                found := linprog(
                    cost, A, limits, bounds=bounds, method="highs-ipm", options=options
                )
            ).success:
                return found
        raise ValueError("The linear programme is beyond float64 on this data. Scale the features.")

    found = _interruptibly(solve)
    w = found.x[:size] - found.x[size : 2 * size] if p == 1 else found.x[:size]
    return PrimalDual(w, found.x[-len(free) : -1], -found.ineqlin.marginals[:count])


def solve(Z: Matrix, E: np.ndarray, tilt: np.ndarray, norm: Norm, outputs: int) -> PrimalDual:
    """Z should be scaled so that the margin is near 1."""
    Z, rest = sp.csr_array(Z), sp.csr_array(np.column_stack([E, -np.ones(len(E))]))
    cost = np.concatenate([-tilt, np.zeros(E.shape[1]), [-1.0]])
    if norm.strictly_convex or norm.singular:
        return _conic(Z, rest, cost, norm, outputs)
    # HiGHS's tolerances are absolute, and must not hide a slight tilt.
    return _linear(Z, rest, cost * (1e4 if tilt.any() else 1), norm.p)


def separable_rows(Z: Matrix) -> np.ndarray:
    """Which rows can have z.w > 0 while Zw >= 0. The others are those in some q >= 0 with Z'q = 0.

    With q = t + u, it maximises the sum of t <= 1. Any q can be scaled, so each t is 0 or 1.
    """
    count, A = Z.shape[0], sp.hstack([Z.T, Z.T])
    cost, bounds = np.repeat([-1.0, 0], count), np.repeat([[0, 1], [0, np.inf]], count, axis=0)
    found = _interruptibly(
        lambda _: linprog(
            cost, A_eq=A, b_eq=np.zeros(Z.shape[1]), bounds=bounds, method="highs-ipm"
        )
    )
    if not found.success:
        raise ValueError("The linear programme is beyond float64 on this data. Scale the features.")
    return found.x[:count] < 0.5
