"""From training data to a tuned model, and scores from rows that had no say in it."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from widemargin.fitting.folds import find_copies
from widemargin.tables.cells import shown, tidy
from widemargin.tables.preparing.identifiers import join_if_even
from widemargin.tables.preparing.targets import CLASSIFICATION, OUTLIERS, positive_class
from widemargin.tables.reading.values import as_days
from widemargin.tables.training.data import TrainingData
from widemargin.tables.training.margins import signed_margins
from widemargin.tables.training.scores import Estimate, measure, pack_estimates
from widemargin.tables.training.splits import RowRelations, Split
from widemargin.tuning import SearchInterrupted

# Up to this many rows, a fifth of them is too few for a good estimate, and searching is cheap.
NESTED_ROWS = 2500
# For two classes these score one of them; for more, they take an average.
_BY_CLASS = {name: f"{name}_macro" for name in ("f1", "precision", "recall", "jaccard")}
_BY_CLASS |= {"roc_auc": "roc_auc_ovr", "average_precision": "average_precision"}


@dataclass
class TrainingResult:
    """`predicted` and `margins` are for `rows`, each from a model that did not train on it."""

    model: Any = None
    seconds: float = 0.0  # of the last fit
    setting: dict[str, Any] = field(default_factory=dict)
    results: dict[str, Any] | None = None
    estimates: list[Estimate] = field(default_factory=list)  # the usual one, and any by time
    interrupted: bool = False
    rows: np.ndarray = field(default_factory=lambda: np.empty(0, np.intp))
    predicted: np.ndarray = field(default_factory=lambda: np.empty(0))
    margins: np.ndarray = field(default_factory=lambda: np.empty(0))

    @property
    def is_constant(self) -> bool:
        return hasattr(self.model, "classes_") and len(set(self.predicted.tolist())) == 1

    def shortcoming(self) -> str:
        """A sentence that says so, if the model is no use."""
        if self.is_constant:
            label = shown(self.predicted[0])
            return (
                f"It predicts {label} for every held-out row, so it is no better than the baseline"
            )
        is_good = not self.estimates or self.estimates[0].beats_baseline()
        return "" if is_good else "This is not clearly better than the baseline"


def describe_setting(setting: dict[str, Any]) -> str:
    texts = {k: f"{v:.4g}" if isinstance(v, float) else v for k, v in sorted(setting.items())}
    return ", ".join(f"{name} = {value}" for name, value in texts.items() if name != "tol")


class TableTrainer:
    """`search` is an unfitted SVCCV or SVRCV that chooses parameters for `estimator`, or None.

    Every model that is scored, with its preparation and its search, is made from other rows.
    """

    def __init__(
        self,
        data: TrainingData,
        estimator: Any,
        search: Any = None,
        seed: int = 0,
        say: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.data, self.estimator, self.search, self.say = data, estimator, search, say
        self.everything = np.arange(data.X.shape[0])
        labels = pd.factorize(data.y)[0] if data.task == CLASSIFICATION else None
        times = data.times
        if times is not None:
            times = as_days(times) if times.dtype.kind == "M" else times.to_numpy()
        groups = self.everything if data.groups is None else data.groups
        self.relations = RowRelations(labels, groups, times, seed)
        self._searched_y = data.y

    def _model(self, setting: dict[str, Any]) -> Any:
        estimator = clone(self.estimator).set_params(**setting)
        return clone(self.data.model).set_params(estimator=estimator)

    def _fit(self, setting: dict[str, Any], rows: np.ndarray) -> Any:
        part = self.data.take(rows)
        return self._model(setting).fit(part.X, part.y, part.groups, sample_weight=part.weights)

    def _adapt_scorer(self) -> None:
        """scikit-learn's scorers take the class 1 for the positive one, and need two classes."""
        scoring, y = self.search.scoring, self.data.y
        if self.data.task != CLASSIFICATION or y is None or scoring in (None, "balanced_accuracy"):
            return
        if len(set(y.tolist())) > 2:
            scoring = _BY_CLASS.get(scoring, scoring)
            needs = self.search.probability or scoring.startswith("roc_auc")
            self.search = clone(self.search).set_params(scoring=scoring, probability=needs)
            return
        self._searched_y = (y == (positive := positive_class(y))).astype(np.int64)
        if scoring in _BY_CLASS:
            self.say(f"For {scoring}, the positive class is {shown(positive)}")

    def _choose(self, rows: np.ndarray) -> Any:
        """A search fitted to these rows."""
        model, part, relations = self._model({}), self.data.take(rows), self.relations.of(rows)
        splits = relations.time_splits() if self.data.follows_time else []
        search = clone(self.search).set_params(cv=splits or relations.random_splits(), refit=False)
        assert self._searched_y is not None
        X, y = model.fit_features(part.X), model.fit_targets(self._searched_y[rows])
        with warnings.catch_warnings():  # of folds that lack a rare class
            warnings.filterwarnings("ignore", module="sklearn.metrics")
            return search.fit(X, y, part.weights, part.groups)

    def _hold_out(self, split: Split, setting: dict[str, Any]) -> list[np.ndarray]:
        """The scored rows, their predictions, and their margins."""
        plain = {"probability": False} if self.data.task == CLASSIFICATION else {}
        model, (X, y, task, *_) = self._fit(setting | plain, split[0]), self.data.take(split[1])
        predicted = model.predict(X)
        if task == CLASSIFICATION:
            return [split[1], predicted, signed_margins(model, X, y)]
        return [
            split[1],
            predicted,
            model.decision_function(X) if task == OUTLIERS else y - predicted,
        ]

    def _score(self, parts: list[list[np.ndarray]], method: str) -> Estimate:
        rows, predicted, _ = map(np.concatenate, zip(*parts, strict=True))
        part = self.data.take(rows)
        scores = measure(part.task, part.y, predicted, self.relations.groups[rows], part.weights)
        return Estimate(method.replace("#", f"{len(rows):,}", 1), scores)

    def _tune(self, result: TrainingResult, rows: np.ndarray) -> None:
        order = " in order of time" * self.data.follows_time
        self.say(
            f"Searching for the best setting, by cross-validation{order} on {len(rows):,} rows"
        )
        try:
            search = self._choose(rows)
        except SearchInterrupted as stop:
            if stop.estimator is not None:
                result.results = stop.results
                result.setting = stop.results["params"][stop.results["rank_test_score"].argmin()]
            raise
        result.setting, result.results = search.best_params_, search.cv_results_
        tried = len(search.cv_results_["params"])
        self.say(f"Chose {describe_setting(result.setting)}, of {tried:,} settings")

    def _estimate(
        self, result: TrainingResult, splits: list[Split], nested: bool, every: bool
    ) -> None:
        searches, parts = nested and self.search is not None, []
        for split in splits if nested else splits[:1]:
            setting = self._choose(split[0]).best_params_ if searches else result.setting
            parts.append(self._hold_out(split, setting))
        if nested:
            each = ", each with a search of its own" * searches
            method = f"all # rows, held out in {len(splits)} folds{each}"
        else:
            method = (
                f"# rows held out of the preparation and the {'search' if self.search else 'fit'}"
            )
        result.estimates.append(self._score(parts, method))
        if every:
            parts += [self._hold_out(split, result.setting) for split in splits[len(parts) :]]
        result.rows, result.predicted, result.margins = map(
            np.concatenate, zip(*parts, strict=True)
        )

    def _estimate_latest(self, result: TrainingResult, splits: list[Split], nested: bool) -> None:
        """How well the past predicts the future. Random folds score rows amid their neighbours."""
        earlier, later = (np.unique(np.concatenate(side)) for side in zip(*splits, strict=True))
        searches = nested and self.search is not None and self.relations.of(earlier).can_nest()
        setting = self._choose(earlier).best_params_ if searches else result.setting
        assert self.data.times is not None
        name, start = self.data.times.name, tidy(self.data.times.iloc[later].min())
        start = start.removesuffix(" 00:00:00")
        method = f"the latest # rows, with {shown(name)} from {start}, trained on earlier ones"
        parts = [self._hold_out(split, setting) for split in splits]
        result.estimates.append(self._score(parts, method))

    def _validate(self, result: TrainingResult, estimate: bool, every_row: bool) -> None:
        copies = find_copies(self._model({}).fit_features(self.data.X))
        joined = copies if self.data.groups is None else join_if_even(self.data.groups, copies)
        if joined is not None:
            self.relations = self.relations._replace(groups=joined)
        if not self.relations.can_nest():
            lacking = "rows" if self.data.groups is None else "rows or groups"
            self.say(f"There are too few {lacking} to cross-validate: no search, and no estimate")
            return
        splits, latest = self.relations.random_splits(), self.relations.latest_splits()
        if self.data.follows_time and not (latest and self.relations.time_splits()):
            raise ValueError(
                "--time needs earlier rows to train on, of two classes if there are any"
            )
        is_timed = self.search is not None and self.search.max_time is not None
        nested = len(self.everything) <= NESTED_ROWS and not is_timed
        if self.search is not None:
            self._adapt_scorer()
            rows = splits[0][0] if estimate and not nested else self.everything
            if estimate and not nested and self.data.follows_time:
                rows = np.setdiff1d(rows, np.concatenate([test for _, test in latest]))
            self._tune(result, rows)
        if estimate:
            self.say("Estimating the score on new rows")
            self._estimate(result, splits, nested, every_row)
            if latest:
                self._estimate_latest(result, latest, nested)

    def run(self, estimate: bool = True, every_row: bool = False) -> TrainingResult:
        """With `every_row`, rows that the estimate does not need are held out in turn too.

        After Ctrl-C, the model is still fitted if a setting is known by then.
        """
        result = TrainingResult()
        try:
            if estimate or self.search is not None:
                self._validate(result, estimate, every_row)
        except KeyboardInterrupt:
            if not result.setting:
                self.say("Interrupted before any setting was chosen, so there is no model")
                raise
            result.interrupted = True
            self.say(
                f"Interrupted. Training with the best setting so far, "
                f"{describe_setting(result.setting)}; press Ctrl-C again to stop without a model"
            )
        began = perf_counter()
        result.model = self._fit(result.setting, self.everything)
        result.seconds = perf_counter() - began
        result.model.summary_ = {"rows": len(self.everything)} | pack_estimates(result.estimates)
        return result
