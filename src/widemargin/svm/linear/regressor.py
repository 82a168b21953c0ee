"""Linear support vector regression."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin

from widemargin.kernels.rows import Design
from widemargin.svm.inputs import (
    check_quantities,
)
from widemargin.svm.linear.base import LinearSVM, Task
from widemargin.svm.parameters import LINEAR_SVR_RULES, Rule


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

    def _tasks(self, design: Design, y: Any, weights: np.ndarray) -> Sequence[Task]:
        rows = weights.nonzero()[0]
        y, costs = check_quantities(self, y, len(weights))[rows], self.C * weights[rows]
        if not self.epsilon:
            return [self._l2_task(design, rows, y, -costs, costs)]
        sides = np.tile((1.0, -1.0), len(rows))  # a variable for each side of the tube
        target, costs = y.repeat(2) - self.epsilon * sides, costs.repeat(2) * sides
        return [
            self._l2_task(
                design, rows.repeat(2), target, np.minimum(costs, 0), np.maximum(costs, 0)
            )
        ]

    def _finish(self) -> None:
        self.coef_ = self.coef_.ravel()

    def predict(self, X: Any) -> np.ndarray:
        """The predicted value for each row."""
        return self._scores(X)
