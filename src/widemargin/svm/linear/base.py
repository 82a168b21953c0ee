"""What the linear estimators share."""

import copy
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

from widemargin.fitting.data import TrainingSet
from widemargin.fitting.session import SCALE_ADVICE, Session
from widemargin.fitting.time_limit import TimeLimit
from widemargin.kernels.design import Design
from widemargin.kernels.gram import Matrix
from widemargin.runtime import costs
from widemargin.runtime.blas import serial_blas
from widemargin.runtime.threads import ThreadPool
from widemargin.solvers.block import UNBOUNDED
from widemargin.solvers.linear.box import BoxLoss, Variables
from widemargin.solvers.linear.descent import solve_l2
from widemargin.solvers.linear.lagrangian import GapTracker, LinearSolution
from widemargin.solvers.problem import Limits
from widemargin.solvers.report import Status
from widemargin.svm.estimator import Estimator
from widemargin.svm.inputs import check_features, check_groups, check_weights

_ADVICE = {
    Status.OUT_OF_STEPS: "The fit stopped at max_iter={max_iter}; raise it.",
    Status.OUT_OF_TIME: "The fit stopped at max_time={max_time} s. Raise it for a better model.",
    Status.UNRESOLVED: f"float64 cannot close the duality gap. {SCALE_ADVICE}, "
    "lower C or raise tol.",
}

Job = Callable[[ThreadPool, GapTracker], None]


class LinearSVM(Estimator):
    """The base of the linear estimators."""

    C: float
    fit_intercept: bool
    intercept_scaling: float
    loss: str
    coef_: Matrix
    intercept_: Any
    _advice: str | None

    @abstractmethod
    def _training_data(self, X: Any, y: Any, weights: np.ndarray) -> TrainingSet:
        """Check y. X and the weights are checked already."""

    @abstractmethod
    def _jobs(self, design: Design, data: TrainingSet) -> Sequence[Job]:
        """The independent problems, each of which leaves its answer with its tracker."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on the rows of X. A row's `sample_weight` multiplies its loss."""
        return self._fit(X, y, sample_weight)

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any = None) -> Self:
        limit = TimeLimit.after(time.perf_counter(), self.max_time)
        with self._fitting():
            X = check_features(self, X, reset=True)
            weights = check_weights(sample_weight, X.shape[0])
            data = self._training_data(X, y, weights)
            data = data._replace(groups=check_groups(groups, len(weights)))

            def fit(estimator: Self, rows: np.ndarray | None, limit: TimeLimit) -> bool:
                return estimator._fit_rows(
                    data if rows is None else data.sample(rows, False), limit
                )

            if self.max_time is None:
                fit(self, None, limit)
            elif advice := self._fit_in_time(fit, data, limit, power=1.2):
                self._advice, self.relative_gap_, self.duality_gap_ = advice, math.nan, math.nan
        if advice := self.__dict__.pop("_advice"):
            warnings.warn(advice, ConvergenceWarning, stacklevel=3)
        return self

    def _fit_rows(self, data: TrainingSet, limit: TimeLimit) -> bool:
        """Returns whether the time sufficed."""
        (n, d), design = data.X.shape, Design(data.X, centre=False)
        if not design.norms.max() < 1e100:
            raise ValueError("The squares of X overflow. Scale the features.")
        jobs = self._jobs(design, data)
        limits = Limits(float(self.tol), int(self.max_iter), limit.deadline)
        session = Session(limits, self.n_jobs, self._label(), "relative gap", limit.cutoff)

        def run(job: Job, limits: Limits, watch: Callable[[float], None]) -> LinearSolution:
            tracker = GapTracker(limits, session.pool, watch)
            job(session.pool, tracker)
            return tracker.solution()

        with serial_blas(), session:
            at_once = len(jobs) if n * design.seconds_per_row > costs.THREAD_START else 1
            outcomes = session.run(run, jobs, [1] * len(jobs), at_once)
        weights = np.vstack([outcome.weights for outcome in outcomes])
        if not np.isfinite(weights).all():
            raise ValueError(f"The weights overflow. {SCALE_ADVICE}, or lower C.")
        self.coef_ = np.asfortranarray(design.layout.expand(weights[:, : design.width].copy(), d))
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

    def _l2_job(
        self,
        design: Design,
        rows: np.ndarray,
        target: np.ndarray,
        low: np.ndarray,
        high: np.ndarray,
    ) -> Job:
        """The bounds are -cost, 0 or cost; a squared loss lifts those that are not 0."""

        def job(pool: ThreadPool, tracker: GapTracker) -> None:
            variables = Variables(rows, target, low, high, np.zeros(len(rows)))
            if self.loss.startswith("squared"):
                bounds = np.sign(low) * UNBOUNDED, np.sign(high) * UNBOUNDED
                variables = Variables(rows, target, *bounds, 0.5 / np.maximum(high, -low))
            groups = np.ones((int(self.fit_intercept), len(rows)))
            penalty = self.intercept_scaling**-2.0
            solve_l2(BoxLoss(design, variables, groups, penalty, 0.0, pool), tracker)

        return job

    def _scores(self, X: Any) -> np.ndarray:
        if not hasattr(self, "coef_"):
            check_is_fitted(self)
        coef = self.coef_ if sp.issparse(self.coef_) else np.asarray(self.coef_)
        X = X.tocsr() if sp.issparse(X) else X
        by_hand = not hasattr(self, "n_features_in_")  # and not by `fit`
        X, normals = check_features(copy.copy(self) if by_hand else self, X, by_hand), coef.T
        if X.shape[1] != normals.shape[0]:
            raise ValueError(f"X has {X.shape[1]} features, but coef_ has {normals.shape[0]}.")
        is_strided = not (sp.issparse(normals) or normals.flags.c_contiguous)
        if is_strided and sp.issparse(X) and X.nnz < X.shape[1]:  # SciPy would copy every weight
            entries, normals = (X.data, np.arange(X.nnz), X.indptr), normals[X.indices]
            X = sp.csr_array(entries, (X.shape[0], X.nnz))
        scores = X @ normals
        return (scores.toarray() if sp.issparse(scores) else scores) + self.intercept_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
