"""What all the estimators share, kernel or linear."""

import copy
from abc import ABC
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier, is_regressor

from widemargin.fitting.data import TrainingSet
from widemargin.fitting.time_limit import Attempt, TimeLimit, fit_in_time, sampling_order
from widemargin.fitting.wild_targets import clipped_targets
from widemargin.kernels.supplied import take
from widemargin.svm.parameters import RULES, Rule, check_values


class Estimator(BaseEstimator, ABC):
    """Parameters are checked against `_rules` at each fit."""

    tol: float
    verbose: bool | int
    max_iter: int
    max_time: float | None
    n_jobs: int | None
    n_features_in_: int
    _rules: ClassVar[dict[str, Rule]] = RULES

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's `locals()`, unchanged, as scikit-learn requires."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        """Check the parameters; and after an error or Ctrl-C, leave the estimator as it was."""
        check_values(type(self).__name__, self.__dict__, self._rules)
        before = self.__dict__.copy()
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _label(self) -> str | None:
        """For the progress bar, if there is to be one."""
        return type(self).__name__ if self.verbose else None

    def _losses(self, X: Any, targets: np.ndarray) -> np.ndarray:
        """By row, for choosing between two models under a time limit."""
        if is_classifier(self):
            return self.predict(X) != self.classes_[targets]
        if is_regressor(self):
            return abs(self.predict(X) - next(clipped_targets(targets)))
        return np.zeros(len(targets))  # with no answers to judge by, the finished model stands

    def _fit_in_time(
        self,
        fit: Callable[[Self, np.ndarray | None, TimeLimit], bool | None],
        data: TrainingSet,
        limit: TimeLimit,
        power: float,
        share: float = 1.0,
    ) -> str | None:
        """Become the best model that `fit_in_time` finds; if that is of a sample, say so.

        `fit(estimator, rows, limit)` returns whether it finished, or None if there is no model.
        """
        names = self.__dict__.pop("feature_names_in_", None)  # X has lost them by now
        weights = data.costs

        def attempt(rows: np.ndarray | None, limit: TimeLimit) -> Attempt[Self] | None:
            fitted = copy.copy(self)
            finished = fit(fitted, rows, limit)
            count = len(weights if rows is None else rows)
            return None if finished is None else Attempt(fitted, count, finished)

        def loss(fitted: Self, rows: np.ndarray) -> float:
            return float(weights[rows] @ fitted._losses(take(data.X, rows), data.targets[rows]))

        order, classes = sampling_order(data.labels, weights), len(data.class_weights)
        fitted, count, _ = fit_in_time(attempt, loss, order, classes, limit, power, share)
        self.__dict__ = vars(fitted) | ({} if names is None else {"feature_names_in_": names})
        if count == len(weights):
            return None
        return (
            f"The fit stopped at max_time={self.max_time} s, with the model of a sample: {count:,} "
            f"of the {len(weights):,} rows. No time was left to certify it on them all, so the "
            "certificate is NaN. Raise max_time for a better model."
        )
