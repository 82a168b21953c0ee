"""What `SVCCV` and `SVRCV` share: posing the search, running it, and the refit."""

import math
import time
import warnings
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils import Tags, check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from widemargin import cuda
from widemargin.fitting.data import TrainingSet
from widemargin.fitting.session import Progress
from widemargin.fitting.time_limit import TimeLimit
from widemargin.kernels.catalogue import describe
from widemargin.runtime.threads import OutOfTimeError, ThreadPool
from widemargin.svm.estimator import Estimator
from widemargin.svm.inputs import resolve_gamma
from widemargin.svm.parameters import SEARCH_RULES, Rule, listed
from widemargin.tuning.grid import Family, Search, make_families
from widemargin.tuning.rescaling import learn_scales
from widemargin.tuning.results import deciding, tabulate
from widemargin.tuning.study import UNCONVERGED, Scales, Setting, Split, Study, apply_scorer
from widemargin.tuning.trials import Trials

_SEARCH_SHARE = 0.8  # of max_time; the rest is kept for the refit


class SearchInterrupted(KeyboardInterrupt):
    """Ctrl-C in a search.

    Attributes
    ----------
    estimator : estimator or None
        Unfitted, at the best setting so far, if there is one.
    results : dict or None
        `cv_results_` so far.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from widemargin.tuning import SVCCV, SearchInterrupted
    >>> X, y = load_iris(return_X_y=True)
    >>> try:
    ...     model = SVCCV(Cs=[1, 10], gammas=[0.1]).fit(X, y)
    ... except SearchInterrupted as stop:
    ...     model = stop.estimator.fit(X, y)
    """

    def __init__(self, estimator: Any = None, results: dict[str, Any] | None = None) -> None:
        super().__init__()
        self.estimator, self.results = estimator, results or {}


def if_best_has(name: str) -> Any:
    def check(search: "SearchCV") -> bool:
        if not search.refit:
            raise AttributeError(f"{name} needs refit=True")
        return name not in ("predict_proba", "predict_log_proba") or search.probability

    return available_if(check)


class SearchCV(Estimator):
    """The base of the searches."""

    Cs: Any
    gammas: Any
    kernel: Any
    degree: Any
    cv: Any
    scoring: Any
    refit: bool
    random_state: Any
    learn_scales: Any
    probability = False
    _plain: ClassVar[Any]
    _plain_metric: ClassVar[str]
    _from_y: ClassVar[tuple[str, ...]] = ()  # parameters that follow y when C does
    _rules: ClassVar[dict[str, Rule]] = SEARCH_RULES

    @abstractmethod
    def _prepare(self, template: Any, data: TrainingSet) -> float:
        """Finish the template, and return the C that suits the data."""

    def _fill_values(self, data: TrainingSet) -> np.ndarray:
        """A mask of the rows whose targets stand for no measurement."""
        return np.zeros(len(data.targets), bool)

    def _learner(self, pool: ThreadPool, ends: float) -> Callable[[Study, Setting], Scales] | None:
        columns = np.asarray(self.learn_scales) if np.ndim(self.learn_scales) else None
        if columns is None and not self.learn_scales:
            return None
        if not any(describe(kind).decays for kind in listed(self.kernel)):
            raise ValueError(
                f"learn_scales needs a kernel of distance, such as 'rbf'; got {self.kernel!r}."
            )
        if columns is not None and columns.shape != (self.n_features_in_,):
            raise ValueError(
                f"learn_scales has shape {columns.shape}, but X has {self.n_features_in_} features."
            )
        return partial(learn_scales, columns=columns, pool=pool, ends=ends)

    def _template(self) -> Any:
        names = self._plain().get_params().keys() - {"kernel", "degree", "max_time", "verbose"}
        shared = {name: value for name, value in self.get_params(False).items() if name in names}
        return self._plain(**shared, kernel=listed(self.kernel)[0], degree=listed(self.degree)[0])

    def _split(self, data: TrainingSet, groups: Any) -> list[Split]:
        labelled = data.classes[data.targets] if len(data.classes) else data.targets
        splitter = check_cv(self.cv, labelled, classifier=is_classifier(self))
        return list(splitter.split(data.X, labelled, groups))

    def _search(
        self,
        study: Study,
        families: list[Family],
        pool: ThreadPool,
        ends: float,
        advance: Callable[[float], None],
        random: np.random.RandomState,
    ) -> Search:
        trials, learn = partial(Trials, pool=pool, ends=ends), self._learner(pool, ends)
        return Search(study, families, trials, advance, random, learn)

    def _pose(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> tuple[Study, list[Family]]:
        template = self._template()
        if template.device != "cpu":
            cuda.find_gpu(template.device)
            stays = all(describe(kind).on_cuda for kind in listed(self.kernel))
            X = X if stays and self.learn_scales is False else cuda.to_host(X)
            groups = cuda.to_host(groups)
        frame = X if hasattr(X, "iloc") and template.kernel != "precomputed" else None
        data = template._checked(X, y, sample_weight, groups)
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
            self.__dict__.update({name: vars(template)[name]} if name in vars(template) else {})
        if frame is None:  # scorers will get the checked X
            vars(template).pop("feature_names_in_", None)
        (X, y, weights, *_), tame = data, ~self._fill_values(data)
        unit_C = self._prepare(template, data._replace(weights=weights * tame))
        everyone = np.arange(len(y))
        splits = [(everyone[train], everyone[test]) for train, test in self._split(data, groups)]
        if self.scoring is None and not tame.all():  # one would decide a fold's R squared
            splits = [(train, test[tame[test]]) for train, test in splits]
        if not splits:
            raise ValueError("cv must give at least one split.")
        plain = self.scoring is None or self.scoring == self._plain_metric
        for fold, (train, test) in enumerate(splits, 1):
            if not (weights[train].any() and weights[test].any()):
                raise ValueError(f"Split {fold} of cv has a side with no rows, or with no weight.")
            if plain and not len(data.classes) and len(test) < 2:
                raise ValueError(
                    f"Split {fold} of cv scores one row, which has no R squared. "
                    "Use fewer folds, or scoring='neg_mean_squared_error'."
                )
        scorer = None if plain else check_scoring(template, self.scoring)
        gammas = listed(self.gammas) if self.gammas is not None else None
        families = make_families(
            listed(self.kernel),
            [int(degree) for degree in listed(self.degree)],
            None if self.Cs is None else [float(C) for C in listed(self.Cs)],
            gammas and [gamma if isinstance(gamma, str) else float(gamma) for gamma in gammas],
            unit_C / float(weights[weights > 0].mean()),
            lambda kind: resolve_gamma("scale", X, kind),
        )
        return Study(template, data, sample_weight is not None, splits, scorer, frame), families

    def _conclude(self, search: Search) -> tuple[Any, dict[str, Any]]:
        """An estimator at the best setting, if any has a score, and the table of results."""
        tried = {setting for stage in search.stages for setting in stage.outcomes}
        settings = [setting for family in search.families for setting in family.ordered(tried)]
        searched = {"C", "gamma"} | {n for n in ("kernel", "degree") if np.ndim(vars(self)[n])}
        template = search.stages[0].study.template
        derived = {name: getattr(template, name) for name in self._from_y if self.Cs is None}
        results = tabulate(search.stages, settings, searched, derived)
        if np.isnan(results["mean_test_score"]).all():
            if not search.cut_short:
                return None, results
            middle = settings.index(search.families[0].middle())  # the best guess that there is
            results["rank_test_score"] = np.where(np.arange(len(settings)) == middle, 1, 2)
        best = settings[results["rank_test_score"].argmin()]
        return clone(template).set_params(**best.parameters()), results

    def _warn(self, search: Search, given: bool) -> None:
        final = deciding(search.stages)
        unscored = len(final.outcomes) - len(final.scores())
        unconverged = sum(each[:, UNCONVERGED].max() > 0 for each in final.outcomes.values())
        if search.cut_short:
            warnings.warn(
                f"The search stopped at max_time={self.max_time} s, "
                + (
                    f"and chose among {len(final.scores())} settings scored on "
                    f"{len(final.study):,} rows."
                    if final.scores()
                    else "before any setting was scored, so it took the middle of its grid."
                ),
                ConvergenceWarning,
                stacklevel=3,
            )
        elif unscored and given:
            warnings.warn(
                f"{unscored} settings have no score: the kernel overflows, or the scorer gave NaN.",
                FitFailedWarning,
                stacklevel=3,
            )
        if unconverged and given:
            warnings.warn(
                f"At {unconverged} settings a fit did not reach tol, so their scores are rough. "
                "Scale the features, or leave out the largest C.",
                ConvergenceWarning,
                stacklevel=3,
            )

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Search, then train on all rows. Weights count in scores too.

        `groups` go to `cv`, and to the inner folds of `probability`.
        """
        began, seconds = time.time(), self.max_time or math.inf
        with self._fitting():
            study, families = self._pose(X, y, sample_weight, groups)
            ends = began + seconds * (_SEARCH_SHARE if self.refit else 1)
            progress = Progress(self._label())
            cutoff = TimeLimit.after(time.perf_counter(), ends - time.time()).cutoff
            pool = ThreadPool(self.n_jobs, cutoff)
            random = check_random_state(self.random_state or 0)
            search = self._search(study, families, pool, ends, progress.advance, random)
            try:
                with suppress(OutOfTimeError), pool:
                    search.run(timed=self.max_time is not None)
                best, self.cv_results_ = self._conclude(search)
                if best is None:
                    raise ValueError(
                        "No setting got a score on every fold; check the scorer, and scale X."
                    )
                progress.close()
                if self.refit:
                    left = max(began + seconds - time.time(), seconds * (1 - _SEARCH_SHARE))
                    best.set_params(max_time=self.max_time and left, verbose=self.verbose)
                    grouped = {"groups": groups} if self.probability else {}
                    best.fit(X, y, sample_weight, **grouped)
                    self.best_estimator_ = best.set_params(max_time=None)
            except KeyboardInterrupt:
                scored = any(stage.outcomes for stage in search.stages)
                raise SearchInterrupted(*self._conclude(search) if scored else ()) from None
            finally:
                progress.close()
            self.best_index_ = int(self.cv_results_["rank_test_score"].argmin())
            self.best_params_ = self.cv_results_["params"][self.best_index_]
            self.best_score_ = float(self.cv_results_["mean_test_score"][self.best_index_])
            self.n_splits_ = len(deciding(search.stages).study.splits)
            if not self.refit:
                self.__dict__.pop("best_estimator_", None)
        self._warn(search, all(family.given for family in families))
        return self

    def _best(self) -> Any:
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_

    @if_best_has("predict")
    def predict(self, X: Any) -> np.ndarray:
        """As `best_estimator_` does."""
        return self._best().predict(X)

    def _score(self, X: Any, y: Any, sample_weight: Any) -> float:
        best = self._best()
        y, weights = best._on_host(y), best._on_host(sample_weight)
        return float(apply_scorer(check_scoring(best, self.scoring), best, X, y, weights))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = isinstance(self.kernel, str) and self.kernel == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags
