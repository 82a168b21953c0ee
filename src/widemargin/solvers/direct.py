"""A batch on few rows: one float64 tile serves every problem, in one compiled call."""

import numpy as np

from widemargin.kernels.base import Gram, tile_width
from widemargin.runtime.jit import compiled
from widemargin.runtime.team import Team
from widemargin.solvers.certificate import summarise
from widemargin.solvers.problem import REPORT_COLUMNS, STEPS, B, G, Limits, Problems, Solutions
from widemargin.solvers.smo import WORK_ROWS, smo

MAX_ROWS = 400
_STEPS_PER_VARIABLE = 50  # a problem that needs more is ill-conditioned, and SMO alone is slow


@compiled
def _solve_each(
    gram: np.ndarray,
    problems: Problems,
    tol: float,
    max_steps: int,
    tile: np.ndarray,
    state: np.ndarray,
    work: np.ndarray,
    b: np.ndarray,
    report: np.ndarray,
) -> None:
    for p in range(len(report)):
        first, n = problems.starts[p], problems.starts[p + 1] - problems.starts[p]
        members, target = problems.members[first : first + n], problems.state[G][first : first + n]
        for i in range(n):
            row = gram[members[i]]
            for j in range(n):
                tile[i, j] = row[np.uintp(members[j])]
            for field in range(len(state)):
                state[field, i] = problems.state[field, first + i]
        # g is computed afresh before SMO, and again after it for the certificate.
        for after in range(2):
            for j in range(n):
                state[G, j] = target[j]
            for i in range(n):
                b[first + i] = weight = state[B, i]
                for j in range(n if weight else 0):
                    state[G, j] -= weight * tile[i, j]
            if not after:
                steps = (
                    _STEPS_PER_VARIABLE * n if _STEPS_PER_VARIABLE * n < max_steps else max_steps
                )
                report[p, STEPS] = smo(tile, state, n, problems.groups, work, tol, steps)
        summarise(state, target, problems.groups, report[p])


def solve_directly(gram: Gram, problems: Problems, limits: Limits, team: Team) -> Solutions:
    """Give each problem a bounded number of steps. The reports show which need more."""
    shared = gram.tile(problems.rows, np.float64, team)
    size = max(1, int((problems.starts[1:] - problems.starts[:-1]).max()))
    width = tile_width(size, np.float64)
    space = (
        np.zeros((size, width)),
        np.empty((len(problems.state), size)),
        np.empty(WORK_ROWS * width),
    )
    b, report = (
        np.empty(len(problems.members)),
        np.zeros((len(problems.starts) - 1, REPORT_COLUMNS)),
    )
    tol = limits.tol * (1e-6 if limits.polish else 1)
    _solve_each(shared, problems, tol, limits.max_steps, *space, b, report)
    return Solutions(b, report, len(problems.rows) ** 2, {})
