"""What every kernel estimator does around its formulation: set up, record, and predict."""

import math
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from widemargin.kernels import make_expansion, make_gram
from widemargin.kernels.base import Expansion, KernelFunction, Matrix, Terms
from widemargin.kernels.supplied import count_rows, take
from widemargin.runtime.team import Team
from widemargin.solvers.problem import GAP, NORM, STATUS, VIOLATION, Limits, Status
from widemargin.solvers.solver import largest_block
from widemargin.svm.inputs import check_features, check_weights, resolve_gamma
from widemargin.svm.parameters import RULES, Rule, check_parameters
from widemargin.svm.prediction import decide
from widemargin.svm.training import Training

_SCALE = "Consider pre-processing your data with StandardScaler or MinMaxScaler"
_ADVICE = {
    Status.OUT_OF_STEPS: f"Solver terminated early (max_iter={{max_iter}}).  {_SCALE}. Otherwise "
    "raise max_iter, or set it to -1.",
    Status.OUT_OF_TIME: "The fit stopped at max_time={max_time} s. The model is usable; to go on "
    "from it, fit again with warm_start=True, or raise max_time.",
    Status.UNRESOLVED: "float64 cannot resolve this problem: rounding in the kernel values, times "
    f"the coefficients, is larger than tol. {_SCALE}; scaling the features is the usual cure. "
    "Otherwise soften the margin or raise tol.",
    Status.STALLED: f"The solver stopped making progress. {_SCALE}. If you supply the kernel, "
    "check that it is symmetric.",
}


class KernelSVM(BaseEstimator, ABC):
    """The base of the kernel estimators."""

    kernel: Any
    degree: int
    gamma: float | str
    coef0: float
    tol: float
    shrinking: bool
    cache_size: float
    verbose: bool | int
    max_iter: int
    max_time: float | None
    warm_start: bool
    n_jobs: int | None
    intercept_: np.ndarray
    n_support_: np.ndarray
    n_features_in_: int
    _rules: ClassVar[dict[str, Rule]] = RULES

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's `locals()`, unchanged, as scikit-learn requires."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    @abstractmethod
    def _check_targets(self, y: Any, weights: np.ndarray) -> Any:
        """Refuse what cannot be fitted before any work is done; the result goes to `_train`."""

    @abstractmethod
    def _train(self, training: Training, X: Any, targets: Any, weights: np.ndarray) -> np.ndarray:
        """Solve, call `_record`, set `intercept_` and `n_iter_`, and return every report."""

    @abstractmethod
    def _weights(self) -> Terms:
        """`dual_coef_` as weights by support vector and output."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on the rows of X. A row's `sample_weight` multiplies its bound on alpha."""
        began = time.perf_counter()
        check_parameters(self, self._rules)
        before = vars(self).copy()
        try:
            X = self._check_input(X, reset=True)
            weights = check_weights(sample_weight, count_rows(X))
            targets = self._check_targets(y, weights)
            has_gamma = self.kernel in ("poly", "rbf", "sigmoid")
            self.gamma_ = resolve_gamma(self.gamma, X) if has_gamma else 0.0
            with self._start_training(X, began) as training:
                reports = self._train(training, X, targets, weights)
        except BaseException:  # an error or Ctrl-C leaves the estimator as it was
            self.__dict__ = before
            raise
        status = Status(int(reports[:, STATUS].max()))
        self.fit_status_ = int(status != Status.CONVERGED)
        if self.fit_status_:
            advice = _ADVICE[status].format(max_iter=self.max_iter, max_time=self.max_time)
            reached = (
                f"The KKT violation is {reports[:, VIOLATION].max():.2g}, and tol is {self.tol:g}."
            )
            warnings.warn(f"{advice} {reached}", ConvergenceWarning, stacklevel=2)
        return self

    def _function(self) -> KernelFunction:
        return KernelFunction(self.kernel, self.gamma_, self.degree, self.coef0)

    def _check_input(self, X: Any, reset: bool) -> Any:
        if callable(self.kernel):  # it may take anything, such as a list of strings
            return X.tocsr() if sp.issparse(X) else X
        if self.kernel == "precomputed" and sp.issparse(X):
            raise TypeError("Sparse precomputed kernels are not supported.")
        X = check_features(self, X, reset)
        if self.kernel == "precomputed" and reset and X.shape[0] != X.shape[1]:
            raise ValueError(
                "Precomputed matrix must be a square matrix. "
                f"Input is a {X.shape[0]}x{X.shape[1]} matrix."
            )
        return X

    def _start_training(self, X: Any, began: float) -> Training:
        memory = self.cache_size * 2**20
        limits = Limits(
            tol=float(self.tol),
            max_steps=2**62 if self.max_iter < 0 else min(int(self.max_iter), 2**62),
            deadline=began + (self.max_time or math.inf),
            max_block=largest_block(memory),
            shrinking=bool(self.shrinking),
        )
        gram = make_gram(self._function(), X, memory)
        n_jobs = self.n_jobs or (1 if callable(self.kernel) else None)  # it may not be thread-safe
        return Training(gram, limits, memory, n_jobs, type(self).__name__ if self.verbose else None)

    def _record(
        self,
        X: Any,
        support: np.ndarray,
        coefficients: np.ndarray,
        report: np.ndarray,
        kernel_values: int,
    ) -> None:
        self.support_ = support.astype(np.int32)
        self.shape_fit_ = X.shape if hasattr(X, "shape") else (len(X),)
        self.dual_coef_: Matrix = coefficients
        self.support_vectors_: Matrix = np.empty((0, 0))
        if callable(self.kernel):
            self._vectors = take(X, support)
        elif self.kernel != "precomputed":
            self.support_vectors_ = X[support].astype(np.float64, copy=False)
            if sp.issparse(X):  # with its zeros stored, as scikit-learn has it
                height, width = coefficients.shape
                layout = np.tile(np.arange(width), height), np.arange(height + 1) * width
                self.dual_coef_ = type(X)((coefficients.ravel(), *layout), (height, width))
        worst = report.max(axis=0)
        self.kkt_violation_, self.duality_gap_ = float(worst[VIOLATION]), float(worst[GAP])
        with np.errstate(divide="ignore"):
            margins = 1 / np.sqrt(np.maximum(report[:, NORM], 0.0) + 0.0)
        self.margin_ = float(margins[0]) if len(margins) == 1 else margins
        self.n_kernel_values_ = kernel_values
        self._cache: dict[str, Any] = {}

    def _dense_dual_coef(self) -> np.ndarray:
        return self.dual_coef_.toarray() if sp.issparse(self.dual_coef_) else self.dual_coef_

    def _decide(self, X: Any, read: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """`read` applied to the decision values, a bounded piece of X at a time."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        X = self._check_input(X, reset=False)
        cache = self.__dict__.setdefault("_cache", {})
        if not cache:
            cache["expansion"] = self._make_expansion()
        with Team(self.n_jobs) as team:
            return decide(cache["expansion"], self.intercept_, X, read, team)

    def _make_expansion(self) -> Expansion:
        """Compiled code checks no bounds, so attributes that were edited or loaded must agree."""
        count, classes = len(self.support_), len(self.n_support_)
        consistent = (
            self.n_support_.sum() == count
            and self.dual_coef_.shape == (max(1, classes - 1), count)
            and self.intercept_.shape == (max(1, classes * (classes - 1) // 2),)
            and len(getattr(self, "classes_", [0])) == classes
        )
        if not callable(self.kernel) and self.kernel != "precomputed":
            consistent &= self.support_vectors_.shape == (count, self.n_features_in_)
        if not consistent:
            raise ValueError(f"The internal representation of {type(self).__name__} was altered")
        vectors = self._vectors if callable(self.kernel) else self.support_vectors_
        return make_expansion(self._function(), vectors, self.support_, self._weights())

    @property
    def coef_(self) -> Matrix:
        """The weight of each feature, for the linear kernel."""
        if self.kernel != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        coef = self.support_vectors_.T @ self._weights().matrix()
        coef = type(self.support_vectors_)(coef.T) if sp.issparse(coef) else coef.T
        (coef.data if sp.issparse(coef) else coef).flags.writeable = False
        return coef

    def __sklearn_is_fitted__(self) -> bool:
        return "dual_coef_" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_cache"}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags
