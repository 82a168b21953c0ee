"""A near-exact start for the kernel solver's problem, when the kernel is linear."""

import time
from collections.abc import Callable

import numpy as np

from widemargin.kernels.rows import Design
from widemargin.runtime.blas import serial_blas
from widemargin.runtime.team import Team
from widemargin.solvers.linear.box import BoxLoss, Variables
from widemargin.solvers.linear.lagrangian import MAX_DIRECT, iterate
from widemargin.solvers.problem import GROUP, HIGH, LOW, B, G, Limits, Problems
from widemargin.solvers.start import balance

_MAX_STEPS = 300


def worthwhile(design: Design, variables: int) -> bool:
    """Blocks alone need a pass over the rows for every few hundred support vectors."""
    return variables > (max(600, 4 * design.width) if design.width <= MAX_DIRECT else 100_000)


def presolve(
    design: Design,
    rows: np.ndarray,
    state: np.ndarray,
    groups: int,
    limits: Limits,
    team: Team,
    watch: Callable[[float], None],
) -> int:
    """Replace the b of `state`, whose g is the target. Returns the number of Newton steps."""
    members = 1.0 * (state[GROUP] == np.arange(groups)[:, None])
    variables = Variables(rows, state[G], state[LOW], state[HIGH], np.zeros(len(rows)))
    with serial_blas():
        sums = members @ state[B]
        loss = BoxLoss(design, variables, members, 0.0, sums, team)
        if not state[G].any():  # with no target, the start sets the scale
            loss.scale = float(loss.scores(loss.pull(state[B]) * loss.penalties).std()) or 1.0
        points = iterate(loss, 0 * loss.penalties, state[B].copy(), 1.0)
        for steps, (point, settled) in enumerate(points):
            if settled:
                watch(violation := loss.violation(point.b))
                enough = steps >= min(_MAX_STEPS, limits.max_steps // 2)
                if violation <= limits.tol / 4 or enough or time.perf_counter() > limits.deadline:
                    break
        state[B] = loss.consistent(point)
    balance(Problems(rows, np.array([0, len(rows)]), rows, state, groups), sums[None])
    return min(steps, limits.max_steps // 2)
