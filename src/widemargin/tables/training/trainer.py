"""From training data to a tuned model, and scores from rows that had no say in it."""

import math
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd

from widemargin.fitting.folds import FOLDS, find_copies
from widemargin.tables.cells import shown, tidy
from widemargin.tables.preparing.identifiers import join_if_even
from widemargin.tables.preparing.targets import CLASSIFICATION, OUTLIERS
from widemargin.tables.reading.values import as_days
from widemargin.tables.training.data import TrainingData
from widemargin.tables.training.margins import signed_margins
from widemargin.tables.training.result import TrainingResult, describe_setting
from widemargin.tables.training.scores import Estimate, HeldOut, measure, pack_estimates
from widemargin.tables.training.sharpening import fit_power
from widemargin.tables.training.splits import RowRelations, Split
from widemargin.tables.training.time_budget import naming_the_option, seconds_until, share_of
from widemargin.tables.training.tuner import Choice, Tuner

__all__ = ["TableTrainer", "TrainingResult", "describe_setting"]

# Up to this many rows, a fifth of them is too few for a good estimate, and searching is cheap.
NESTED_ROWS = 2500
_INNER_ROWS = 150  # that a race within the estimate scores; it then chooses a little less well
_TIMED_HELD_ROWS = 20_000  # enough for an estimate, where they may never be trained on
_SEARCH_SHARE = 0.4  # of the time that is left
_FIT_SHARE = 0.65  # a fit may overrun by a tenth, and its model must then score rows and be saved
_REFIT_COST = 1.6  # fits to the rows that were not held out


class TableTrainer:
    """`search` is an unfitted SVCCV or SVRCV that chooses parameters for `estimator`, or None.

    Every model that is scored, with its preparation and its search, is made from other rows.
    `races` and `local` are as for `Tuner`. The work ends by `deadline`, a moment of
    `time.perf_counter`.
    """

    def __init__(
        self,
        data: TrainingData,
        estimator: Any,
        search: Any = None,
        seed: int = 0,
        say: Callable[[str], None] = lambda _: None,
        races: bool = False,
        local: bool | None = False,
        deadline: float = math.inf,
    ) -> None:
        self.data, self.say, self.deadline = data, say, deadline
        self.tuner, self.searches = Tuner(data, estimator, search, races, local), search is not None
        self.everything = np.arange(data.X.shape[0])
        labels = pd.factorize(data.y)[0] if data.task == CLASSIFICATION else None
        times = data.times
        if times is not None:
            times = as_days(times) if times.dtype.kind == "M" else times.to_numpy()
        groups = self.everything if data.groups is None else data.groups
        self.relations = RowRelations(labels, groups, times, seed)
        self._choice, self._fit_seconds = Choice({}), 0.0  # the latter of the last fit

    def _fit(self, choice: Choice, rows: np.ndarray, probability: bool = True) -> Any:
        began, part = perf_counter(), self.data.take(rows)
        model, features = self.tuner.prepare(choice, rows)
        if not probability and self.data.task == CLASSIFICATION:
            model.estimator.set_params(probability=False)
        model.estimator.set_params(max_time=seconds_until(self.deadline, _FIT_SHARE))
        with naming_the_option():
            model.fit_estimator(features, part.y, part.groups, sample_weight=part.weights)
        if self.tuner.aims_at_mean:
            model.remove_bias(features, part.y, part.weights)
        for estimator in (model.estimator, model.estimator_):
            estimator.set_params(max_time=None)
        self._fit_seconds = perf_counter() - began
        return model

    def _has_time(self, fits: float) -> bool:
        """For so many more like the last, and then for one to all the rows."""
        return perf_counter() + (fits + _REFIT_COST) * self._fit_seconds < self.deadline

    def _couples(self, choice: Choice) -> bool:
        """Whether any probabilities would be coupled from those of many pairs of classes."""
        labels = self.relations.labels
        return labels is not None and labels.max() > 1 and not (choice.primal or self.tuner.local)

    def _hold_out(self, split: Split, choice: Choice, probability: bool = False) -> HeldOut:
        """Decision values of other settings, or of other cells, compare only as probabilities."""
        differs = choice is not self._choice or bool(self.tuner.local)
        probability = probability or (differs and self.data.positive is not None)
        model, (X, y, task, *_) = self._fit(choice, split[0], probability), self.data.take(split[1])
        predicted = model.predict(X)
        if task == CLASSIFICATION:
            margins = signed_margins(model, X, y)
        else:
            margins = model.decision_function(X) if task == OUTLIERS else y - predicted
        return HeldOut(model, split[1], predicted, margins)

    def _score(self, parts: list[HeldOut], method: str) -> Estimate:
        rows = np.concatenate([part.rows for part in parts])
        predicted, part = np.concatenate([part.predicted for part in parts]), self.data.take(rows)
        scores = measure(part.task, part.y, predicted, self.relations.groups[rows], part.weights)
        return Estimate(method.replace("#", f"{len(rows):,}", 1), scores, parts)

    def _tune(self, rows: np.ndarray, share: float) -> None:
        order = " in order of time" * self.data.follows_time
        self.say(f"Searching for the best model, by cross-validation{order} on {len(rows):,} rows")
        try:
            self.tuner.choose(rows, self.relations, share_of(self.deadline, share), say=self.say)
        finally:
            self._choice = self.tuner.so_far
        self.say(f"Chose {self._choice.describe()}")

    def _choose_within(self, rows: np.ndarray) -> Choice:
        folds = math.ceil(FOLDS * _INNER_ROWS / len(rows)) if self.tuner.races else None
        return self.tuner.choose(rows, self.relations, folds=folds)

    def _estimate(
        self, result: TrainingResult, splits: list[Split], nested: bool, every: bool
    ) -> None:
        searches, parts = nested and self.searches, []
        for split in splits if nested else splits[:1]:
            choice = self._choose_within(split[0]) if searches else self._choice
            may_be_saved = self.deadline < math.inf
            sharpens = self._couples(choice) and self._couples(self._choice)
            parts.append(self._hold_out(split, choice, may_be_saved or sharpens))
        if nested:
            each = ", each with a search of its own" * searches
            method = f"all # rows, held out in {len(splits)} folds{each}"
        else:
            last = "search" if self.searches else "fit"
            method = f"# rows held out of the preparation and the {last}"
        result.estimates.append(self._score(parts, method))
        if every and self._has_time(len(splits) - len(parts)):
            parts = parts + [self._hold_out(split, self._choice) for split in splits[len(parts) :]]
        result.held_out, (_, *fields) = parts, zip(*parts, strict=True)
        result.rows, result.predicted, result.margins = map(np.concatenate, fields)

    def _estimate_latest(self, result: TrainingResult, splits: list[Split], nested: bool) -> None:
        """How well the past predicts the future. Random folds score rows amid their neighbours."""
        if not self._has_time(len(splits)):
            self.say("No time is left to score the latest rows")
            return
        earlier, later = (np.unique(np.concatenate(side)) for side in zip(*splits, strict=True))
        searches = nested and self.searches and self.relations.of(earlier).can_nest()
        choice = self._choose_within(earlier) if searches else self._choice
        assert self.data.times is not None
        name, start = self.data.times.name, tidy(self.data.times.iloc[later].min())
        start = start.removesuffix(" 00:00:00")
        method = f"the latest # rows, with {shown(name)} from {start}, trained on earlier ones"
        result.estimates.append(self._score([self._hold_out(s, choice) for s in splits], method))

    def _keep_copies_together(self) -> None:
        copies, groups = find_copies(self.tuner.whole[1]), self.data.groups
        if (joined := copies if groups is None else join_if_even(groups, copies)) is not None:
            self.relations = self.relations._replace(groups=joined)

    def _validate(self, result: TrainingResult, estimate: bool, every_row: bool) -> None:
        self._keep_copies_together()
        if not self.relations.can_nest():
            lacking = "rows" if self.data.groups is None else "rows or groups"
            self.say(f"There are too few {lacking} to cross-validate: no search, and no estimate")
            return
        count, timed = len(self.everything), self.deadline < math.inf
        folds = max(FOLDS, count // _TIMED_HELD_ROWS) if timed else FOLDS
        splits = self.relations.random_splits(folds, FOLDS)
        latest = self.relations.latest_splits()
        if self.data.follows_time and not (latest and self.relations.time_splits()):
            raise ValueError(
                "--time needs earlier rows to train on, of two classes if there are any"
            )
        nested = count <= NESTED_ROWS and not timed
        if self.searches:
            self.tuner.adapt_scorer(self.say)
            rows = splits[0][0] if estimate and not nested else self.everything
            if estimate and not nested and self.data.follows_time:
                rows = np.setdiff1d(rows, np.concatenate([test for _, test in latest]))
            self._tune(rows, _SEARCH_SHARE)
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
        self.tuner.settle_form(self.deadline, self.say)
        try:
            if estimate or self.searches:
                self._validate(result, estimate, every_row)
        except KeyboardInterrupt:
            if not self._choice.setting:
                self.say("Interrupted before any setting was chosen, so there is no model")
                raise
            result.interrupted = True
            self.say(
                f"Interrupted. Training with the best setting so far, "
                f"{self._choice.describe()}; press Ctrl-C again to stop without a model"
            )
        result.setting, result.results = self._choice.setting, self._choice.results
        count = len(self.everything)
        if result.held_out and not self._has_time(0):
            result.model, count = result.held_out[0].model, count - len(result.held_out[0].rows)
            self.say("No time is left to train on the held-out rows too")
        else:
            result.model = self._fit(self._choice, self.everything)
        result.seconds = self._fit_seconds
        if result.estimates and self._couples(self._choice) and perf_counter() < self.deadline:
            result.model.power_ = fit_power(self.data, result.model, result.estimates[0].parts)
        result.model.summary_ = {"rows": count} | pack_estimates(result.estimates)
        return result
