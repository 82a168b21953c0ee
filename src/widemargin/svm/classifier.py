"""What the kernel classifiers share: classes, votes and probabilities."""

from abc import abstractmethod
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from widemargin.kernels import make_expansion
from widemargin.kernels.base import Terms
from widemargin.kernels.supplied import take
from widemargin.solvers.problem import LEVEL, NORM, STEPS
from widemargin.solvers.solver import Solver
from widemargin.svm.base import KernelSVM
from widemargin.svm.formulations import Answers, Batch
from widemargin.svm.inputs import check_targets, encode_classes, weigh_classes
from widemargin.svm.pairs import PairModel, Start, fit_pairs, pair_weights, pairs_of, tally
from widemargin.svm.prediction import decide
from widemargin.svm.probability import FOLDS, assign_folds, couple, fit_sigmoids
from widemargin.svm.training import Training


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

    @property
    def _sign(self) -> int:
        """With two classes, what is public is negated so that positive means `classes_[1]`."""
        return -1 if len(self.classes_) == 2 else 1

    def _check_targets(self, y: Any, weights: np.ndarray) -> tuple[np.ndarray, Start | None]:
        y = check_targets(self, y, len(weights))
        classes, labels = encode_classes(y)
        start = None
        if (
            self.warm_start
            and self.__sklearn_is_fitted__()
            and np.array_equal(classes, self.classes_)
        ):
            old_labels = np.arange(len(classes)).repeat(self.n_support_)
            norms = np.atleast_1d(self.margin_) ** -2.0
            start = Start(self.support_, old_labels, self._sign * self._dense_dual_coef(), norms)
        self.classes_ = classes
        self.class_weight_ = weigh_classes(self.class_weight, classes, y)
        self.has_weight_ = np.bincount(labels, weights) * self.class_weight_ > 0
        if np.count_nonzero(self.has_weight_) < 2:
            raise ValueError(
                "Fewer than two classes have any weight: a classifier needs more than one class."
            )
        return labels, start

    def _train(self, training: Training, X: Any, targets: Any, weights: np.ndarray) -> np.ndarray:
        (labels, start), classes = targets, len(self.classes_)
        share = 1 / (1 + FOLDS / 2) if self.probability else 1.0
        bounds = weights * self.class_weight_[labels]
        model = fit_pairs(training, self._solve, labels, bounds, classes, start, share)
        self._record_pairs(X, model)
        self.probA_ = self.probB_ = np.empty(0)
        if not self.probability:
            return model.report
        folds = self._calibrate(training, X, labels, weights, model, 1 - share)
        return np.concatenate([model.report, *folds])

    def _record_pairs(self, X: Any, model: PairModel) -> None:
        coefficients = self._sign * model.coefficients
        self._record(X, model.support, coefficients, model.report, model.kernel_values)
        self.n_support_ = np.bincount(model.labels, minlength=len(self.classes_)).astype(np.int32)
        self.intercept_ = self._sign * model.report[:, LEVEL]
        self.n_iter_ = np.minimum(model.report[:, STEPS], 2**31 - 1).astype(np.int32)

    def _calibrate(
        self,
        training: Training,
        X: Any,
        labels: np.ndarray,
        weights: np.ndarray,
        model: PairModel,
        share: float,
    ) -> list[np.ndarray]:
        """Fit the sigmoids to held-out decision values, and return the folds' reports."""
        classes, counted = len(self.classes_), np.flatnonzero(weights)
        folds = assign_folds(labels[counted], check_random_state(self.random_state))
        start = Start(model.support, model.labels, model.coefficients, model.report[:, NORM])
        slots = np.arange(classes - 1)
        pairs = pairs_of(labels[counted, None], slots, classes)
        decisions, reports = np.zeros(pairs.shape), []
        for fold in range(FOLDS):
            held = np.flatnonzero(folds == fold)
            bounds = weights * self.class_weight_[labels]
            bounds[counted[held]] = 0
            if not len(held) or not bounds.any():
                continue
            inner = fit_pairs(training, self._solve, labels, bounds, classes, start, share / FOLDS)
            reports.append(inner.report)
            terms = pair_weights(inner.coefficients, np.bincount(inner.labels, minlength=classes))
            vectors = None if self.kernel == "precomputed" else take(X, inner.support)
            expansion = make_expansion(self._function(), vectors, inner.support, terms)
            for part in np.array_split(held, len(held) * terms.width // 2**22 + 1):
                rows = take(X, counted[part])
                values = decide(expansion, inner.report[:, LEVEL], rows, np.asarray, training.team)
                decisions[part] = np.take_along_axis(values, pairs[part], axis=1)
        positive = slots >= labels[counted, None]
        self.probA_, self.probB_ = fit_sigmoids(
            pairs.ravel(),
            decisions.ravel(),
            positive.ravel(),
            weights[counted].repeat(classes - 1),
            len(model.report),
        )
        return reports

    def _weights(self) -> Terms:
        return pair_weights(self._dense_dual_coef(), self.n_support_)

    def _tally(self, decisions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        votes, margins = np.zeros((2, len(decisions), len(self.classes_)))
        tally(decisions, votes, margins)
        return votes, margins

    def _one_vs_rest(self, decisions: np.ndarray) -> np.ndarray:
        votes, margins = self._tally(decisions)
        return votes + margins / (3 * (np.abs(margins) + 1))

    def _winners(self, decisions: np.ndarray) -> np.ndarray:
        if len(self.classes_) == 2:
            return (decisions[:, 0] >= 0).astype(np.intp)
        scores = self._one_vs_rest(decisions) if self.break_ties else self._tally(decisions)[0]
        return scores.argmax(axis=1)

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
        winners = self._decide(X, self._winners)
        return self.classes_.take(winners)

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
            lambda values: couple(self._sign * values, self.probA_, self.probB_, self.has_weight_),
        )

    @available_if(_wants_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))
