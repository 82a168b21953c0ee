"""Fitting a kernel estimator: check the input, solve its formulation, and keep the model."""

import math
import time
import warnings
from abc import abstractmethod
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from widemargin import cuda
from widemargin.fitting.data import TrainingSet
from widemargin.fitting.fit import fit_model
from widemargin.fitting.formulations.base import Formulation
from widemargin.fitting.formulations.budget import BudgetError
from widemargin.fitting.kernel_session import KernelSession, Settings
from widemargin.fitting.model import Model
from widemargin.fitting.time_limit import TimeLimit
from widemargin.kernels.catalogue import KERNELS, describe
from widemargin.kernels.preparation import check_domain
from widemargin.kernels.supplied import count_rows
from widemargin.svm.attributes import KernelAttributes
from widemargin.svm.inputs import check_groups, check_weights, resolve_gamma
from widemargin.svm.parameters import Gamma

_LINEAR_POWER, _KERNEL_POWER = 1.2, 2.0  # of the rows, by which the time of a fit grows
_RESUMED_SHARE = 0.25  # of max_time, for samples; a warm start is there to progress on all rows


class KernelSVM(KernelAttributes):
    """The base of the kernel estimators.

    `_fit` checks the input and calls `_fit_rows`, which opens a session and calls `_train`. With
    `max_time`, `_fit_limited` stands between the two, and calls `_fit_rows` on copies of the
    estimator for one sample after another. Each leaves its warning in `_advice`.
    """

    gamma: Gamma
    shrinking: bool
    cache_size: float
    warm_start: bool
    _advice: str | None

    @abstractmethod
    def _formulation(self) -> Formulation:
        """With this estimator's parameters."""

    @abstractmethod
    def _training_data(self, X: Any, y: Any, weights: np.ndarray) -> TrainingSet:
        """Check y. X and the weights are checked already."""

    def _train(
        self,
        session: KernelSession,
        formulation: Formulation,
        data: TrainingSet,
        start: Model | None,
    ) -> Model:
        return fit_model(session, formulation, data, start)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on the rows of X. A row's `sample_weight` multiplies its bound on alpha."""
        return self._fit(X, y, sample_weight)

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any = None) -> Self:
        limit = TimeLimit.after(time.perf_counter(), self.max_time)
        with self._fitting():
            if self.device != "cpu":
                cuda.find_gpu(self.device)
            start = self._start() if self.warm_start and self.__sklearn_is_fitted__() else None
            self._forget()
            data = self._checked(X, y, sample_weight, groups)
            has_gamma = "gamma" in describe(self.kernel).parameters
            self.gamma_ = resolve_gamma(self.gamma, data.X, self.kernel) if has_gamma else 0.0
            if self.max_time is None:
                self._fit_rows(data, start, None, limit)
            else:
                self._fit_limited(data, start, limit)
        advice = self.__dict__.pop("_advice")
        self.fit_status_ = int(advice is not None)
        if advice is not None:
            warnings.warn(advice, ConvergenceWarning, stacklevel=3)
        return self

    def _checked(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> TrainingSet:
        X = self._check_input(X, reset=True)
        check_domain(self.kernel, X)
        weights = check_weights(self._on_host(sample_weight), count_rows(X))
        data = self._training_data(X, self._on_host(y), weights)
        return data._replace(groups=check_groups(self._on_host(groups), len(weights)))

    def _fit_rows(
        self, data: TrainingSet, start: Model | None, rows: np.ndarray | None, limit: TimeLimit
    ) -> bool:
        """Train on these rows, or on all. Returns whether the time sufficed."""
        part, formulation = data, self._formulation().checked(data.class_totals())
        function = self._function(formulation.sums_to_zero)
        if rows is not None:
            part, start = data.sample(rows, self.kernel == "precomputed"), None
            formulation = formulation.for_sample(part.weights.sum() / data.weights.sum())
        with KernelSession(function, part.X, Settings.of(self), self._label(), limit) as session:
            model = self._train(session, formulation, part, start)
        self._record(model if rows is None else replace(model, support=rows[model.support]), data)
        self._advice = session.advice(formulation)
        return not session.stopped

    def _fit_limited(self, data: TrainingSet, start: Model | None, limit: TimeLimit) -> None:
        """If a sample's model is kept, the next warm start still goes on from all the rows."""
        furthest = start

        def fit(estimator: Self, rows: np.ndarray | None, limit: TimeLimit) -> bool | None:
            nonlocal furthest
            try:
                finished = estimator._fit_rows(data, start, rows, limit)
            except BudgetError:
                if rows is None:
                    raise
                return None  # that a sample cannot meet its share proves nothing
            furthest = estimator._start() if rows is None and self.warm_start else furthest
            return finished

        power = _LINEAR_POWER if describe(self.kernel).is_linear else _KERNEL_POWER
        share = 1.0 if start is None else _RESUMED_SHARE
        if advice := self._fit_in_time(fit, data, limit, power, share):
            self._advice, self.kkt_violation_, self.duality_gap_ = advice, math.nan, math.nan
            self._unfinished = furthest

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        names = (name for name, kernel in KERNELS.items() if kernel.non_negative)
        tags.input_tags.positive_only = isinstance(self.kernel, str) and self.kernel in names
        return tags
