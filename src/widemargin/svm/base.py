"""What every kernel estimator does around its formulation: set up, record, and predict."""

import copy
import math
import time
import warnings
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from widemargin import cuda
from widemargin.fitting.kernel_training import KernelTraining, Model, Settings, Start
from widemargin.fitting.prediction import decide, expand
from widemargin.fitting.slots import output_weights
from widemargin.fitting.time_limit import TimeLimit
from widemargin.fitting.weights import mend_vectors
from widemargin.io.columns import with_width
from widemargin.kernels.base import WITH_GAMMA, Expansion, KernelFunction, Matrix, Terms
from widemargin.kernels.linear import LinearExpansion, normals
from widemargin.kernels.supplied import count_rows, take
from widemargin.runtime.team import Team
from widemargin.solvers.problem import GAP, NORM, STEPS, VIOLATION
from widemargin.svm.edits import LENT, Editable, checksum
from widemargin.svm.estimator import Estimator
from widemargin.svm.inputs import (
    Rows,
    check_features,
    check_groups,
    check_tensor,
    check_weights,
    resolve_gamma,
)
from widemargin.svm.parameters import check_values

_EXACT = "exact_coef_", "exact_source_", "normals_"
_FROM_FILES = "first_index_", "tie_ranks_", "file_probabilities_"  # see `libsvm.estimators`


class KernelSVM(Estimator):
    """The base of the kernel estimators."""

    kernel: Any
    degree: int
    gamma: float | str
    coef0: float
    shrinking: bool
    cache_size: float
    warm_start: bool
    device: str
    intercept_: np.ndarray
    n_support_: np.ndarray
    class_weight_: np.ndarray
    _centred = True
    _softer = "lower C"
    _largest_nu = 1.0
    dual_coef_: Any = Editable()
    support_vectors_: Any = Editable()

    @abstractmethod
    def _check_targets(self, y: Any, weights: np.ndarray) -> Any:
        """Refuse what cannot be fitted before any work is done; the result goes to `_train`."""

    @abstractmethod
    def _train(self, training: KernelTraining, data: Rows, start: Start | None) -> Model:
        """Solve, and set the attributes that only this kind of estimator has."""

    @property
    def _sign(self) -> int:
        """With two classes, what is public is negated so that positive means `classes_[1]`."""
        return -1 if len(self.n_support_) == 2 else 1

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on the rows of X. A row's `sample_weight` multiplies its bound on alpha."""
        return self._fit(X, y, sample_weight)

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any = None) -> Self:
        limit = TimeLimit.after(time.perf_counter(), self.max_time)
        with self._fitting():
            if self.device != "cpu":
                cuda.find_card(self.device)
            start = self._start() if self.warm_start and self.__sklearn_is_fitted__() else None
            X = self._check_input(X, reset=True)
            weights = check_weights(self._on_host(sample_weight), count_rows(X))
            groups = check_groups(self._on_host(groups), len(weights))
            data = Rows(X, self._check_targets(self._on_host(y), weights), weights, groups)
            self.gamma_ = resolve_gamma(self.gamma, X) if self.kernel in WITH_GAMMA else 0.0
            self.__dict__.pop("_unfinished", None)
            if self.max_time is None:
                self._fit_rows(data, start, None, limit)
            else:
                self._fit_limited(data, start, limit)
        advice = self.__dict__.pop("_advice")
        self.fit_status_ = int(advice is not None)
        if advice is not None:
            warnings.warn(advice, ConvergenceWarning, stacklevel=3)
        return self

    def _fit_rows(
        self, data: Rows, start: Start | None, rows: np.ndarray | None, limit: TimeLimit
    ) -> bool | None:
        """Train on these rows, or on all. Returns whether the time sufficed."""
        part = data if rows is None else data.sample(rows, self.kernel == "precomputed")
        settings, function = Settings.of(self), self._function()
        with KernelTraining(function, part.X, settings, self._label(), limit, True) as training:
            model = self._train(training, part, start if rows is None else None)
        self._record(data.X, model if rows is None else model._replace(support=rows[model.support]))
        reports = np.concatenate(training.reports)
        self._advice = settings.advice(reports, self._softer, self._largest_nu)
        return not training.stopped

    def _fit_limited(self, data: Rows, start: Start | None, limit: TimeLimit) -> None:
        """A warm start is there to make progress on all rows, so samples get less of its time."""
        unfinished = []

        def fit(estimator: Self, rows: np.ndarray | None, limit: TimeLimit) -> bool | None:
            finished = estimator._fit_rows(data, start, rows, limit)
            if rows is None and self.warm_start:
                unfinished.append(estimator._start())
            return finished

        power, share = 1.2 if self.kernel == "linear" else 2.0, 1.0 if start is None else 0.25
        weights = data.weights * (self.class_weight_[data.targets] if is_classifier(self) else 1)
        if advice := self._fit_in_time(fit, data.X, data.targets, weights, limit, power, share):
            self._advice, self.kkt_violation_, self.duality_gap_ = advice, math.nan, math.nan
            self._unfinished = unfinished[0] if unfinished else start

    def _start(self) -> Start:
        if unfinished := getattr(self, "_unfinished", None):
            return unfinished
        norms = np.atleast_1d(getattr(self, "margin_", np.ones(len(self.intercept_)))) ** -2.0
        return Start(self.support_, self.n_support_, self._sign * self._dense_dual_coef(), norms)

    def _function(self) -> KernelFunction:
        return KernelFunction(self.kernel, self.gamma_, self.degree, self.coef0, self._centred)

    def _on_host(self, values: Any) -> Any:
        return values if self.device == "cpu" else cuda.to_host(values)

    def _check_input(self, X: Any, reset: bool) -> Any:
        if callable(self.kernel):  # it may take anything, such as a list of strings
            return X.tocsr() if sp.issparse(X) else X
        if self.kernel == "precomputed" and sp.issparse(X):
            raise TypeError("Sparse precomputed kernels are not supported.")
        if self.device != "cpu" and self.kernel in cuda.KERNELS and cuda.is_tensor(X):
            return check_tensor(self, X, reset)
        X = check_features(self, self._on_host(X), reset)
        if self.kernel == "precomputed" and reset and X.shape[0] != X.shape[1]:
            raise ValueError(
                "Precomputed matrix must be a square matrix. "
                f"Input is a {X.shape[0]}x{X.shape[1]} matrix."
            )
        return X

    def _record(self, X: Any, model: Model) -> None:
        support, report = model.support, model.report
        self.support_, self.n_support_ = support.astype(np.int32), model.counts.astype(np.int32)
        coefficients = model.coefficients if self._sign > 0 else -model.coefficients
        self.intercept_ = self._sign * model.intercepts
        steps = np.minimum(report[:, STEPS], 2**31 - 1).astype(np.int32)
        self.n_iter_ = steps if len(model.counts) > 1 else int(steps[0])
        self.shape_fit_ = X.shape if hasattr(X, "shape") else (len(X),)
        self.dual_coef_ = coefficients
        self.support_vectors_ = np.empty((0, 0))
        if callable(self.kernel):
            self._training_rows = take(X, np.arange(count_rows(X)))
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
        self.n_kernel_values_ = model.kernel_values
        for name in (*_FROM_FILES, *_EXACT):
            self.__dict__.pop(name, None)
        if model.coef is not None:
            self.exact_coef_ = self._sign * model.coef
            self.support_vectors_ = mend_vectors(
                self.support_vectors_, self._weights(), self.exact_coef_, self._centred, self.tol
            )
            self.exact_source_ = self._checksum()
        self._cache: dict[str, Any] = {}
        del self.__dict__[LENT]

    def _checksum(self) -> int:
        return checksum(vars(self)["dual_coef_"], vars(self)["support_vectors_"])

    def _exact_coef(self) -> Matrix | None:
        """The w that a linear kernel kept, unless the arrays that it stands for were edited."""
        if hasattr(self, "normals_"):  # its name and shape in the first release's files
            return self.normals_.T
        kept = hasattr(self, "exact_coef_") and self.exact_source_ == self._checksum()
        return self.exact_coef_ if kept else None

    def _dense_dual_coef(self) -> np.ndarray:
        coefficients = vars(self)["dual_coef_"]
        return coefficients.toarray() if sp.issparse(coefficients) else coefficients

    def _weights(self) -> Terms:
        return output_weights(self._dense_dual_coef(), self.n_support_)

    def _decide(
        self, X: Any, read: Callable[[np.ndarray], np.ndarray], signs_only: bool = False
    ) -> np.ndarray:
        """`read` applied to the decision values, a bounded piece of X at a time."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        if hasattr(self, "first_index_") and (width := np.shape(X)[-1]) != self.n_features_in_:
            wide, X = self._widened(X, width)
            return wide._decide(X, read, signs_only)
        cache = self.__dict__.setdefault("_cache", {})
        key = (
            self.device,
            self.gamma_,
            self.degree,
            self.coef0,
            vars(self).get("n_features_in_"),
            LENT in vars(self) and self._checksum(),
        )
        if cache.get("key") != key:
            cache.update(expansion=self._make_expansion(), key=key)
        X = self._check_input(X, reset=False)
        with Team(self.n_jobs) as team:
            return decide(cache["expansion"], self.intercept_, X, read, team, signs_only)

    def _widened(self, X: Any, width: int) -> tuple[Self, Any]:
        """A model from a sparse file has no fixed width: features past its end are zeros."""
        wide = copy.copy(self)
        wide.n_features_in_ = max(width, self.n_features_in_)
        del wide.__dict__["first_index_"]
        if width > self.n_features_in_ and self._exact_coef() is not None:
            return self, sp.csr_array(X)[:, : self.n_features_in_]
        if self.kernel != "precomputed":
            X = with_width(sp.csr_array(X), wide.n_features_in_)
            if width > self.n_features_in_:
                vectors = sp.csr_array(vars(self)["support_vectors_"])
                wide.__dict__["support_vectors_"] = with_width(vectors, width)
        return wide, X

    def _is_consistent(self) -> bool:
        """Compiled code checks no bounds, so attributes that were edited or loaded must agree."""
        try:
            count, classes = len(self.support_), len(self.n_support_)
            stored = not callable(self.kernel) and self.kernel != "precomputed"
            return bool(
                self.n_support_.sum() == count
                and vars(self)["dual_coef_"].shape == (max(1, classes - 1), count)
                and self.intercept_.shape == (max(1, classes * (classes - 1) // 2),)
                and getattr(self, "classes_", np.zeros(1)).shape == (classes,)
                and (
                    not stored
                    or vars(self)["support_vectors_"].shape == (count, self.n_features_in_)
                )
                and self.gamma_ >= 0
            )
        except (TypeError, AttributeError):
            return False

    def _make_expansion(self) -> Expansion:
        check_values(type(self).__name__, self.__dict__, self._rules)
        if not self._is_consistent():
            raise ValueError(f"The internal representation of {type(self).__name__} was altered")
        if (coef := self._exact_coef()) is not None:
            return LinearExpansion(coef)
        vectors = vars(self)["_training_rows" if callable(self.kernel) else "support_vectors_"]
        return expand(self._function(), vectors, self.support_, self._weights(), self.device)

    @property
    def coef_(self) -> Matrix:
        """The weight of each feature, for the linear kernel."""
        if self.kernel != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        check_is_fitted(self)
        vectors, coef = vars(self)["support_vectors_"], self._exact_coef()
        coef = normals(vectors, self._weights()) if coef is None else coef.copy()
        coef = type(vectors)(coef) if sp.issparse(vectors) else coef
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
