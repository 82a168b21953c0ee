"""What the models that `widemargin train` saves have in common."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted


def _has(method: str) -> Any:
    return available_if(lambda self: hasattr(self.estimator, method))


class PreparedModel(BaseEstimator, ABC):
    """An estimator, and the preparation of its input, which is learned from the same rows.

    With `scale`, a regression's target is standardised, so that C, epsilon and tol mean the same
    whatever its unit. Predictions are in the target's own unit.
    """

    estimator: Any
    scale: bool

    @abstractmethod
    def fit_features(self, X: Any) -> Any:
        """Learn the preparation, and return `features(X)`."""

    @abstractmethod
    def features(self, X: Any) -> Any:
        """X as the estimator sees it."""

    def fit_targets(self, y: Any) -> Any:
        """Learn the target's scale, and return y as the estimator sees it."""
        if not is_regressor(self):
            return y
        y = np.asarray(y, np.float64)
        self.target_scale_ = (float(y.mean()), float(y.std()) or 1.0) if self.scale else (0.0, 1.0)
        return (y - self.target_scale_[0]) / self.target_scale_[1]

    def fit(self, X: Any, y: Any = None, **arguments: Any) -> Self:
        self.estimator_ = clone(self.estimator).fit(
            self.fit_features(X), self.fit_targets(y), **arguments
        )
        if is_classifier(self):
            self.classes_ = self.estimator_.classes_
        return self

    def _apply(self, method: str, X: Any) -> np.ndarray:
        check_is_fitted(self, "estimator_")
        return getattr(self.estimator_, method)(self.features(X))

    def predict(self, X: Any) -> np.ndarray:
        answers = self._apply("predict", X)
        if is_regressor(self):
            return self.target_scale_[0] + self.target_scale_[1] * answers
        return answers

    @_has("decision_function")
    def decision_function(self, X: Any) -> np.ndarray:
        return self._apply("decision_function", X)

    @_has("predict_proba")
    def predict_proba(self, X: Any) -> np.ndarray:
        return self._apply("predict_proba", X)

    @_has("score")
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy, or R squared."""
        measure = r2_score if is_regressor(self) else accuracy_score
        return measure(y, self.predict(X), sample_weight=sample_weight)

    def __sklearn_tags__(self) -> Tags:
        return super().__sklearn_tags__() if self.estimator is None else get_tags(self.estimator)
