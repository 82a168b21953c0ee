"""One data set and its folds: fitting a kernel along rising C, and scoring what comes out."""

import copy
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from widemargin.fitting.classification import soft_margin
from widemargin.fitting.held_out import decide_rows
from widemargin.fitting.kernel_training import KernelTraining, Model
from widemargin.fitting.pairs import fit_pairs
from widemargin.fitting.probability import calibrate
from widemargin.fitting.single import epsilon_tube, fit_single
from widemargin.fitting.slots import tally
from widemargin.kernels.base import KernelFunction
from widemargin.kernels.supplied import take
from widemargin.solvers.problem import STATUS, Status
from widemargin.svm.inputs import weigh_classes

Split = tuple[np.ndarray, np.ndarray]  # the rows to train on, and those to score

# The fields of an outcome, of which there is one for each setting and fold.
SCORE, FIT_TIME, SCORE_TIME, UNCONVERGED = range(4)


class Kernel(NamedTuple):
    kind: Any
    degree: int | None  # None where the kernel has no such parameter
    gamma: float | str | None


class Setting(NamedTuple):
    kernel: Kernel
    C: float

    def parameters(self) -> dict[str, Any]:
        values = self.C, self.kernel.degree, self.kernel.gamma, self.kernel.kind
        named = zip(("C", "degree", "gamma", "kernel"), values, strict=True)
        return {name: value for name, value in named if value is not None}


def apply_scorer(
    scorer: Callable[..., float], estimator: Any, X: Any, y: Any, weights: Any
) -> float:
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
    template: Any  # an SVC or SVR with the parameters that are not searched
    X: Any
    y: np.ndarray  # quantities, or places in `classes`
    classes: np.ndarray | None
    weights: np.ndarray | None
    splits: Sequence[Split]
    scorer: Callable[..., float] | None  # None is accuracy or R squared
    frame: Any = None  # X as it was given, if that was a data frame
    groups: np.ndarray | None = None  # for the inner folds of probabilities

    def sample(self, rows: np.ndarray) -> Self:
        """The same study on some of the rows, less any fold that they leave empty."""
        places = np.full(len(self.y), -1)
        places[rows] = np.arange(len(rows))
        weights = None if self.weights is None else self.weights[rows]
        moved = ((places[train], places[test]) for train, test in self.splits)
        splits = [(train[train >= 0], test[test >= 0]) for train, test in moved]
        X = (
            self.X[np.ix_(rows, rows)]
            if self.template.kernel == "precomputed"
            else take(self.X, rows)
        )
        counted = np.ones(len(rows)) if weights is None else weights
        splits = [
            split for split in splits if all(np.count_nonzero(counted[side]) > 1 for side in split)
        ]
        frame = None if self.frame is None else take(self.frame, rows)
        groups = None if self.groups is None else self.groups[rows]
        return replace(
            self, groups=groups, frame=frame, X=X, y=self.y[rows], weights=weights, splits=splits
        )

    def _training_weights(self, fold: int) -> tuple[np.ndarray, np.ndarray]:
        """Of each row, and of each class."""
        train = self.splits[fold][0]
        weights = 1.0 * np.bincount(train, minlength=len(self.y))
        weights *= 1.0 if self.weights is None else self.weights
        if self.classes is None:
            return weights, np.ones(1)
        seen = self.classes[self.y[train]]
        return weights, weigh_classes(self.template.class_weight, self.classes, seen)

    def _fit(
        self, training: KernelTraining, Cs: Sequence[float], folds: range
    ) -> list[list[Model]]:
        weightings = [self._training_weights(fold) for fold in folds]
        if self.classes is None:
            tubes = [partial(epsilon_tube, C=C, epsilon=float(self.template.epsilon)) for C in Cs]
            return fit_single(training, tubes, self.y, [weights for weights, _ in weightings])
        bounds = [weights * factors[self.y] for weights, factors in weightings]
        margins = [partial(soft_margin, C=C) for C in Cs]
        return fit_pairs(training, margins, self.y, bounds, len(self.classes))

    def _plain_scores(
        self, training: KernelTraining, models: Sequence[Model], held: np.ndarray
    ) -> np.ndarray:
        """Accuracy or R squared. One pass over the held rows serves all the models."""

        def losses(rows: np.ndarray, decisions: np.ndarray) -> np.ndarray:
            if self.classes is None:
                return (decisions - self.y[rows, None]) ** 2
            votes, _ = tally(decisions.reshape(len(rows) * len(models), -1), len(self.classes))
            return votes.argmax(axis=1).reshape(len(rows), -1) == self.y[rows, None]

        weights = None if self.weights is None else self.weights[held]
        means = np.average(decide_rows(training, models, held, losses), 0, weights)
        if self.classes is not None:
            return means
        y = self.y[held]
        variance = np.average((y - np.average(y, 0, weights)) ** 2, 0, weights)
        return 1 - means / variance if variance else 1.0 * (means == 0)

    def _custom_score(
        self, training: KernelTraining, function: KernelFunction, model: Model, fold: int
    ) -> float:
        """The user's scorer gets an estimator like any other."""
        assert self.scorer is not None
        estimator, held = copy.copy(self.template), self.splits[fold][1]
        C, (weights, factors) = float(model.bounds[0]), self._training_weights(fold)
        estimator.set_params(C=C, kernel=function.kind, degree=function.degree, n_jobs=1)
        estimator.gamma = estimator.gamma_ = function.gamma
        y = self.y[held]
        if self.classes is not None:
            estimator.classes_, estimator.class_weight_, y = self.classes, factors, self.classes[y]
            estimator.has_weight_ = np.bincount(self.y, weights, len(factors)) * factors > 0
            estimator.probA_ = estimator.probB_ = np.empty(0)
        estimator._record(self.X, model)
        if function.kind == "precomputed":
            estimator.n_features_in_ = len(self.y)
        X = take(self.X if self.frame is None else self.frame, held)
        own = None if self.weights is None else self.weights[held]
        score = partial(apply_scorer, self.scorer, estimator, X, y, own)
        try:
            return score()
        except NotFittedError:  # it wants probabilities, which cost five more fits
            solve, random = partial(soft_margin, C=C), check_random_state(estimator.random_state)
            estimator.probA_, estimator.probB_ = calibrate(
                training,
                solve,
                self.y,
                weights,
                factors,
                model,
                copy.copy(random),
                0.0,
                self.groups,
            )
            return score()

    def try_path(
        self, training: KernelTraining, function: KernelFunction, Cs: Sequence[float], folds: range
    ) -> np.ndarray:
        """Outcomes by C and fold; NaN for those that time cut short. Times are equal shares."""
        outcomes, began = np.full((len(Cs), len(folds), 4), np.nan), time.perf_counter()
        paths = self._fit(training, Cs, folds)
        outcomes[..., FIT_TIME] = (time.perf_counter() - began) / len(Cs) / len(folds)

        def score(place: int) -> None:
            began, fold = time.perf_counter(), folds[place]
            models = [
                model for model in paths[place] if Status.OUT_OF_TIME not in model.report[:, STATUS]
            ]
            done = outcomes[: len(models), place]
            if self.scorer is not None:
                done[:, SCORE] = [self._custom_score(training, function, m, fold) for m in models]
            elif models:
                done[:, SCORE] = self._plain_scores(training, models, self.splits[fold][1])
            done[:, UNCONVERGED] = [model.report[:, STATUS].any() for model in models]
            done[:, SCORE_TIME] = (time.perf_counter() - began) / len(Cs)

        training.team.map(score, range(len(folds)), len(folds))
        return outcomes
