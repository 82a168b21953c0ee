"""From examples to a tuned model, and a score from rows that had no say in it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np
from sklearn.base import clone

from widemargin.kernels.supplied import take
from widemargin.tables.preparing.targets import CLASSIFICATION, OUTLIERS
from widemargin.tables.training.data import TrainingData
from widemargin.tables.training.margins import signed_margins
from widemargin.tables.training.scores import Score, measure
from widemargin.tables.training.splits import Split, can_fold, find_copies, make_folds
from widemargin.tuning import SearchInterrupted

# Up to this many rows, a fifth of them is too few for a good estimate, and searching is cheap.
NESTED_ROWS = 2500


@dataclass
class TrainingResult:
    """`predicted` and `margins` are for `rows`, each from a model that did not train on it."""

    model: Any = None
    seconds: float = 0.0  # of the last fit
    setting: dict[str, Any] = field(default_factory=dict)
    results: dict[str, Any] | None = None
    scores: list[Score] = field(default_factory=list)
    method: str = ""
    interrupted: bool = False
    rows: np.ndarray = field(default_factory=lambda: np.empty(0, np.intp))
    predicted: np.ndarray = field(default_factory=lambda: np.empty(0))
    margins: np.ndarray = field(default_factory=lambda: np.empty(0))


def describe_setting(setting: dict[str, Any]) -> str:
    shown = {k: f"{v:.4g}" if isinstance(v, float) else v for k, v in sorted(setting.items())}
    return ", ".join(f"{name} = {value}" for name, value in shown.items() if name != "tol")


class TableTrainer:
    """`search` is an unfitted SVCCV or SVRCV that chooses parameters for `estimator`, or None.

    Every model that is scored, with its preparation and its search, is made from other rows.
    """

    def __init__(
        self,
        examples: TrainingData,
        estimator: Any,
        search: Any = None,
        seed: int = 0,
        say: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.examples, self.estimator, self.search = examples, estimator, search
        self.seed, self.say = seed, say
        self.everything = np.arange(examples.X.shape[0])
        self.groups = self.everything if examples.groups is None else examples.groups

    def _model(self, setting: dict[str, Any]) -> Any:
        estimator = clone(self.estimator).set_params(**setting)
        return clone(self.examples.model).set_params(estimator=estimator)

    def _part(self, rows: np.ndarray) -> tuple[Any, Any]:
        X, y = self.examples.X, self.examples.y
        return X if rows is self.everything else take(X, rows), None if y is None else y[rows]

    def _labels(self, rows: np.ndarray) -> np.ndarray | None:
        y = self.examples.y
        return y[rows] if y is not None and self.examples.task == CLASSIFICATION else None

    def _choose(self, rows: np.ndarray) -> Any:
        """A search fitted to these rows."""
        model, (X, y) = self._model({}), self._part(rows)
        folds = make_folds(self._labels(rows), self.groups[rows], self.seed)
        search = clone(self.search).set_params(cv=folds, refit=False)
        return search.fit(model.fit_features(X), model.fit_targets(y))

    def _hold_out(self, split: Split, setting: dict[str, Any]) -> list[np.ndarray]:
        """The scored rows, their predictions, and their margins."""
        plain = {"probability": False} if self.examples.task == CLASSIFICATION else {}
        model = self._model(setting | plain).fit(*self._part(split[0]))
        X, y = self._part(split[1])
        predicted = model.predict(X)
        if self.examples.task == CLASSIFICATION:
            return [split[1], predicted, signed_margins(model, X, y)]
        is_outliers = self.examples.task == OUTLIERS
        return [split[1], predicted, model.decision_function(X) if is_outliers else y - predicted]

    def _tune(self, outcome: TrainingResult, rows: np.ndarray) -> None:
        self.say(f"Searching for the best setting, by cross-validation on {len(rows):,} rows")
        try:
            search = self._choose(rows)
        except SearchInterrupted as stop:
            if stop.estimator is not None:
                outcome.results = stop.results
                outcome.setting = stop.results["params"][stop.results["rank_test_score"].argmin()]
            raise
        outcome.setting, outcome.results = search.best_params_, search.cv_results_
        tried = len(search.cv_results_["params"])
        self.say(f"Chose {describe_setting(outcome.setting)}, of {tried:,} settings")

    def _estimate(
        self, outcome: TrainingResult, splits: list[Split], nested: bool, every: bool
    ) -> None:
        self.say("Estimating the score on new rows")
        searches = nested and self.search is not None
        parts = []
        for split in splits if nested else splits[:1]:
            setting = self._choose(split[0]).best_params_ if searches else outcome.setting
            parts.append(self._hold_out(split, setting))
        rows, predicted, _ = map(np.concatenate, zip(*parts, strict=True))
        y, task = self.examples.y, self.examples.task
        outcome.scores = measure(task, None if y is None else y[rows], predicted, self.groups[rows])
        if nested:
            each = ", each with a search of its own" * searches
            outcome.method = f"all {len(rows):,} rows, held out in {len(splits)} folds{each}"
        else:
            steps = "the search" if self.search is not None else "the fit"
            outcome.method = f"{len(rows):,} rows held out of the preparation and {steps}"
        if every:
            parts += [self._hold_out(split, outcome.setting) for split in splits[len(parts) :]]
        outcome.rows, outcome.predicted, outcome.margins = map(
            np.concatenate, zip(*parts, strict=True)
        )

    def _validate(self, outcome: TrainingResult, estimate: bool, every_row: bool) -> None:
        if self.examples.groups is None:
            self.groups = find_copies(self._model({}).fit_features(self.examples.X))
        labels = self._labels(self.everything)
        if not can_fold(labels, self.groups, self.seed):
            lacking = "rows" if self.examples.groups is None else "rows or groups"
            self.say(f"There are too few {lacking} to cross-validate: no search, and no estimate")
            return
        splits = make_folds(labels, self.groups, self.seed)
        is_timed = self.search is not None and self.search.max_time is not None
        nested = len(self.groups) <= NESTED_ROWS and not is_timed
        if self.search is not None:
            self._tune(outcome, splits[0][0] if estimate and not nested else self.everything)
        if estimate:
            self._estimate(outcome, splits, nested, every_row)

    def run(self, estimate: bool = True, every_row: bool = False) -> TrainingResult:
        """With `every_row`, rows that the estimate does not need are held out in turn too.

        After Ctrl-C, the model is still fitted if a setting is known by then.
        """
        outcome = TrainingResult()
        try:
            if estimate or self.search is not None:
                self._validate(outcome, estimate, every_row)
        except KeyboardInterrupt:
            if not outcome.setting:
                self.say("Interrupted before any setting was chosen, so there is no model")
                raise
            outcome.interrupted = True
            self.say(
                f"Interrupted. Training with the best setting so far, "
                f"{describe_setting(outcome.setting)}; press Ctrl-C again to stop without a model"
            )
        began = perf_counter()
        outcome.model = self._model(outcome.setting).fit(*self._part(self.everything))
        outcome.seconds = perf_counter() - began
        outcome.model.summary_ = {
            "rows": len(self.everything),
            "method": outcome.method,
            "scores": [tuple(score) for score in outcome.scores],
        }
        return outcome
