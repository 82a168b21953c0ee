"""What the linear estimators share."""

import math
import time
import warnings
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from widemargin.fitting.time_limit import TimeLimit
from widemargin.fitting.training import SCALE_ADVICE, Training
from widemargin.kernels.base import Matrix
from widemargin.kernels.rows import Design
from widemargin.runtime.blas import serial_blas
from widemargin.runtime.team import Team
from widemargin.solvers.linear.box import UNBOUNDED, BoxLoss, Variables
from widemargin.solvers.linear.descent import solve_l2
from widemargin.solvers.linear.lagrangian import Outcome, Referee
from widemargin.solvers.problem import Limits, Status
from widemargin.svm.estimator import Estimator
from widemargin.svm.inputs import (
    Rows,
    check_features,
    check_weights,
)

_ADVICE = {
    Status.OUT_OF_STEPS: "The fit stopped at max_iter={max_iter}; raise it.",
    Status.OUT_OF_TIME: "The fit stopped at max_time={max_time} s. Raise it for a better model.",
    Status.UNRESOLVED: f"float64 cannot close the duality gap. {SCALE_ADVICE}, "
    "lower C or raise tol.",
}

Task = Callable[[Team, Referee], None]


class LinearSVM(Estimator):
    C: float
    fit_intercept: bool
    intercept_scaling: float
    loss: str
    coef_: Matrix
    intercept_: Any
    _advice: str | None

    @abstractmethod
    def _check_targets(self, y: Any, weights: np.ndarray) -> np.ndarray:
        """Quantities, or places in `classes_`."""

    @abstractmethod
    def _tasks(self, design: Design, targets: np.ndarray, weights: np.ndarray) -> Sequence[Task]:
        """The independent problems, each of which leaves its answer with its referee."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on the rows of X. A row's `sample_weight` multiplies its loss."""
        limit = TimeLimit.after(time.perf_counter(), self.max_time)
        with self._fitting():
            X = check_features(self, X, reset=True)
            weights = check_weights(sample_weight, X.shape[0])
            data = Rows(X, self._check_targets(y, weights), weights, None)

            def fit(estimator: Self, rows: np.ndarray | None, limit: TimeLimit) -> bool:
                return estimator._fit_rows(
                    data if rows is None else data.sample(rows, False), limit
                )

            if self.max_time is None:
                fit(self, None, limit)
            elif advice := self._fit_in_time(fit, X, data.targets, weights, limit, power=1.2):
                self._advice, self.relative_gap_, self.duality_gap_ = advice, math.nan, math.nan
        if advice := self.__dict__.pop("_advice"):
            warnings.warn(advice, ConvergenceWarning, stacklevel=2)
        return self

    def _fit_rows(self, data: Rows, limit: TimeLimit) -> bool:
        """Returns whether the time sufficed."""
        (n, d), design = data.X.shape, Design(data.X, centre=False)
        if not design.norms.max() < 1e100:
            raise ValueError("The squares of X overflow. Scale the features.")
        tasks = self._tasks(design, data.targets, data.weights)
        limits = Limits(float(self.tol), int(self.max_iter), limit.deadline)
        training = Training(limits, self.n_jobs, self._label(), "relative gap", limit.cutoff)

        def run(task: Task, limits: Limits, watch: Callable[[float], None]) -> Outcome:
            referee = Referee(limits, training.team, watch)
            task(training.team, referee)
            return referee.outcome()

        with serial_blas(), training:
            at_once = len(tasks) if n * design.seconds_per_row > 1e-4 else 1
            outcomes = training.run(run, tasks, [1] * len(tasks), at_once)
        weights = np.vstack([outcome.weights for outcome in outcomes])
        if not np.isfinite(weights).all():
            raise ValueError(f"The weights overflow. {SCALE_ADVICE}, or lower C.")
        self.coef_ = design.layout.expand(weights[:, : design.width].copy(), d)
        self.intercept_ = weights[:, -1].copy() if self.fit_intercept else 0.0
        self.n_iter_ = max(outcome.steps for outcome in outcomes)
        self.relative_gap_ = max(outcome.gap for outcome in outcomes)
        self.duality_gap_ = float(np.max([outcome.gap * outcome.primal for outcome in outcomes]))
        self._finish()
        self._advice = None
        if status := max(outcome.status for outcome in outcomes):
            cause = _ADVICE[status].format(max_iter=self.max_iter, max_time=self.max_time)
            self._advice = (
                f"{cause} The relative duality gap is {self.relative_gap_:.2g}, "
                f"and tol is {self.tol:g}."
            )
        return all(outcome.status != Status.OUT_OF_TIME for outcome in outcomes)

    def _finish(self) -> None:
        """Give the learned attributes this estimator's shapes."""

    def _l2_task(
        self,
        design: Design,
        rows: np.ndarray,
        target: np.ndarray,
        low: np.ndarray,
        high: np.ndarray,
    ) -> Task:
        """The bounds are -cost, 0 or cost; a squared loss lifts those that are not 0."""

        def task(team: Team, referee: Referee) -> None:
            variables = Variables(rows, target, low, high, np.zeros(len(rows)))
            if self.loss.startswith("squared"):
                bounds = np.sign(low) * UNBOUNDED, np.sign(high) * UNBOUNDED
                variables = Variables(rows, target, *bounds, 0.5 / np.maximum(high, -low))
            groups, penalty = (
                np.ones((int(self.fit_intercept), len(rows))),
                self.intercept_scaling**-2.0,
            )
            solve_l2(BoxLoss(design, variables, groups, penalty, 0.0, team), referee)

        return task

    def _scores(self, X: Any) -> np.ndarray:
        if not hasattr(self, "coef_"):
            check_is_fitted(self)
        scores = check_features(self, X, reset=False) @ self.coef_.T
        return (scores.toarray() if sp.issparse(scores) else scores) + self.intercept_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
