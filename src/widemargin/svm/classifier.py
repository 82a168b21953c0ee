"""What the kernel classifiers share: classes, votes and probabilities."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from widemargin.fitting.classification import Answers, Batch
from widemargin.fitting.folds import FOLDS
from widemargin.fitting.kernel_training import KernelTraining, Model, Start
from widemargin.fitting.pairs import fit_pairs
from widemargin.fitting.probability import calibrate, couple
from widemargin.fitting.slots import tally
from widemargin.solvers.solver import Solver
from widemargin.svm.base import KernelSVM
from widemargin.svm.inputs import (
    Rows,
    check_targets,
    encode_classes,
    weigh_classes,
    weighted_classes,
)


def _wants_probabilities(estimator: "KernelClassifier") -> bool:
    if not estimator.probability:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class KernelClassifier(ClassifierMixin, KernelSVM):
    """One-vs-one over a two-class formulation."""

    probability: bool
    class_weight: Any
    decision_function_shape: str
    break_ties: bool
    random_state: Any
    classes_: np.ndarray

    @abstractmethod
    def _solve(self, solver: Solver, batch: Batch) -> Answers:
        """The formulation."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Train on the rows of X. A row's `sample_weight` multiplies its bound on alpha.

        With `probability`, rows that have the same value in `groups` stay in one inner fold.
        """
        return self._fit(X, y, sample_weight, groups)

    def _check_targets(self, y: Any, weights: np.ndarray) -> np.ndarray:
        y = check_targets(self, y, len(weights))
        self.classes_, labels = encode_classes(y)
        self.class_weight_ = weigh_classes(self.class_weight, self.classes_, y)
        totals = weighted_classes(labels, weights, self.class_weight_)
        self.has_weight_ = totals > 0
        self._check_class_totals(totals)
        return labels

    def _check_class_totals(self, totals: np.ndarray) -> None:
        """Refuse parameters that classes of these total weights cannot meet."""

    def _train(self, training: KernelTraining, data: Rows, start: Start | None) -> Model:
        _, targets, weights, groups = data
        classes, factors = len(self.classes_), self.class_weight_
        start = start if start is not None and len(start.counts) == classes else None
        share = 1 / (1 + FOLDS / 2) if self.probability else 1.0
        [[model]] = fit_pairs(
            training, [self._solve], targets, [weights * factors[targets]], classes, start, share
        )
        self._inspect(model)
        self.probA_ = self.probB_ = np.empty(0)
        if self.probability:
            random = check_random_state(self.random_state)
            self.probA_, self.probB_ = calibrate(
                training, self._solve, targets, weights, factors, model, random, 1 - share, groups
            )
        return model

    def _inspect(self, model: Model) -> None:
        """Take from the solution what only this formulation has."""

    def _one_vs_rest(self, decisions: np.ndarray) -> np.ndarray:
        votes, margins = tally(decisions, len(self.classes_), zero_wins=True)  # as scikit-learn
        return votes + margins / (3 * (np.abs(margins) + 1))

    def _winners(self, decisions: np.ndarray) -> np.ndarray:
        if len(self.classes_) == 2:
            return (decisions[:, 0] >= 0).astype(np.intp)
        if self.break_ties:
            return self._one_vs_rest(decisions).argmax(axis=1)
        votes, _ = tally(decisions, len(self.classes_))
        # A model from a LIBSVM file settles ties in that file's order of classes.
        return (votes - getattr(self, "tie_ranks_", 0) / (votes.shape[1] + 1)).argmax(axis=1)

    def decision_function(self, X: Any) -> np.ndarray:
        """Scores by row: one for two classes, else one a class or, for "ovo", one a pair."""

        def read(decisions: np.ndarray) -> np.ndarray:
            if len(self.classes_) == 2:
                return decisions[:, 0]
            return (
                self._one_vs_rest(decisions) if self.decision_function_shape == "ovr" else decisions
            )

        return self._decide(X, read)

    def predict(self, X: Any) -> np.ndarray:
        """The class that wins most pairs. Ties go to the first, or by margin with `break_ties`."""
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        winners = self._decide(X, self._winners, signs_only=True)
        return self.classes_.take(winners)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows that `predict` gets right."""
        return super().score(X, self._on_host(y), self._on_host(sample_weight))

    @available_if(_wants_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`. `predict` votes, and so may disagree."""
        check_is_fitted(self)
        if not len(self.probA_):
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        return self._decide(
            X,
            lambda values: couple(values, self._sign * self.probA_, self.probB_, self.has_weight_),
        )

    @available_if(_wants_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))
