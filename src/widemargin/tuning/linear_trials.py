"""Trying linear models in the primal, which on text is many times as fast as a linear kernel."""

import math
import time
from collections.abc import Callable, Iterable
from itertools import product
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from widemargin.svm.linear.classifier import LinearSVC
from widemargin.svm.linear.regressor import LinearSVR
from widemargin.tuning.race_study import RaceStudy
from widemargin.tuning.study import SCORE, Setting, apply_scorer
from widemargin.tuning.trials import Trials

_SQUARED = "squared_epsilon_insensitive"


def linear_like(estimator: Any) -> Any:
    """A linear model with a squared loss, and the other parameters of this `SVC` or `SVR`."""
    linear = LinearSVC() if is_classifier(estimator) else LinearSVR()
    shared = linear.get_params().keys() & estimator.get_params().keys() - {"max_iter"}
    linear.set_params(**{name: getattr(estimator, name) for name in shared})
    return linear if is_classifier(linear) else linear.set_params(loss=_SQUARED)


def _margins(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    if scores.ndim == 1:
        return np.where(labels, scores, -scores)
    own = labels[:, None] == np.arange(scores.shape[1])
    return scores[own] - scores.max(axis=1, where=~own, initial=-np.inf)


class LinearTrials(Trials):
    """Each setting and fold is a fit of its own, on this machine."""

    study: RaceStudy

    def _score(self, C: float, fold: int) -> float:
        study, data, held = self.study, self.study.training(fold), self.study.splits[fold][1]
        if (left := self._ends - time.time()) <= 0:
            return math.nan
        y = data.classes[data.targets] if len(data.classes) else data.targets
        model = linear_like(study.template).set_params(C=C, n_jobs=1)
        # A limit makes a fit start on samples, so only one that could matter is passed on.
        model.set_params(max_time=left if left < 1 else None).fit(data.X, y, data.weights)
        X, weights = data.X[held], study.data.weights[held] if study.weighted else None
        if study.scorer is not None:
            return apply_scorer(study.scorer, model, X, y[held], weights)
        if not len(data.classes):
            return study.score_values(model.predict(X)[:, None], fold)[0]
        margins = _margins(model.decision_function(X), data.targets[held])
        return study.score_margins(margins[:, None], fold)[0]

    def run(self, settings: Iterable[Setting], advance: Callable[[float], None]) -> None:
        new, folds = [s for s in settings if s not in self.outcomes], len(self.study.splits)
        self.outcomes |= {setting: np.full((folds, 4), math.nan) for setting in new}

        def score(part: tuple[Setting, int]) -> None:
            self.outcomes[part[0]][part[1], SCORE] = self._score(part[0].C, part[1])
            advance(1 / (len(new) * folds))

        self._pool.map(score, list(product(new, range(folds))), folds)
