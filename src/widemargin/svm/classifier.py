"""What the kernel classifiers share: classes, votes and probabilities."""

from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if

from widemargin.fitting import calibration
from widemargin.fitting.data import TrainingSet
from widemargin.fitting.fit import fit_model
from widemargin.fitting.folds import FOLDS
from widemargin.fitting.formulations.base import Formulation
from widemargin.fitting.kernel_session import KernelSession
from widemargin.fitting.model import Model
from widemargin.fitting.slots import tally
from widemargin.svm.base import KernelSVM
from widemargin.svm.edits import Editable
from widemargin.svm.inputs import class_data


def _wants_probabilities(estimator: "KernelClassifier") -> bool:
    if not estimator.probability:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


def calibrated(model: Model) -> Model:
    if not len(model.probA):
        raise NotFittedError("predict_proba is not available when fitted with probability=False")
    return model


def one_vs_rest(classes: int, decisions: np.ndarray) -> np.ndarray:
    """By row and class, the pairs won, and under a third more or less for the margins."""
    votes, margins = tally(decisions, classes, zero_wins=True)  # as scikit-learn
    return votes + margins / (3 * (np.abs(margins) + 1))


class KernelClassifier(ClassifierMixin, KernelSVM):
    """One-vs-one over a two-class formulation."""

    probability: bool
    class_weight: Any
    decision_function_shape: str
    break_ties: bool
    random_state: Any
    probA_: Any = Editable()
    probB_: Any = Editable()
    _folds = FOLDS  # that are held out in turn, to fit probabilities

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Train on the rows of X. A row's `sample_weight` multiplies its bound on alpha.

        With `probability`, rows that have the same value in `groups` stay in one inner fold.
        """
        return self._fit(X, y, sample_weight, groups)

    def _training_data(self, X: Any, y: Any, weights: np.ndarray) -> TrainingSet:
        return class_data(self, X, y, weights, by_weight=False)

    def _train(
        self,
        session: KernelSession,
        formulation: Formulation,
        data: TrainingSet,
        start: Model | None,
    ) -> Model:
        if not self.probability:
            return fit_model(session, formulation, data, start)
        model = fit_model(session, formulation, data, start, 1 - calibration.SHARE)
        random = check_random_state(self.random_state)
        return calibration.calibrate(session, formulation, data, model, random, count=self._folds)

    def _adopt(self, model: Model) -> None:
        super()._adopt(model)
        self.classes_, self.has_weight_ = model.classes, model.has_weight
        self.__dict__.update(probA_=model.probA, probB_=model.probB)
        if model.tie_ranks is not None:
            self.tie_ranks_ = model.tie_ranks

    def _record(self, model: Model, data: TrainingSet) -> None:
        super()._record(model, data)
        self.class_weight_ = data.class_weights

    def _model_fields(self) -> dict[str, Any]:
        names = "classes", "has_weight", "tie_ranks", "probA", "probB"
        own = {name: self.__dict__[f"{name}_"] for name in names if f"{name}_" in self.__dict__}
        return super()._model_fields() | own

    def _winners(self, X: Any) -> np.ndarray:
        model = self._model()
        return self._decide(model, X, model.vote, signs_only=True)

    def _probabilities(self, X: Any) -> np.ndarray:
        model = calibrated(self._model())
        return self._decide(model, X, model.probabilities)

    def decision_function(self, X: Any) -> np.ndarray:
        """Scores by row: one for two classes, else one a class or, for "ovo", one a pair."""
        model = self._model()
        if len(model.classes) == 2:
            return self._decide(model, X, lambda decisions: -decisions[:, 0])
        if self.decision_function_shape == "ovo":
            return self._decide(model, X, np.asarray)
        return self._decide(model, X, partial(one_vs_rest, len(model.classes)))

    def predict(self, X: Any) -> np.ndarray:
        """The class that wins most pairs. Ties go to the first, or by margin with `break_ties`."""
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        by_margin = self.break_ties and len(getattr(self, "classes_", ())) > 2
        winners = self.decision_function(X).argmax(axis=1) if by_margin else self._winners(X)
        return self.classes_.take(winners)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows that `predict` gets right."""
        return super().score(X, self._on_host(y), self._on_host(sample_weight))

    @available_if(_wants_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`. `predict` votes, and so may disagree."""
        return self._probabilities(X)

    @available_if(_wants_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))
