"""What the models that `widemargin train` saves have in common."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from widemargin.tuning.wild_values import find_wild_targets

_LEAD = 1e-6  # of the predicted class's probability, where it would not have been the greatest


def _has(method: str) -> Any:
    return available_if(lambda self: hasattr(self.estimator, method))


def _favouring(probabilities: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The nearest probabilities by which each row's `chosen` class is the likeliest.

    That class shares equally with those that were ahead of it, as in isotonic regression.
    """
    rows = np.flatnonzero(probabilities.argmax(axis=1) != chosen)
    own, part = (np.arange(len(rows)), chosen[rows]), probabilities[rows]
    rivals = -np.sort(-part, axis=1)
    pooled = (part[own][:, None] + rivals.cumsum(axis=1)) / np.arange(2, part.shape[1] + 2)
    level = pooled.max(axis=1)
    part = np.minimum(part, level[:, None])
    part[own] = level + _LEAD
    probabilities[rows] = part / part.sum(axis=1, keepdims=True)
    return probabilities


class PreparedModel(BaseEstimator, ABC):
    """An estimator, and the preparation of its input, which is learned from the same rows.

    With `scale`, a regression's target is standardised, so that C, epsilon and tol mean the same
    whatever its unit. Predictions are in the target's own unit. Wild targets, such as -9999 among
    prices, get no weight, unless `all_rows` is set.

    Probabilities weigh the classes as the estimator does, and the likeliest is the prediction.
    """

    estimator: Any
    scale: bool
    all_rows: bool

    @property
    def scales_features(self) -> bool:
        return self.scale

    @abstractmethod
    def fit_features(self, X: Any) -> Any:
        """Learn the preparation, and return `features(X)`."""

    @abstractmethod
    def features(self, X: Any) -> Any:
        """X as the estimator sees it."""

    def fit_targets(self, y: Any, wild: np.ndarray | None = None) -> Any:
        """Learn the target's scale, and return y as the estimator sees it."""
        if not is_regressor(self):
            return y
        y = np.asarray(y, np.float64)
        usual = y if wild is None else y[~wild]
        self.target_range_ = float(usual.min()), float(usual.max())
        mean, deviation = float(usual.mean()), float(usual.std()) or 1.0
        self.target_scale_ = (mean, deviation) if self.scale else (0.0, 1.0)
        return (y.clip(*self.target_range_) - self.target_scale_[0]) / self.target_scale_[1]

    def _find_groups(self, X: Any) -> Any:
        """The groups of related rows that X itself shows, if any."""

    def fit(self, X: Any, y: Any = None, groups: Any = None, **arguments: Any) -> Self:
        """Rows with one value of `groups` stay together in the folds that fit probabilities."""
        features, estimator = self.fit_features(X), clone(self.estimator)
        if has_fit_parameter(estimator, "groups"):
            has_folds = getattr(estimator, "probability", True)
            arguments["groups"] = self._find_groups(X) if groups is None and has_folds else groups
        is_checked = is_regressor(self) and not self.all_rows
        wild = find_wild_targets(np.asarray(y, float), lambda: features) if is_checked else None
        if wild is not None and wild.any() and has_fit_parameter(estimator, "sample_weight"):
            given = arguments.get("sample_weight")
            arguments["sample_weight"] = np.where(wild, 0, 1.0 if given is None else given)
        self.estimator_ = estimator.fit(features, self.fit_targets(y, wild), **arguments)
        if is_classifier(self):
            self.classes_ = self.estimator_.classes_
            fitted = getattr(self.estimator_, "best_estimator_", self.estimator_)
            self.class_weight_ = getattr(fitted, "class_weight_", None)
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
        check_is_fitted(self, "estimator_")
        probabilities = self.estimator_.predict_proba(features := self.features(X))
        if getattr(self, "class_weight_", None) is None:  # not an SVM, or from the first release
            return probabilities
        probabilities = probabilities * self.class_weight_
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        return _favouring(
            probabilities, self.classes_.searchsorted(self.estimator_.predict(features))
        )

    @_has("score")
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy, or R squared."""
        measure = r2_score if is_regressor(self) else accuracy_score
        return measure(y, self.predict(X), sample_weight=sample_weight)

    def __sklearn_tags__(self) -> Tags:
        return super().__sklearn_tags__() if self.estimator is None else get_tags(self.estimator)
