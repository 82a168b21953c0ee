"""What the models that `widemargin train` saves have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from widemargin.tables.preparing.ranks import Ranks, apply_ranks, fit_ranks
from widemargin.tuning.wild_values import find_wild_targets

_BIAS_ROWS = 10_000  # whose mean error is within a hundredth of a deviation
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

    With `ranks`, numbers are replaced by their ranks. The estimator's `gamma` may be a dict, by the
    names that `scale_names` gives.

    Probabilities are the estimator's, raised to `power_`, which `train` fits. They weigh the
    classes as the estimator does, and the likeliest is the prediction. But with a `threshold_`,
    the class `positive_` is predicted from that probability up.
    """

    positive_: Any = None
    threshold_: float | None = None
    power_: float = 1.0
    estimator: Any
    scale: bool
    all_rows: bool
    ranks: bool
    ranks_: Ranks | None = None

    @property
    def scales_features(self) -> bool:
        return self.scale

    @property
    @abstractmethod
    def is_text(self) -> bool:
        """Whether the features are tf-idf, or like it, and nothing else."""

    @abstractmethod
    def _fit_encoding(self, X: Any) -> None:
        """Learn all of the preparation but the ranks."""

    @abstractmethod
    def _encode(self, X: Any) -> Any:
        """The features, before any are replaced by ranks."""

    @abstractmethod
    def number_features(self) -> np.ndarray:
        """The places of the features that are measurements, and so could be ranked."""

    @abstractmethod
    def scale_names(self) -> tuple[Sequence[Any], np.ndarray]:
        """The names that a `gamma` may go by, and for each feature the place of its own."""

    def with_ranks(self, encoded: Any, wanted: bool) -> Any:
        """Learn the ranks of these features if they are wanted, and return the final features."""
        self.ranks_ = fit_ranks(encoded, self.number_features()) if wanted else None
        return apply_ranks(self.ranks_, encoded) if self.ranks_ else encoded

    def fit_features(self, X: Any) -> Any:
        """Learn the preparation, and return `features(X)`."""
        self._fit_encoding(X)
        return self.with_ranks(self._encode(X), self.ranks)

    def features(self, X: Any) -> Any:
        """X as the estimator sees it."""
        return apply_ranks(self.ranks_, self._encode(X)) if self.ranks_ else self._encode(X)

    def name_gammas(self, setting: dict[str, Any]) -> dict[str, Any]:
        """With any gamma by feature as a dict, which outlasts a preparation on other rows."""
        if not np.ndim(gamma := setting.get("gamma", 0)):
            return setting
        names, places = self.scale_names()
        firsts = np.unique(places, return_index=True)[1]
        return setting | {"gamma": dict(zip(names, gamma[firsts].tolist(), strict=True))}

    def _gamma_by_feature(self, gammas: dict[Any, float]) -> np.ndarray:
        """A feature that the dict lacks, such as the flag of a rare gap, gets the median."""
        (names, places), usual = self.scale_names(), np.median(list(gammas.values()))
        return np.array([gammas.get(name, usual) for name in names])[places]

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
        features = self.fit_features(X)
        has_folds = getattr(self.estimator, "probability", True)
        if groups is None and has_folds and has_fit_parameter(self.estimator, "groups"):
            groups = self._find_groups(X)
        return self.fit_estimator(features, y, groups, **arguments)

    def fit_estimator(self, features: Any, y: Any, groups: Any, **arguments: Any) -> Self:
        """The rest of `fit`, given what `fit_features` returned."""
        estimator = clone(self.estimator)
        if isinstance(getattr(estimator, "gamma", None), dict):
            estimator.set_params(gamma=self._gamma_by_feature(estimator.gamma))
        if has_fit_parameter(estimator, "groups"):
            arguments["groups"] = groups
        is_checked = is_regressor(self) and not self.all_rows
        wild = find_wild_targets(np.asarray(y, float), lambda: features) if is_checked else None
        if wild is not None and wild.any() and has_fit_parameter(estimator, "sample_weight"):
            given = arguments.get("sample_weight")
            arguments["sample_weight"] = np.where(wild, 0, 1.0 if given is None else given)
        self.estimator_ = estimator.fit(features, self.fit_targets(y, wild), **arguments)
        if is_classifier(self):
            self.classes_, self.power_ = self.estimator_.classes_, 1.0
            fitted = getattr(self.estimator_, "best_estimator_", self.estimator_)
            self.class_weight_ = getattr(fitted, "class_weight_", None)
        return self

    def remove_bias(self, features: Any, y: np.ndarray, weights: np.ndarray | None) -> None:
        """Shift a regression's predictions, so that its errors on these rows average zero.

        An SVR follows the median, which for a skewed target, such as a wage, lies below the mean.
        """
        rows = np.random.default_rng(0).permutation(len(y))[:_BIAS_ROWS]
        (mean, deviation), own = self.target_scale_, None if weights is None else weights[rows]
        errors = y[rows] - mean - deviation * self.estimator_.predict(features[rows])
        self.target_scale_ = mean + float(np.average(errors, weights=own)), deviation

    def _apply(self, method: str, X: Any) -> np.ndarray:
        check_is_fitted(self, "estimator_")
        return getattr(self.estimator_, method)(self.features(X))

    def predict(self, X: Any) -> np.ndarray:
        if self.threshold_ is not None:
            place = self.classes_.tolist().index(self.positive_)
            return self.divide(self.predict_proba(X)[:, place], self.threshold_)
        answers = self._apply("predict", X)
        if is_regressor(self):
            return self.target_scale_[0] + self.target_scale_[1] * answers
        return answers

    @_has("decision_function")
    def decision_function(self, X: Any) -> np.ndarray:
        return self._apply("decision_function", X)

    def probabilities(self, features: Any) -> np.ndarray:
        """Those that were fitted, with the classes weighed as in training."""
        probabilities = self.estimator_.predict_proba(features)
        if getattr(self, "class_weight_", None) is None:  # not an SVM, or from the first release
            return probabilities
        probabilities = probabilities**self.power_ * self.class_weight_
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def divide(self, probabilities: np.ndarray, threshold: Any) -> np.ndarray:
        """The classes, from the probabilities of the positive one."""
        return self.classes_[
            ((probabilities >= threshold) == (self.classes_[1] == self.positive_)) * 1
        ]

    @_has("predict_proba")
    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "estimator_")
        probabilities = self.probabilities(features := self.features(X))
        if self.threshold_ is not None or getattr(self, "class_weight_", None) is None:
            return probabilities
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
