"""What held-out rows say of a model of two classes: how it ranks them, and where to divide them.

A threshold that is chosen on some rows flatters them. So the saved one is chosen on all the
held-out rows, but each row is scored with one that was chosen without it and its group.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import expit, logit

from widemargin.fitting.folds import FOLDS, deal_folds
from widemargin.tables.training.data import TrainingData
from widemargin.tables.training.result import TrainingResult
from widemargin.tables.training.scores import HeldOut, measure, measure_calls, measure_ranking
from widemargin.tables.training.splits import RowRelations
from widemargin.tables.training.thresholds import Counts, choose_threshold

_SIGMOID_ROWS = 200


def positive_decisions(model: Any, decisions: np.ndarray, positive: Any) -> np.ndarray:
    """Decision values that rise towards the positive class."""
    return decisions if model.classes_[1] == positive else -decisions


class TwoClassJudge:
    """Of `result`, whose held-out rows `relations` describes along with all the others."""

    def __init__(self, data: TrainingData, result: TrainingResult, relations: RowRelations) -> None:
        self.data, self.result, self.relations = data, result, relations
        self.is_positive = data.y == data.positive
        self._place = result.model.classes_.tolist().index(data.positive)
        self._known: dict[int, np.ndarray] = {}
        self._sigmoid = self._find_sigmoid() if hasattr(result.model, "predict_proba") else None

    def _find_sigmoid(self) -> np.ndarray:
        """The slope and offset that turn the saved model's decision values into its log odds."""
        model, everything = self.result.model, np.arange(len(self.is_positive))
        sides = everything[self.is_positive], everything[~self.is_positive]
        rows = np.concatenate([side[:: 1 + len(side) // _SIGMOID_ROWS] for side in sides])
        features = model.features(self.data.take(rows).X)
        odds = logit(model.probabilities(features)[:, self._place])
        decisions = model.estimator_.decision_function(features)
        decisions = positive_decisions(model, decisions, self.data.positive)
        inner = np.abs(odds) <= np.median(np.abs(odds))  # the far ones may have been clipped
        return np.linalg.lstsq(np.c_[decisions, np.ones(len(rows))][inner], odds[inner])[0]

    def _scores_of(self, part: HeldOut) -> np.ndarray:
        """A model without probabilities has the saved model's setting, and borrows its sigmoid."""
        if hasattr(part.model, "predict_proba"):
            features = part.model.features(self.data.take(part.rows).X)
            return part.model.probabilities(features)[:, self._place]
        decisions = np.where(self.is_positive[part.rows], part.margins, -part.margins)
        return decisions if self._sigmoid is None else expit(np.polyval(self._sigmoid, decisions))

    def scores(self, parts: Sequence[HeldOut]) -> np.ndarray:
        """The probability of the positive class or, if the model has none, decision values."""
        self._known |= {id(p): self._scores_of(p) for p in parts if id(p) not in self._known}
        return np.concatenate([self._known[id(part)] for part in parts])

    def _choose(self, rule: str, among: np.ndarray) -> float:
        rows, weights = self.result.rows[among], self.data.weights
        if len(np.unique(self.is_positive[rows])) < 2:
            return 0.5
        weights = None if weights is None else weights[rows]
        counts = Counts.of(
            self.is_positive[rows], self.scores(self.result.held_out)[among], weights
        )
        return choose_threshold(rule, counts)

    def _thresholds(self, rule: float | str) -> tuple[float, np.ndarray]:
        """The one to save, and for each row the one by which it is scored."""
        if not isinstance(rule, str):
            return rule, np.full(len(self.is_positive), rule)
        labels, groups, _, seed = self.relations
        random = np.random.RandomState([seed, 1])  # these folds must cut across the held-out ones
        folds = deal_folds(labels, groups, FOLDS, random)
        held = folds[self.result.rows]
        by_fold = np.array([self._choose(rule, held != fold) for fold in range(FOLDS)])
        return self._choose(rule, held >= 0), by_fold[folds]

    def judge(self, rule: float | str | None) -> np.ndarray | None:
        """Give the model the threshold that the rule asks for, and complete the estimates.

        Returns the `scores` of the held-out rows, if there are any.
        """
        data, result, model = self.data, self.result, self.result.model
        assert data.y is not None
        model.positive_ = data.positive
        if not result.held_out:
            model.threshold_ = None if isinstance(rule, str) else rule
            return None
        scores = self.scores(result.held_out)
        if rule is not None:
            model.threshold_, thresholds = self._thresholds(rule)
            result.predicted = model.divide(scores, thresholds[result.rows])
        for j, estimate in enumerate(result.estimates):
            rows = np.concatenate([part.rows for part in estimate.parts])
            values, found, y = self.scores(estimate.parts), estimate.scores, data.y[rows]
            relations = (
                self.relations.groups[rows],
                None if data.weights is None else data.weights[rows],
            )
            if rule is not None:
                predicted = model.divide(values, thresholds[rows])
                found = measure(data.task, y, predicted, *relations)
                found += measure_calls(y, predicted, data.positive, *relations)
            found = found + measure_ranking(y, values, data.positive, *relations)
            result.estimates[j] = estimate._replace(scores=found)
        return scores
