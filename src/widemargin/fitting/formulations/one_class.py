"""The one-class SVM."""

from dataclasses import dataclass

import numpy as np

from widemargin.fitting.formulations.base import Fitted, Formulation, Subproblems
from widemargin.solvers.problem import B
from widemargin.solvers.solver import Solver
from widemargin.solvers.warm_start import balance


@dataclass(frozen=True)
class OneClass(Formulation):
    """Minimise b'Kb / 2, with 0 <= b <= weight and the sum of b at nu times the total weight."""

    nu: float
    sums_to_zero = False  # the boundary is measured from the origin
    softer = "raise nu"

    def __call__(self, solver: Solver, data: Subproblems) -> Fitted:
        problems, mass = data.pose(0, data.weights), self.nu * data.weights.sum()
        if data.start is not None and data.start.sum() > 0:
            problems.state[B] = data.start * (mass / data.start.sum())
        balance(problems, np.array([[mass]]))  # the solver holds the sum that it starts with
        solver = solver.with_limits(tol=solver.limits.tol * min(1.0, mass))
        b, report, kernel_values, w = solver.solve(problems)
        return Fitted(b / data.weights, 1.0, report, kernel_values, w)
