"""The kernel solver's problem, solved in the primal when the kernel is linear."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from widemargin.kernels.design import Design
from widemargin.runtime.blas import serial_blas
from widemargin.runtime.threads import ThreadPool
from widemargin.solvers.certificate import summary
from widemargin.solvers.linear.box import BoxLoss, Variables
from widemargin.solvers.linear.lagrangian import MAX_DIRECT, iterate
from widemargin.solvers.precision import NEGLIGIBLE
from widemargin.solvers.problem import GROUP, HIGH, LOW, TARGET, B, G, Limits, Problems, dot
from widemargin.solvers.report import GAP, NORM, STATUS, STEPS, VIOLATION, Status, widen_gap
from widemargin.solvers.warm_start import balance

_MAX_STEPS = 300
_OUTGROWN = 1e-3  # of the start's scores, which one large feature can inflate by many digits


class Primal(NamedTuple):
    """What the augmented Lagrangian method adds to the dual solver, for a kernel that is X X'."""

    design: Design
    groups: int
    limits: Limits
    pool: ThreadPool
    watch: Callable[[float], None]

    def suits(self, variables: int) -> bool:
        """Blocks alone need a pass over the rows for every few hundred support vectors."""
        width = self.design.width
        return variables > (max(600, 4 * width) if width <= MAX_DIRECT else 100_000)

    def approach(self, rows: np.ndarray, state: np.ndarray, tol: float) -> tuple[int, np.ndarray]:
        """Move b close to the optimum. Returns the number of Newton steps, and w."""
        members = 1.0 * (state[GROUP] == np.arange(self.groups)[:, None])
        variables = Variables(rows, state[TARGET], state[LOW], state[HIGH], np.zeros(len(rows)))
        most = min(_MAX_STEPS, self.limits.max_steps // 2)
        with serial_blas():
            sums = members @ state[B]
            loss = BoxLoss(self.design, variables, members, 0.0, sums, self.pool)
            if not state[TARGET].any():  # with no target, the start sets the scale
                loss.scale = (
                    float(loss.scores(loss.combine(state[B]) * loss.penalties).std()) or 1.0
                )
            points = iterate(loss, 0 * loss.penalties, state[B].copy(), 1.0)
            for steps, (point, settled) in enumerate(points):
                if settled:
                    if not state[TARGET].any() and 0 < point.scores.std() < _OUTGROWN * loss.scale:
                        loss.scale = float(point.scores.std())
                    self.watch(violation := loss.violation(point.b))
                    late = time.perf_counter() > self.limits.deadline
                    if violation <= tol or steps >= most or late:
                        break
            state[B], weights = loss.consistent(point)
        balance(Problems.single(rows, state, self.groups), sums[None])
        return min(steps, most), weights[: self.design.width]

    def _certify(self, rows: np.ndarray, state: np.ndarray, w: np.ndarray) -> np.ndarray:
        """A report on w and b together: g comes from w, and the gap includes their distance."""
        state[G] = state[TARGET] - self.design.times(rows, w, self.pool)
        report, tol = summary(state, self.groups), self.limits.tol
        apart = w - self.design.combine(rows, state[B], self.pool)
        report[GAP] += dot(apart, apart) / 2
        report[NORM] = dot(w, w)
        objective = abs(dot(state[TARGET], state[B]) - report[NORM] / 2)
        certified = report[VIOLATION] <= tol and dot(apart, apart) <= tol * objective
        report[STATUS] = Status.CONVERGED if certified else Status.UNRESOLVED
        return report

    def _summing_errors(self, problems: Problems, b: np.ndarray) -> np.ndarray:
        """By problem, how far scores may move if b @ X is summed on the rows as they were given."""
        design, owners, count = self.design, problems.owners(), len(problems.starts) - 1
        length = math.sqrt(design.norms[problems.rows].max(initial=0)) + design.layout.shift_length
        drift = abs(np.bincount(owners, b, count)) * design.centred
        squares = np.bincount(owners, np.minimum(abs(b), 1e150) ** 2, count)
        return length**2 * (drift + 1e-15 * np.sqrt(squares))

    def certify_weights(
        self, problems: Problems, b: np.ndarray, report: np.ndarray
    ) -> dict[int, Any]:
        """An explicit w for each solution whose b @ X loses digits, with its report made on that.

        If that fails too, the problem is solved again in the primal, and b may change.
        """
        errors, kept = self._summing_errors(problems, b), {}
        widen_gap(report, errors)
        lossy = ~(errors <= NEGLIGIBLE * self.limits.tol) | (report[:, STATUS] >= Status.UNRESOLVED)
        for p in np.flatnonzero(lossy).tolist():
            part, rows, state = problems.one(p)
            state[B], w = b[part], self.design.combine(rows, b[part], self.pool)
            own = self._certify(rows, state, w)
            own[STEPS] = report[p, STEPS]
            own[STATUS] = own[STATUS] and (report[p, STATUS] or own[STATUS])
            if self.limits.primal and own[STATUS] >= Status.UNRESOLVED:
                state[B] = problems.state[B, part]
                steps, other = self.approach(rows, state, self.limits.tol / 100)
                if (second := self._certify(rows, state, other))[VIOLATION] < own[VIOLATION]:
                    second[STEPS] = steps
                    own, b[part], w = second, state[B], other
            report[p], kept[p] = own, self.design.layout.sparse_row(w)
        return kept
