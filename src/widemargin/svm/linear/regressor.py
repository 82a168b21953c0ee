"""Linear support vector regression."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin

from widemargin.fitting.data import TrainingSet
from widemargin.fitting.wild_targets import clipped_targets, middle
from widemargin.kernels.design import Design
from widemargin.runtime.threads import ThreadPool
from widemargin.solvers.linear.lagrangian import GapTracker
from widemargin.solvers.report import Status
from widemargin.svm.inputs import check_quantities
from widemargin.svm.linear.base import Job, LinearSVM
from widemargin.svm.parameters import LINEAR_SVR_RULES, Rule

_LEAST_SHARE = 1e-4  # of the objective that is put down to the other rows, which may fit exactly


class LinearSVR(RegressorMixin, LinearSVM):
    """Linear support vector regression, with the interface of `sklearn.svm.LinearSVR`.

    Other parameters and the attributes are those of `LinearSVC`.

    Parameters
    ----------
    epsilon : float, default=0.0
        Errors up to this size are free.
    loss : {"epsilon_insensitive", "squared_epsilon_insensitive"}, default="epsilon_insensitive"
        The error beyond epsilon, or its square.

    Examples
    --------
    >>> from widemargin import LinearSVR
    >>> LinearSVR(C=10).fit([[0], [1], [2]], [1, 3, 5]).coef_.round(1).tolist()
    [2.0]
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

    def _training_data(self, X: Any, y: Any, weights: np.ndarray) -> TrainingSet:
        return TrainingSet(X, check_quantities(self, y, len(weights)), weights)

    def _tube(self, design: Design, rows: np.ndarray, y: np.ndarray, costs: np.ndarray) -> Job:
        if not self.epsilon:
            return self._l2_job(design, rows, y, -costs, costs)
        sides = np.tile((1.0, -1.0), len(rows))  # a variable for each side of the tube
        target, costs = y.repeat(2) - self.epsilon * sides, costs.repeat(2) * sides
        bounds = np.minimum(costs, 0), np.maximum(costs, 0)
        return self._l2_job(design, rows.repeat(2), target, *bounds)

    def _jobs(self, design: Design, data: TrainingSet) -> Sequence[Job]:
        rows = data.weights.nonzero()[0]
        y, costs = data.targets[rows], self.C * data.weights[rows]
        if self.loss.startswith("squared"):
            return [self._tube(design, rows, y, costs)]

        def job(pool: ThreadPool, tracker: GapTracker) -> None:
            """The gap is a share of the objective, so a wild target would excuse any model."""
            limits = tracker.limits
            for clipped in clipped_targets(y):
                tube, wild = self._tube(design, rows, clipped, costs), np.flatnonzero(clipped != y)
                tracker.restart(limits)
                tube(pool, tracker)
                if not len(wild):
                    return
                w = tracker.solution().weights
                scores = design.times(rows[wild], w, pool) + w[design.width :].sum()
                losses = (clipped[wild] - scores) * np.sign(y - clipped)[wild] - self.epsilon
                if (losses > abs(clipped[wild] - middle(y)) / 2).all():
                    others = max(1 - costs[wild] @ losses / tracker.primal, _LEAST_SHARE)
                    if tracker.status is Status.CONVERGED and tracker.gap > limits.tol * others:
                        tracker.restart(limits._replace(tol=limits.tol * others))
                        tube(pool, tracker)
                    return

        return [job]

    def _finish(self) -> None:
        self.coef_ = self.coef_.ravel()

    def predict(self, X: Any) -> np.ndarray:
        """The predicted value for each row."""
        return self._scores(X)
