"""The C-SVC. Its variables are b = label x alpha, with 0 <= alpha <= C x weight."""

from dataclasses import dataclass

import numpy as np

from widemargin.fitting.formulations.base import Fitted, Formulation, Subproblems
from widemargin.solvers.problem import TARGET
from widemargin.solvers.solver import Solver
from widemargin.solvers.warm_start import start_on_ray


@dataclass(frozen=True)
class SoftMargin(Formulation):
    """Minimise |w|^2 / 2 + C sum(weight x hinge loss). C may differ by class pair."""

    C: float | np.ndarray

    def __call__(self, solver: Solver, data: Subproblems) -> Fitted:
        C = self.C[data.owners()] if isinstance(self.C, np.ndarray) else self.C
        box = C * data.weights + 1e-300
        problems = data.pose_signed(box)
        problems.state[TARGET] = data.targets
        if data.start is not None and data.start_norms is not None:
            start_on_ray(problems, data.start, data.start_norms)
        b, report, kernel_values, w = solver.solve(problems)
        return Fitted(b / box, self.C, report, kernel_values, w)
