"""Support vector regression.

An example's coefficient is the sum of two variables, side by side: one that rises to lift the
prediction, and one that falls to lower it.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from widemargin.fitting.formulations.base import Fitted, Formulation, Subproblems
from widemargin.fitting.wild_targets import clipped_targets, middle
from widemargin.solvers.precision import NEGLIGIBLE
from widemargin.solvers.problem import GROUP, HIGH, LOW, STATE_ROWS, TARGET, B, Problems, Solutions
from widemargin.solvers.report import (
    INTERCEPT,
    MULTIPLIER,
    STATUS,
    STEPS,
    Status,
    allow_for_rounding,
)
from widemargin.solvers.solver import Solver
from widemargin.solvers.warm_start import balance

_UNREACHABLE = 1e100  # a C that stands for infinity


def _pose(data: Subproblems, C: float, groups: int) -> Problems:
    """With no targets yet."""
    n, box = len(data.rows), C * data.weights + 1e-300
    state = np.zeros((STATE_ROWS, 2 * n))
    state[HIGH, ::2], state[LOW, 1::2], state[GROUP, 1::2] = box, -box, groups - 1
    if data.start is not None:
        state[B, ::2], state[B, 1::2] = np.maximum(data.start, 0), np.minimum(data.start, 0)
    return Problems(data.rows, np.array([0, 2 * n]), np.arange(n).repeat(2), state, groups)


def solve_for_targets(
    solver: Solver, problems: Problems, y: np.ndarray, clip: bool = True
) -> Solutions:
    """Add each row's y to the TARGET of its variables, and solve; for any piecewise linear loss.

    y is centred, and with `clip` its wild values are clipped for as long as that changes nothing.
    """
    state, members, centre = problems.state, problems.members, middle(y)
    offsets, steps, kernel_values = state[TARGET].copy(), 0, 0
    for targets in clipped_targets(y) if clip else [y]:
        state[TARGET] = (targets - centre)[members] + offsets
        b, report, count, w = solver.solve(problems)
        steps, kernel_values = steps + int(report[0, STEPS]), kernel_values + count
        # A variable at its bound stays there if its target moves further out, so the report holds.
        beyond = (y - targets)[members]
        if targets is y or (b == np.where(beyond > 0, state[HIGH], state[LOW]))[beyond != 0].all():
            break
        state[B], left = b, solver.limits.max_steps - int(report[0, STEPS])
        solver = replace(solver.with_limits(max_steps=left), path=None)
    report[0, STEPS] = steps
    report[0, INTERCEPT:] += centre  # and the multipliers
    if (error := math.ulp(abs(report[0, INTERCEPT:]).max())) > NEGLIGIBLE * solver.limits.tol:
        allow_for_rounding(report, error, solver.limits.tol)
    return Solutions(b, report, kernel_values, w)


def _solve_tube(solver: Solver, problems: Problems, y: np.ndarray, C: float) -> Fitted:
    b, report, kernel_values, w = solve_for_targets(solver, problems, y, clip=C < _UNREACHABLE)
    return Fitted((b[::2] + b[1::2]) / problems.state[HIGH, ::2], C, report, kernel_values, w)


@dataclass(frozen=True)
class EpsilonTube(Formulation):
    """Minimise |w|^2 / 2 + C sum(weight x max(0, |error| - epsilon)). C may be infinite."""

    C: float
    epsilon: float

    def __call__(self, solver: Solver, data: Subproblems) -> Fitted:
        if math.isinf(self.C):
            return self._without_errors(solver.with_limits(primal=False), data)
        problems = _pose(data, self.C, groups=1)
        if problems.state[B].any():
            balance(problems, np.zeros((1, 1)))
        problems.state[TARGET, ::2], problems.state[TARGET, 1::2] = -self.epsilon, self.epsilon
        return _solve_tube(solver, problems, data.targets, self.C)

    def _without_errors(self, solver: Solver, data: Subproblems) -> Fitted:
        """Solve with bounds out of reach, then certify with ones that are just so."""
        loose = replace(self, C=_UNREACHABLE)(solver, data)
        if loose.report[0, STATUS] >= Status.UNRESOLVED:
            raise ValueError(
                f"No function keeps every error within epsilon={self.epsilon:g}, to the precision "
                "of float64. Use a finite C."
            )
        b = loose.fractions * _UNREACHABLE
        return replace(self, C=2 * abs(b).max() or 1.0)(
            solver, data._replace(start=b * data.weights)
        )


@dataclass(frozen=True)
class NuTube(Formulation):
    """The tube is as narrow as leaves a share nu outside. Its edges are the two multipliers."""

    C: float
    nu: float

    def __call__(self, solver: Solver, data: Subproblems) -> Fitted:
        problems, mass = _pose(data, self.C, groups=2), self.C * self.nu * data.weights.sum() / 2
        cold = not problems.state[B].any()
        balance(problems, np.array([[mass, -mass]]))
        if cold:  # twins that cancel leave g at the target, with no kernel values spent
            problems.state[B, 1::2] = -problems.state[B, ::2]
        return _solve_tube(solver, problems, data.targets, self.C)

    @staticmethod
    def epsilon(report: np.ndarray) -> float:
        """The half-width of the tube."""
        return max(0.0, float(report[MULTIPLIER] - report[MULTIPLIER + 1]) / 2)
