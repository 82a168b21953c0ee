"""Linear support vector regression."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin

from widemargin.fitting.wild_targets import clipped_targets, middle
from widemargin.kernels.rows import Design
from widemargin.runtime.team import Team
from widemargin.solvers.linear.lagrangian import Referee
from widemargin.solvers.problem import Status
from widemargin.svm.inputs import (
    check_quantities,
)
from widemargin.svm.linear.base import LinearSVM, Task
from widemargin.svm.parameters import LINEAR_SVR_RULES, Rule

_LEAST_SHARE = 1e-4  # of the objective that is put down to the other rows, which may fit exactly


class LinearSVR(RegressorMixin, LinearSVM):
    """Linear support vector regression, with the interface of `sklearn.svm.LinearSVR`.

    Parameters
    ----------
    epsilon : float, default=0.0
        Errors up to this size are free.
    loss : {"epsilon_insensitive", "squared_epsilon_insensitive"}, default="epsilon_insensitive"
        The error beyond epsilon, or its square.

    The other parameters and the attributes are those of `LinearSVC`.
    """

    epsilon: float
    _rules: ClassVar[dict[str, Rule]] = LINEAR_SVR_RULES

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        dual: str | bool = "auto",
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        max_time: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _check_targets(self, y: Any, weights: np.ndarray) -> np.ndarray:
        return check_quantities(self, y, len(weights))

    def _tube(self, design: Design, rows: np.ndarray, y: np.ndarray, costs: np.ndarray) -> Task:
        if not self.epsilon:
            return self._l2_task(design, rows, y, -costs, costs)
        sides = np.tile((1.0, -1.0), len(rows))  # a variable for each side of the tube
        target, costs = y.repeat(2) - self.epsilon * sides, costs.repeat(2) * sides
        bounds = np.minimum(costs, 0), np.maximum(costs, 0)
        return self._l2_task(design, rows.repeat(2), target, *bounds)

    def _tasks(self, design: Design, targets: np.ndarray, weights: np.ndarray) -> Sequence[Task]:
        rows = weights.nonzero()[0]
        y, costs = targets[rows], self.C * weights[rows]
        if self.loss.startswith("squared"):
            return [self._tube(design, rows, y, costs)]

        def task(team: Team, referee: Referee) -> None:
            """The gap is a share of the objective, so a wild target would excuse any model."""
            limits = referee.limits
            for clipped in clipped_targets(y):
                tube, wild = self._tube(design, rows, clipped, costs), np.flatnonzero(clipped != y)
                referee.restart(limits)
                tube(team, referee)
                if not len(wild):
                    return
                w = referee.outcome().weights
                scores = design.times(rows[wild], w, team) + w[design.width :].sum()
                losses = (clipped[wild] - scores) * np.sign(y - clipped)[wild] - self.epsilon
                if (losses > abs(clipped[wild] - middle(y)) / 2).all():
                    others = max(1 - costs[wild] @ losses / referee.primal, _LEAST_SHARE)
                    if referee.status is Status.CONVERGED and referee.gap > limits.tol * others:
                        referee.restart(limits._replace(tol=limits.tol * others))
                        tube(team, referee)
                    return

        return [task]

    def _finish(self) -> None:
        self.coef_ = self.coef_.ravel()

    def predict(self, X: Any) -> np.ndarray:
        """The predicted value for each row."""
        return self._scores(X)
