"""The kernel solver's problem, solved in the primal when the kernel is linear."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from widemargin.kernels.rows import Design
from widemargin.runtime.blas import serial_blas
from widemargin.runtime.team import Team
from widemargin.solvers.certificate import summarise
from widemargin.solvers.gradient import dot
from widemargin.solvers.linear.box import BoxLoss, Variables
from widemargin.solvers.linear.lagrangian import MAX_DIRECT, iterate
from widemargin.solvers.problem import (
    GAP,
    GROUP,
    HIGH,
    LOW,
    NORM,
    REPORT_COLUMNS,
    STATUS,
    STEPS,
    VIOLATION,
    B,
    G,
    Limits,
    Problems,
    Status,
)
from widemargin.solvers.start import balance

_MAX_STEPS = 300


class Primal(NamedTuple):
    """Each method replaces the b of a `state` whose g is the target."""

    design: Design
    groups: int
    limits: Limits
    team: Team
    watch: Callable[[float], None]

    def suits(self, variables: int) -> bool:
        """Blocks alone need a pass over the rows for every few hundred support vectors."""
        width = self.design.width
        return variables > (max(600, 4 * width) if width <= MAX_DIRECT else 100_000)

    def approach(self, rows: np.ndarray, state: np.ndarray, tol: float) -> tuple[int, np.ndarray]:
        """Come close to the optimum. Returns the number of Newton steps, and w."""
        members = 1.0 * (state[GROUP] == np.arange(self.groups)[:, None])
        variables = Variables(rows, state[G], state[LOW], state[HIGH], np.zeros(len(rows)))
        most = min(_MAX_STEPS, self.limits.max_steps // 2)
        with serial_blas():
            sums = members @ state[B]
            loss = BoxLoss(self.design, variables, members, 0.0, sums, self.team)
            if not state[G].any():  # with no target, the start sets the scale
                loss.scale = float(loss.scores(loss.pull(state[B]) * loss.penalties).std()) or 1.0
            points = iterate(loss, 0 * loss.penalties, state[B].copy(), 1.0)
            for steps, (point, settled) in enumerate(points):
                if settled:
                    self.watch(violation := loss.violation(point.b))
                    late = time.perf_counter() > self.limits.deadline
                    if violation <= tol or steps >= most or late:
                        break
            state[B], weights = loss.consistent(point)
        balance(Problems(rows, np.array([0, len(rows)]), rows, state, self.groups), sums[None])
        return min(steps, most), weights[: self.design.width]

    def solve(self, rows: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A report, and w, for when b @ X would round away the digits that matter."""
        steps, w = self.approach(rows, state, self.limits.tol / 100)
        report = self.certify(rows, state, w)
        report[STEPS] = steps
        return report, w

    def certify(self, rows: np.ndarray, state: np.ndarray, w: np.ndarray) -> np.ndarray:
        """A report on w and b together: g comes from w, and the gap includes their distance."""
        tol, target, report = self.limits.tol, state[G], np.zeros(REPORT_COLUMNS)
        state = state.copy()
        state[G] -= self.design.times(rows, w, self.team)
        summarise(state, target, self.groups, report)
        apart = w - self.design.combine(rows, state[B], self.team)
        report[GAP] += dot(apart, apart) / 2
        report[NORM] = dot(w, w)
        primal = abs(dot(target, state[B]) - report[NORM] / 2)
        certified = report[VIOLATION] <= tol and dot(apart, apart) <= tol * primal
        report[STATUS] = Status.CONVERGED if certified else Status.UNRESOLVED
        return report
