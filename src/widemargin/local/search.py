"""`LocalSVCCV` and `LocalSVRCV`: the searches of `tuning`, run on a few whole cells."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.model_selection import check_cv
from sklearn.utils import check_random_state

from widemargin.fitting.data import TrainingSet
from widemargin.fitting.folds import deal_folds, find_copies, join_groups
from widemargin.kernels.catalogue import describe
from widemargin.local.base import CELL_RULES
from widemargin.local.estimators import LocalSVC, LocalSVR
from widemargin.local.pilot import Pilot, PilotTrials, make_pilots
from widemargin.runtime.threads import ThreadPool
from widemargin.svm.parameters import SEARCH_RULES, Rule, listed
from widemargin.tuning.base import SearchCV
from widemargin.tuning.estimators import SVCCV, SVRCV
from widemargin.tuning.grid import Family, Search, _leaders
from widemargin.tuning.study import KernelSetting, Setting, Split, Study

# Rows that the pilots train on. The first takes the whole grid, and the last has some 6,000 held
# rows, on which two settings can be told apart to about a fifth of a point.
_PILOT_ROWS = 2000, 8000, 48_000
_ROUNDS = 4  # of learning scales, at most
_KERNELS: Rule = (
    "a kernel of `LocalSVC`, or a list of their names",
    lambda value: SEARCH_RULES["kernel"][1](value) and "precomputed" not in listed(value),
)


class PilotSearch(Search):
    """Climbs on ever larger pilots. New scales give new cells, and so a new pilot."""

    def __init__(
        self,
        study: Study,
        families: Sequence[Family],
        pool: ThreadPool,
        ends: float,
        advance: Callable[[float], None],
        random: np.random.RandomState,
        columns: np.ndarray | None,
    ) -> None:
        """`columns` is as for `measure_relevance`, or None to learn no scales."""
        trials: Any = partial(PilotTrials, pool=pool, ends=ends)
        super().__init__(study, families, trials, advance, random)
        self._pool, self._columns, self._finished = pool, columns, False

    @property
    def cut_short(self) -> bool:
        return not self._finished and self.stages[-1].out_of_time

    def _try(self, settings: Sequence[Setting], share: float = 0.6) -> None:
        """None is ruled out by a smaller pilot, whose cell or two may be unlike the rest."""
        part, self._left = share * self._left, (1 - share) * self._left
        self.stages[-1].run(settings, lambda done: self._advance(part * done))

    def _open(self, pilot: Pilot, share: float) -> None:
        self._advance(self._left)
        self.stages.append(self._open_trials(pilot))
        self._left = share

    def _pilots(self, kernel: KernelSetting, sizes: Sequence[int]) -> list[Pilot]:
        pilots = make_pilots(self._study, kernel, sizes, self._pool, self._random)
        return [*{len(pilot): pilot for pilot in pilots}.values()]

    def _rescale_cells(self, share: float, climbs: bool) -> bool:
        """Learn scales once. Returns whether they beat the last setting on their own cells.

        Only the first scales move the best C and width by much, so only they need a climb.
        """
        trials: Any = self.stages[-1]
        leaders = _leaders(trials)
        if not leaders or not describe(leaders[0][0].kernel.kind).decays or trials.out_of_time:
            return False
        best = leaders[0][0]
        if (scales := trials.learn_scales(best, self._columns)) is None:
            return False
        family = next(each for each in self.families if each.owns(best)).with_scales(scales)
        start = family.middle()._replace(C=best.C)
        self.families.append(family)
        self._open(self._pilots(start.kernel, _PILOT_ROWS[-1:])[0], share)
        self._try([best, start])
        if climbs:
            self._climb(family, 1, 1)
        return _leaders(self.stages[-1])[0][0] != best

    def run(self, timed: bool) -> None:
        given, learns = all(family.given for family in self._families), self._columns is not None
        sizes = _PILOT_ROWS[-1:] if given and not timed else _PILOT_ROWS
        pilots = self._pilots(self._families[0].middle().kernel, sizes)
        for pilot in pilots:
            earlier = next((stage for stage in self.stages[::-1] if stage.scores()), None)
            self._open(pilot, (0.4 if learns else 1) * len(pilot) / sum(map(len, pilots)))
            for family in self._families:
                if given or earlier is None:
                    self._try(family.first())
                else:
                    self._try(self._openings(earlier, family, False))
                self._climb(family, 1, 1)
            if self.stages[-1].out_of_time:
                return
        for number in range(_ROUNDS * learns):
            if not self._rescale_cells(0.6 / _ROUNDS, climbs=number == 0):
                break
        self._finished = not self.stages[-1].out_of_time


class LocalSearchCV(SearchCV):
    """What the local searches change: one split, and a search on pilots."""

    _rules: ClassVar[dict[str, Rule]] = SEARCH_RULES | CELL_RULES | {"kernel": _KERNELS}

    def _split(self, data: TrainingSet, groups: Any) -> list[Split]:
        if not isinstance(self.cv, Integral):
            return super()._split(data, groups)[:1]
        count, relatives = check_cv(self.cv).get_n_splits(), find_copies(data.X)
        relatives = relatives if data.groups is None else join_groups(data.groups, relatives)
        held = (
            deal_folds(data.labels, relatives, count, check_random_state(self.random_state or 0))
            == 0
        )
        return [(np.flatnonzero(~held), np.flatnonzero(held))]

    def _search(
        self,
        study: Study,
        families: Sequence[Family],
        pool: ThreadPool,
        ends: float,
        advance: Callable[[float], None],
        random: np.random.RandomState,
    ) -> Search:
        columns = None
        if self._learner(pool, ends):
            each = np.arange(self.n_features_in_)
            columns = np.asarray(self.learn_scales) if np.ndim(self.learn_scales) else each
        return PilotSearch(study, families, pool, ends, advance, random, columns)


class LocalSVCCV(LocalSearchCV, SVCCV):
    """A `LocalSVC` that is tuned on a few whole cells, at a cost that hardly grows with the rows.

    The parameters are those of `SVCCV`, with `cell_size` and `overlap` as in `LocalSVC`.

    Only the first split of `cv` is used. A number k holds out a random k-th of the rows, keeping
    groups and copies together. The scores are of the held rows in a few cells, and favour hard
    ones. They compare settings, and do not estimate the score on new rows.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from widemargin import LocalSVCCV
    >>> X, y = make_moons(1000, noise=0.1, random_state=0)
    >>> LocalSVCCV(Cs=[1], gammas=[0.001, 4], cell_size=300).fit(X, y).best_params_["gamma"]
    4.0
    """

    _plain = LocalSVC

    def __init__(
        self,
        Cs: Sequence[float] | None = None,
        gammas: Sequence[float | str] | None = None,
        *,
        kernel: str | Callable[[Any, Any], Any] | Sequence[str] = "rbf",
        degree: int | Sequence[int] = 3,
        coef0: float = 0.0,
        cell_size: int | str = "auto",
        overlap: float = 1.0,
        learn_scales: Any = False,
        cv: Any = 5,
        scoring: Any = None,
        refit: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        probability: bool = False,
        tol: float = 1e-3,
        max_time: float | None = None,
        cache_size: float = 200,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        random_state: Any = None,
        device: str = "cpu",
    ) -> None:
        self._keep(locals())


class LocalSVRCV(LocalSearchCV, SVRCV):
    """A `LocalSVR` that is tuned on a few whole cells, as `LocalSVCCV` is.

    The parameters are those of `SVRCV`, with `cell_size` and `overlap` as in `LocalSVC`.

    Examples
    --------
    >>> import numpy as np
    >>> from widemargin import LocalSVRCV
    >>> X = np.linspace(0, 20, 1000)[:, None]
    >>> search = LocalSVRCV(Cs=[1], gammas=[0.001, 1], cell_size=300).fit(X, np.sin(X[:, 0]))
    >>> search.best_params_["gamma"]
    1.0
    """

    _plain = LocalSVR

    def __init__(
        self,
        Cs: Sequence[float] | None = None,
        gammas: Sequence[float | str] | None = None,
        *,
        kernel: str | Callable[[Any, Any], Any] | Sequence[str] = "rbf",
        degree: int | Sequence[int] = 3,
        coef0: float = 0.0,
        epsilon: float | None = None,
        cell_size: int | str = "auto",
        overlap: float = 1.0,
        learn_scales: Any = False,
        all_rows: bool = False,
        cv: Any = 5,
        scoring: Any = None,
        refit: bool = True,
        tol: float = 1e-3,
        max_time: float | None = None,
        cache_size: float = 200,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        random_state: Any = None,
        device: str = "cpu",
    ) -> None:
        self._keep(locals())
