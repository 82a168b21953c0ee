"""Choosing the kind of model and its parameters, from some rows of a table."""

import copy
import math
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning

import widemargin
from widemargin.runtime.threads import thread_count
from widemargin.tables.cells import shown
from widemargin.tables.preparing.targets import CLASSIFICATION, REGRESSION, positive_class
from widemargin.tables.training import candidates
from widemargin.tables.training.data import TrainingData
from widemargin.tables.training.result import describe_setting
from widemargin.tables.training.splits import RowRelations
from widemargin.tables.training.time_budget import naming_the_option, seconds_until
from widemargin.tuning import SearchInterrupted
from widemargin.tuning.entrant import Entrant
from widemargin.tuning.linear_trials import linear_like
from widemargin.tuning.race import Race

# For two classes these score one of them; for more, they take an average.
_BY_CLASS = {name: f"{name}_macro" for name in ("f1", "precision", "recall", "jaccard")}
_BY_CLASS |= {"roc_auc": "roc_auc_ovr", "average_precision": "average_precision"}
_MOST_WEIGHTS = 1 << 27  # features times classes; the race keeps arrays of that size
_CLOSE = 0.005  # of score
_RACE_SHARE = 0.5  # of the time, if a search on cells follows
_FITS = 4  # that a time limit must allow for the model to be exact


class Choice(NamedTuple):
    """A kind of model and its parameters. A gamma by feature is a dict, by name."""

    setting: dict[str, Any]
    results: dict[str, Any] | None = None  # as `cv_results_`
    ranks: bool = False
    primal: bool = False  # whether it is a `LinearSVC` or `LinearSVR`

    def describe(self) -> str:
        return describe_setting(self.setting) + ", with numbers as ranks" * self.ranks


def as_local(estimator: Any) -> Any:
    """The local form of an `SVC`, an `SVR` or a search, with the same parameters."""
    local = getattr(widemargin, f"Local{type(estimator).__name__}")()
    shared = local.get_params().keys() & estimator.get_params().keys()
    return local.set_params(**{name: getattr(estimator, name) for name in shared})


def _close(race: Race) -> list[Entrant]:
    """The leader, and those that did about as well on the first rows."""
    least = race.standings[0].first_score - _CLOSE
    return [entrant for entrant in race.standings if entrant.first_score >= least]


def _winner(race: Race) -> Entrant:
    """If time is short, a linear model can still learn from every row, and a kernel cannot."""
    linear = [entrant for entrant in _close(race) if entrant.record.is_linear]
    return linear[0] if linear and race.cut_short else race.standings[0]


def _describe(race: Race) -> str:
    tried = [entrant.candidate for entrant in race.standings if entrant.results() is not None]
    names = [each.kernel + " on ranks" * bool(each.prepare) for each in tried] or ["none"]
    return f"Tried, best first: {', '.join(names)}" + "; time cut that short" * race.cut_short


class Tuner:
    """`search` is an unfitted `SVCCV` or `SVRCV`. If `races`, it gives all but the grid.

    `local` says whether a kernel model is cut into cells. With None, `settle_form` decides.
    """

    def __init__(
        self, data: TrainingData, estimator: Any, search: Any, races: bool, local: bool | None
    ) -> None:
        self._data, self._estimator, self._search = data, estimator, search
        self._y: Any = data.y
        self.races, self.local = races, local
        self.so_far = Choice({})  # of the search that is running, or of the last
        self._last: tuple[np.ndarray, tuple[Any, Any]] | None = None

    @property
    def aims_at_mean(self) -> bool:
        """Whether the model is a regression that is chosen for its squared errors."""
        return self.races and self._data.task == REGRESSION and self._search.scoring is None

    def _fit_encoding(self, X: Any) -> tuple[Any, Any]:
        model = clone(self._data.model).set_params(estimator=self._estimator)
        return model, model.fit_features(X)

    @cached_property
    def whole(self) -> tuple[Any, Any]:
        """A model that is prepared on all the rows, without ranks, and its features."""
        return self._fit_encoding(self._data.X)

    def _encoding(self, rows: np.ndarray) -> tuple[Any, Any]:
        """As `whole`, for some rows. The last is kept, since a fit follows a search on the same."""
        if self._last is None or not np.array_equal(rows, self._last[0]):
            self._last, part = None, self._data.take(rows)
            self._last = rows, self.whole if part is self._data else self._fit_encoding(part.X)
        return self._last[1]

    def prepare(self, choice: Choice, rows: np.ndarray) -> tuple[Any, Any]:
        """A model of this choice that is ready for `fit_estimator`, and the features for that."""
        estimator, setting = clone(self._estimator), dict(choice.setting)
        if choice.primal:
            estimator = linear_like(estimator)
            del setting["kernel"]
        elif self.local:
            estimator = as_local(estimator)
        model, X = self._encoding(rows)
        model = copy.copy(model).set_params(estimator=estimator.set_params(**setting))
        return model.set_params(ranks=choice.ranks), model.with_ranks(X, choice.ranks)

    def settle_form(self, deadline: float, say: Callable[[str], None]) -> None:
        """Choose the exact or the local model by the estimated time, and say which."""
        if self.local is not None or self._data.X.shape[0] <= candidates.LEAST_LOCAL_ROWS:
            return
        model, X = self.whole
        if self.races and model.is_text:
            return
        seconds, threads = candidates.exact_seconds(X), thread_count(self._estimator.n_jobs)
        allowed = threads * (seconds_until(deadline, 1 / _FITS) or math.inf)
        self.local = seconds > min(allowed, candidates.LONGEST_EXACT) and candidates.cells_pay(X)
        cost = f"One exact fit would take roughly {float(f'{seconds / threads:.1g}'):,g} s"
        if self.local:
            say(f"{cost}, so the model is local: an SVM for each cell of the rows; see --exact")
        else:
            say(f"{cost}, and the model is exact; see --local")

    def adapt_scorer(self, say: Callable[[str], None]) -> None:
        """scikit-learn's scorers take the class 1 for the positive one, and need two classes."""
        scoring, y = self._search.scoring, self._y
        if self._data.task != CLASSIFICATION or scoring in (None, "balanced_accuracy"):
            return
        if len(set(y.tolist())) > 2:
            scoring = _BY_CLASS.get(scoring, scoring)
            needs = self._search.probability or scoring.startswith("roc_auc")
            self._search = clone(self._search).set_params(scoring=scoring, probability=needs)
            return
        positive = positive_class(y) if self._data.positive is None else self._data.positive
        self._y = (y == positive).astype(np.int64)
        if scoring in _BY_CLASS:
            say(f"For {scoring}, the positive class is {shown(positive)}")

    def _run_search(self, search: Any, model: Any, *arguments: Any) -> None:
        def adopt(results: dict[str, Any]) -> None:
            best = results["params"][results["rank_test_score"].argmin()]
            setting = self.so_far.setting | model.name_gammas(best)
            self.so_far = self.so_far._replace(setting=setting, results=results)

        try:
            adopt(search.fit(*arguments).cv_results_)
        except SearchInterrupted as stop:
            if stop.estimator is not None:
                adopt(stop.results)
            raise

    def _adopt(self, winner: Entrant, model: Any) -> None:
        setting = model.name_gammas(winner.best.parameters() | winner.others)
        ranks = winner.candidate.prepare is not None
        self.so_far = Choice(setting, winner.results(), ranks, winner.record.is_linear)

    def _run_race(self, search: Any, model: Any, X: Any, *arguments: Any) -> Race:
        entered = candidates.choose_candidates(model, X, search.device != "cpu")
        labels = candidates.scale_labels(model)
        if labels is None and not any(each.kernel == "laplacian" for each in entered):
            X = candidates.in_own_span(X)
        race = Race(search, entered, labels, candidates.race_rows(X))
        # Cells tell kernels apart at full density, but only more rows can test a linear model.
        grows = not self.local or entered[0].kernel == "linear"
        try:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                race.run(X, *arguments, grows=grows)
        except KeyboardInterrupt:
            if race.standings and race.standings[0].first_score > -math.inf:
                self._adopt(race.standings[0], model)
            raise
        self._adopt(_winner(race), model)
        return race

    def _hand_over(self, race: Race, search: Any, model: Any, X: Any) -> Any:
        """Set up the search on cells, and return its features.

        A thin sample cannot tell close kernels apart, so they all go on.
        """
        close = [entrant.candidate for entrant in _close(race) if entrant.record.decays]
        labels, ranks = candidates.scale_labels(model), any(each.prepare for each in close)
        search.set_params(kernel=[each.kernel for each in close])
        search.set_params(learn_scales=False if labels is None else labels)
        self.so_far = self.so_far._replace(ranks=ranks)
        return model.with_ranks(X, ranks)

    def choose(
        self,
        rows: np.ndarray,
        relations: RowRelations,
        deadline: float = math.inf,
        folds: int | None = None,
        say: Callable[[str], None] = lambda _: None,
    ) -> Choice:
        """From these rows alone, and the first so many `folds` of them. See `so_far` too."""
        self.so_far, part, relations = Choice({}), self._data.take(rows), relations.of(rows)
        model, X = self.prepare(Choice({}), rows)
        splits = relations.time_splits() if part.follows_time else []
        splits = (splits[::-1] or relations.random_splits())[:folds]
        search = clone(self._search).set_params(cv=splits, refit=False)
        arguments = model.fit_targets(self._y[rows]), part.weights, part.groups
        classes = len(np.unique(arguments[0])) if is_classifier(search) else 1
        races = self.races and X.shape[1] * classes <= _MOST_WEIGHTS
        with warnings.catch_warnings():  # of folds that lack a rare class
            warnings.filterwarnings("ignore", module="sklearn.metrics")
            if races:
                share = _RACE_SHARE if self.local else 1
                search.set_params(max_time=seconds_until(deadline, share))
                race = self._run_race(search, model, X, *arguments)
                say(_describe(race))
                if self.so_far.primal or race.cut_short or not self.local:
                    return self.so_far
                X = self._hand_over(race, search, model, X)
            search = as_local(search) if self.local else search
            search.set_params(max_time=seconds_until(deadline))
            with naming_the_option():
                self._run_search(search, model, X, *arguments)
        return self.so_far
