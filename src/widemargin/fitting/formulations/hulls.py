"""The nearest points of two classes' convex hulls, on which the nu and hard margins rest.

Minimise |w| while each class's alphas, within a box, sum to a given *mass*. The two classes'
margins then lie some r above and below the boundary, and b / r solves a C-SVC whose bounds are
box / r. If the hulls, as the box reduces them, meet, then w and r are zero.
"""

import numpy as np

from widemargin.fitting.formulations.base import Fitted, Subproblems, patience
from widemargin.solvers.problem import GROUP, B, Problems, Solutions
from widemargin.solvers.report import (
    FREE_WIDTH,
    GAP,
    INTERCEPT,
    MULTIPLIER,
    NORM,
    STATUS,
    STEPS,
    VIOLATION,
    Status,
)
from widemargin.solvers.solver import Solver
from widemargin.solvers.warm_start import balance

STOPPED = Status.OUT_OF_STEPS, Status.OUT_OF_TIME
_MANY = 4000  # examples, beyond which a sample is solved first
_THINNING = 5  # examples for each one in that sample


def _start_from_a_sample(
    solver: Solver, data: Subproblems, box: np.ndarray, mass: float
) -> np.ndarray:
    """Give the mass to the examples that a sample's boundary serves worst."""
    rows, b, some = data.rows[data.members], np.zeros(len(box)), np.arange(0, len(box), _THINNING)
    extent = np.array([0, len(some)]), np.arange(len(some))
    sample = Subproblems(rows[some], *extent, data.targets[some], box[some])
    masses = np.minimum(mass / _THINNING, sample.lighter_side())
    rough = Solver(solver.gram, solver.limits._replace(tol=0.1), solver.pool)
    weights = nearest_points(rough, sample, box[some], masses)[0].fractions * box[some]
    used = weights.nonzero()[0]
    scores = solver.gram.product(rows, rows[some[used]], weights[used], np.float64, solver.pool)
    for sign in (1, -1):
        order = np.flatnonzero(data.targets == sign)
        order = order[(sign * scores[order]).argsort()]
        full = order[box[order].cumsum() <= mass]
        b[full] = sign * box[full]
    return b


def _margins(report: np.ndarray, tol: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """By problem: r; whether it is clearly not zero; and whether b / r meets the tolerance."""
    r, violations = (report[:, MULTIPLIER + 1] - report[:, MULTIPLIER]) / 2, report[:, VIOLATION]
    clear = abs(r) > 2 * violations  # an indefinite kernel can make r negative
    return r, clear, clear & (violations <= tol * abs(r))


def _solve_for_margins(
    solver: Solver, problems: Problems, wanted: np.ndarray, hurry: int
) -> Solutions:
    """Tighten the tolerance until it holds for b / r in the `wanted` problems.

    Where r is lost in the violation, each gain of three digits takes far longer than the last,
    and r may be zero. If one gain outlasts our `patience`, the problem ends with NO_MARGIN.
    """
    tol, most = solver.limits.tol, solver.limits.max_steps
    scale = min(1.0, float(solver.gram.magnitudes[problems.rows].max(initial=0)) or 1.0)
    solver = solver.with_limits(tol=tol * scale)
    b, report, kernel_values, ws = solver.solve(problems)
    while True:
        (r, clear, done), status, last = _margins(report, tol), report[:, STATUS], solver.limits.tol
        paused = (status == Status.OUT_OF_STEPS) & (report[:, STEPS] < most)
        status[paused] = np.where(clear, Status.CONVERGED, Status.NO_MARGIN)[paused]
        again = wanted & ~done & (status == Status.CONVERGED) & (report[:, VIOLATION] > 0)
        if not again.any():
            return Solutions(b, report, kernel_values, ws)
        blindly = 1e-3 * np.maximum(report[:, VIOLATION], 1e-3 * last)
        finer = float(np.where(clear, 0.7 * tol * abs(r), blindly)[again].min())
        steps = report[again, STEPS]
        left = max(0, most - int(steps.min()))
        left = left if clear[again].all() else min(left, patience(problems.starts) // hurry)
        solver = solver.with_limits(tol=min(finer, last / 2), max_steps=left)
        problems.state[B] = b
        some, variables = problems.select(again)
        b[variables], report[again], count, newer = solver.solve(some)
        ws = {p: w for p, w in ws.items() if not again[p]}
        ws |= {int(np.flatnonzero(again)[p]): w for p, w in newer.items()}
        report[again, STEPS] += steps
        kernel_values += count


def nearest_points(
    solver: Solver, data: Subproblems, box: np.ndarray, masses: np.ndarray, hurry: int = 1
) -> tuple[Fitted, np.ndarray]:
    """The solutions as C-SVCs, and a mask of those whose r is clearly above zero.

    `hurry` divides the patience with a margin that does not show.
    """
    problems, posed = data.pose_signed(box, groups=2), masses > 0
    problems.state[GROUP] = data.targets < 0
    if data.start is not None:
        ratios = 2 * masses / np.maximum(data.totals(np.abs(data.start)), 1e-300)
        problems.state[B] = data.start * np.minimum(ratios, 1e100)[data.owners()]
    elif len(masses) == 1 and len(box) > _MANY and masses[0] > 10 * box.mean():
        problems.state[B] = _start_from_a_sample(solver, data, box, masses[0])
    balance(problems, np.column_stack([masses, -masses]))
    b, report, kernel_values, ws = _solve_for_margins(solver, problems, posed, hurry)

    r, clear, done = _margins(report, solver.limits.tol)
    r = np.where(clear, r, report[:, VIOLATION]) * posed
    r[~(abs(r) >= 1e-150)] = 1.0  # w is zero, so any scale will do
    stopped = np.isin(report[:, STATUS], STOPPED)
    failures = np.where(clear & (r > 0), Status.UNRESOLVED, Status.NO_MARGIN)
    report[~stopped, STATUS] = failures[~stopped]
    report[~posed | (done & ((r > 0) | stopped)), STATUS] = Status.CONVERGED
    report[:, INTERCEPT] = np.where(
        posed, report[:, INTERCEPT] / r, np.sign(data.totals(data.targets))
    )
    report[:, [VIOLATION, FREE_WIDTH]] /= abs(r[:, None])
    report[:, [GAP, NORM]] /= r[:, None] ** 2
    ws = {p: w / r[p] for p, w in ws.items()}
    return Fitted(b / box, 1 / r, report, kernel_values, ws), (clear & (r > 0)) | ~posed
