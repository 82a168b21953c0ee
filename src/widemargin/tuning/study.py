"""One data set and its folds: fitting a kernel along rising C, and scoring what comes out."""

import copy
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from widemargin.fitting.calibration import calibrate
from widemargin.fitting.cross_validation import decide_rows
from widemargin.fitting.data import TrainingSet
from widemargin.fitting.fit import fit_models
from widemargin.fitting.kernel_session import KernelSession
from widemargin.fitting.model import Model
from widemargin.kernels.function import KernelFunction
from widemargin.kernels.supplied import take
from widemargin.solvers.report import STATUS, Status
from widemargin.svm.inputs import resolve_gamma, weigh_classes

Split = tuple[np.ndarray, np.ndarray]  # the rows to train on, and those to score

# The fields of an outcome, of which there is one for each setting and fold.
SCORE, FIT_TIME, SCORE_TIME, UNCONVERGED = range(4)


@dataclass(frozen=True, eq=False)
class Scales:
    """A gamma for each feature. A fold's is learned from the rows that it trains on alone."""

    by_fold: Sequence[np.ndarray]
    pooled: np.ndarray  # for a model of all the rows


class LearnedGamma(NamedTuple):
    """A multiple of learned scales."""

    factor: float
    scales: Scales


class KernelSetting(NamedTuple):
    """The kernel's part of a setting."""

    kind: Any
    degree: int | None  # None where the kernel has no such parameter
    gamma: float | str | LearnedGamma | None

    @property
    def scales(self) -> Scales | None:
        return self.gamma.scales if isinstance(self.gamma, LearnedGamma) else None

    @property
    def differs_by_fold(self) -> bool:
        return self.gamma == "scale" or self.scales is not None

    def times(self, factor: float) -> Self:
        """With its gamma multiplied."""
        gamma: Any = self.gamma
        if isinstance(gamma, LearnedGamma):
            return self._replace(gamma=gamma._replace(factor=factor * gamma.factor))
        return self._replace(gamma=factor * gamma)


class Setting(NamedTuple):
    """One point of the grid."""

    kernel: KernelSetting
    C: float

    def parameters(self) -> dict[str, Any]:
        gamma: Any = self.kernel.gamma
        gamma = gamma.factor * gamma.scales.pooled if isinstance(gamma, LearnedGamma) else gamma
        values = self.C, self.kernel.degree, gamma, self.kernel.kind
        named = zip(("C", "degree", "gamma", "kernel"), values, strict=True)
        return {name: value for name, value in named if value is not None}


def apply_scorer(scorer: Any, estimator: Any, X: Any, y: Any, weights: Any) -> float:
    """With the weights, if the scorer takes them."""
    if weights is not None:
        try:
            return scorer(estimator, X, y, sample_weight=weights)
        except TypeError as error:
            if "sample_weight" not in str(error):
                raise
            warnings.warn("The scorer takes no sample_weight, so scores ignore it.", stacklevel=1)
    return scorer(estimator, X, y)


@dataclass(frozen=True)
class Study:
    """What stays the same through a search, or through its stage on one sample of the rows."""

    template: Any  # an SVC or SVR with the parameters that are not searched
    data: TrainingSet
    weighted: bool  # whether the user gave the weights, so that scorers get them too
    splits: Sequence[Split]
    scorer: Callable[..., float] | None  # None is accuracy or R squared
    frame: Any = None  # X as it was given, if that was a data frame

    def __len__(self) -> int:
        return len(self.data.weights)

    def sample(self, rows: np.ndarray) -> Self:
        """The same study on some of the rows, less any fold that they leave empty."""
        places = np.full(len(self), -1)
        places[rows] = np.arange(len(rows))
        data = self.data.sample(rows, self.template.kernel == "precomputed")
        moved = ((places[train], places[test]) for train, test in self.splits)
        splits = [(train[train >= 0], test[test >= 0]) for train, test in moved]
        splits = [s for s in splits if all(np.count_nonzero(data.weights[side]) > 1 for side in s)]
        frame = None if self.frame is None else take(self.frame, rows)
        return replace(self, data=data, splits=splits, frame=frame)

    def function(self, kernel: KernelSetting, fold: int = 0) -> KernelFunction:
        """The kernel as this fold has it."""
        gamma: Any = kernel.gamma or 0.0
        if isinstance(gamma, LearnedGamma):
            gamma = gamma.factor * gamma.scales.by_fold[fold]
        elif isinstance(gamma, str):  # of the training rows, as a search over SVC would have it
            gamma = resolve_gamma(gamma, self.data.X[self.splits[fold][0]], kernel.kind)
        degree = 3 if kernel.degree is None else kernel.degree
        return KernelFunction(kernel.kind, gamma, degree, self.template.coef0)

    def training(self, fold: int) -> TrainingSet:
        """The data with no weight on the rows that the fold does not train on."""
        data, train = self.data, self.splits[fold][0]
        data = data._replace(weights=np.bincount(train, minlength=len(self)) * data.weights)
        if not len(data.classes):
            return data
        seen = data.classes[data.targets[train]]
        return data._replace(
            class_weights=weigh_classes(self.template.class_weight, data.classes, seen)
        )

    def _plain_scores(
        self, session: KernelSession, models: Sequence[Model], fold: int
    ) -> np.ndarray:
        """Accuracy or R squared. One pass over the held rows serves all the models."""
        y, held, classifies = self.data.targets, self.splits[fold][1], len(self.data.classes)

        def merits(rows: np.ndarray, decisions: np.ndarray) -> np.ndarray:
            if not classifies:
                return (decisions - y[rows, None]) ** 2
            winners = models[0].vote(decisions.reshape(len(rows) * len(models), -1))
            return winners.reshape(len(rows), -1) == y[rows, None]

        weights = self.data.weights[held] if self.weighted else None
        means = np.average(decide_rows(session, models, held, merits), 0, weights)
        if classifies:
            return means
        variance = np.average((y[held] - np.average(y[held], 0, weights)) ** 2, 0, weights)
        return 1 - means / variance if variance else 1.0 * (means == 0)

    def _custom_score(
        self, session: KernelSession, function: KernelFunction, model: Model, fold: int
    ) -> float:
        """The user's scorer gets an estimator like any other."""
        data, held, estimator = self.training(fold), self.splits[fold][1], copy.copy(self.template)
        estimator.set_params(C=float(model.C[0]), n_jobs=1)
        estimator.set_params(kernel=function.kind, degree=function.degree, gamma=function.gamma)
        if function.kind == "precomputed":
            estimator.n_features_in_ = len(self)
        X = take(data.X if self.frame is None else self.frame, held)
        y = data.classes[data.targets[held]] if len(data.classes) else data.targets[held]
        weights = self.data.weights[held] if self.weighted else None

        def score(model: Model) -> float:
            estimator._record(replace(model, function=function), data)
            return apply_scorer(self.scorer, estimator, X, y, weights)

        try:
            return score(model)
        except NotFittedError:  # it wants probabilities, which cost five more fits
            random = copy.copy(check_random_state(estimator.random_state))
            return score(calibrate(session, estimator._formulation(), data, model, random, 0.0))

    def try_path(
        self, session: KernelSession, function: KernelFunction, Cs: Sequence[float], folds: range
    ) -> np.ndarray:
        """Outcomes by C and fold; NaN for those that time cut short. Times are equal shares.

        The session may read the values of `function` from a stored matrix.
        """
        outcomes, began = np.full((len(Cs), len(folds), 4), np.nan), time.perf_counter()
        path = [replace(self.template._formulation(), C=C) for C in Cs]
        paths = fit_models(session, path, [self.training(fold) for fold in folds])
        outcomes[..., FIT_TIME] = (time.perf_counter() - began) / len(Cs) / len(folds)

        def score(place: int) -> None:
            began, fold = time.perf_counter(), folds[place]
            models = [m for m in paths[place] if Status.OUT_OF_TIME not in m.report[:, STATUS]]
            done = outcomes[: len(models), place]
            if self.scorer is not None:
                done[:, SCORE] = [self._custom_score(session, function, m, fold) for m in models]
            elif models:
                done[:, SCORE] = self._plain_scores(session, models, fold)
            done[:, UNCONVERGED] = [model.report[:, STATUS].any() for model in models]
            done[:, SCORE_TIME] = (time.perf_counter() - began) / len(Cs)

        session.pool.map(score, range(len(folds)), len(folds))
        return outcomes
