"""Trying settings on a *pilot*: a few whole cells, which have the density of all the data.

The best gamma rises with the rows, so a thin sample of them would choose too smooth a kernel.
"""

import copy
import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.metrics import check_scoring

from widemargin.fitting.folds import FOLDS, deal_folds
from widemargin.fitting.time_limit import TimeLimit
from widemargin.kernels.choice import OverflowingKernelError
from widemargin.kernels.partition import Tree
from widemargin.kernels.supplied import take
from widemargin.local.cells import CellFit, fit_cell
from widemargin.runtime.threads import ThreadPool
from widemargin.solvers.report import STATUS, Status
from widemargin.tuning.scales import PAIRS, measure_relevance, next_gamma, pool_relevance
from widemargin.tuning.study import (
    FIT_TIME,
    SCORE,
    SCORE_TIME,
    UNCONVERGED,
    KernelSetting,
    Scales,
    Setting,
    Study,
    apply_scorer,
)
from widemargin.tuning.trials import Trials

# A pilot grows until its held rows outside the commonest class are this share of its nominal size.
_MINORITY_SHARE = 0.01
_MOST_GROWTH = 16  # cells in which nearly all rows have one class are quick to fit


@dataclass(frozen=True, kw_only=True)
class Pilot(Study):
    """The training rows of some cells, and the held rows that fall in those cells.

    Each cell is fitted once. The `splits` only cut the held rows into parts, whose scores differ
    by chance alone and so give a standard error.
    """

    tree: Tree
    cells: dict[int, np.ndarray]  # by number, the rows that it trains on
    examples: np.ndarray  # a held row of each class, from any cell

    def __len__(self) -> int:
        return sum(map(len, self.cells.values()))

    def score(self, estimator: Any, held: np.ndarray) -> float:
        data = self.data
        X = take(data.X if self.frame is None else self.frame, held)
        y = data.classes[data.targets[held]] if len(data.classes) else data.targets[held]
        weights = data.weights[held] if self.weighted else None
        return apply_scorer(self.scorer or check_scoring(estimator), estimator, X, y, weights)


def _estimator(study: Study, kernel: KernelSetting, **parameters: Any) -> Any:
    estimator, function = copy.copy(study.template), study.function(kernel)
    estimator.set_params(kernel=function.kind, degree=function.degree, **parameters)
    estimator.gamma = estimator.gamma_ = function.gamma
    return estimator


def _shuffled(rows: np.ndarray, labels: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """In a random order, in which a class comes up as often as the square root of its size."""
    sizes = np.bincount(labels[rows])[labels[rows]]
    return rows[(random.exponential(size=len(rows)) * np.sqrt(sizes)).argsort()]


def _parts(held: np.ndarray, labels: np.ndarray, random: np.random.RandomState) -> list[np.ndarray]:
    """Few enough that each has two rows, and two classes if there are that many."""
    second = int(np.sort(np.bincount(labels[held]))[-2:].min()) or len(held)
    parts = deal_folds(labels[held], held, max(1, min(FOLDS, second, len(held) // 2)), random)
    return [held[parts == part] for part in range(parts.max() + 1)]


def make_pilots(
    study: Study,
    kernel: KernelSetting,
    sizes: Sequence[int],
    pool: ThreadPool,
    random: np.random.RandomState,
) -> list[Pilot]:
    """Pilots that train on about so many rows, from this kernel's cells of the first split.

    Cells with one target come last, since all settings are alike there. A cell is thinned only
    if it alone is larger than the pilot, and never in the last pilot.
    """
    data, (train, held), labels = study.training(0), study.splits[0], study.data.labels
    tree, found = _estimator(study, kernel)._partition(data, pool)
    held = _shuffled(held[study.data.weights[held] > 0], labels, random)
    routes = tree.route(data.X[held])
    cells = {k: np.concatenate(found[k][:2]) for k in dict.fromkeys(routes.tolist())}
    order = sorted(cells, key=lambda k: not np.ptp(data.targets[cells[k]]))
    totals, pilots = np.cumsum([len(cells[k]) for k in order]), []
    uncommon = labels[held] != np.bincount(labels[held]).argmax()
    minority = np.bincount(routes, uncommon)[order].cumsum()
    fields = vars(replace(study, data=study.data._replace(class_weights=data.class_weights)))
    examples = held[np.unique(labels[held], return_index=True)[1]]
    for size in sizes:
        enough = minority.searchsorted(min(_MINORITY_SHARE * size, minority[-1]))
        last = np.clip(enough, *totals.searchsorted([size, _MOST_GROWTH * size]))
        chosen = {k: cells[k] for k in order[: last + 1]}
        if last == 0 and totals[0] > size and size < sizes[-1]:
            chosen[order[0]] = np.sort(random.choice(cells[order[0]], size, replace=False))
        parts = _parts(held[np.isin(routes, [*chosen])], labels, random)
        fields["splits"] = [(train, part) for part in parts]
        pilots.append(Pilot(**fields, tree=tree, cells=chosen, examples=examples))
    return pilots


class PilotTrials(Trials):
    """Each setting is a local model that has only the pilot's cells."""

    study: Pilot

    def _fit(self, setting: Setting, probability: bool = False) -> Any:
        """The estimator, or None if time ran out."""
        pilot, limit = self.study, TimeLimit.after(time.perf_counter(), self._ends - time.time())
        estimator = _estimator(pilot, setting.kernel, C=setting.C, n_jobs=1)
        estimator.probability = probability

        def fit(rows: np.ndarray) -> CellFit:
            return fit_cell(estimator, pilot.data.sample(rows, False), rows, 0, limit, self._pool)

        fits = self._pool.map(fit, [*pilot.cells.values()], len(pilot.cells))
        if any(each.worst[STATUS] == Status.OUT_OF_TIME for each in fits):
            return None
        known = dict(zip(pilot.cells, fits, strict=True))  # the others get `examples` at most
        every = [known.get(k, fits[0]) for k in range(len(pilot.tree.offsets) + 1)]
        estimator._record_cells(pilot.tree, every, pilot.data)
        return estimator

    def _score(self, estimator: Any, held: np.ndarray) -> float:
        """A few cells lack most classes, and a scorer such as log loss refuses that.

        It then gets a row of each class too, which costs every setting about the same.
        """
        try:
            return self.study.score(estimator, held)
        except ValueError:
            return self.study.score(estimator, np.union1d(held, self.study.examples))

    def _try(self, setting: Setting, probability: bool = False) -> None:
        began, outcomes = time.perf_counter(), self.outcomes[setting]
        if self.out_of_time or (estimator := self._fit(setting, probability)) is None:
            return
        fitted = time.perf_counter()
        estimator.probability = getattr(self.study.template, "probability", False)
        try:
            outcomes[:, SCORE] = [self._score(estimator, held) for _, held in self.study.splits]
        except NotFittedError:  # the scorer wants probabilities, which cost five more fits
            if not probability:
                self._try(setting, True)
            return
        outcomes[:, [FIT_TIME, SCORE_TIME]] = fitted - began, time.perf_counter() - fitted
        outcomes[:, UNCONVERGED] = estimator._advice is not None

    def run(self, settings: Iterable[Setting], advance: Callable[[float], None]) -> None:
        new = [setting for setting in dict.fromkeys(settings) if setting not in self.outcomes]
        self.outcomes |= {each: np.full((len(self.study.splits), 4), math.nan) for each in new}

        def attempt(setting: Setting) -> None:
            with suppress(OverflowingKernelError):
                self._try(setting)
            advance(1 / len(new))

        self._pool.map(attempt, new, 1 if callable(self.study.template.kernel) else len(new))

    def learn_scales(self, setting: Setting, columns: np.ndarray | None) -> Scales | None:
        """From the slopes of each cell's model among its own rows. No held row has a say."""
        if (estimator := self._fit(setting)) is None:
            return None
        X, cells = self.study.data.X, self.study.cells

        def measure(number: int) -> np.ndarray:
            model = estimator._cell_model(number)
            return measure_relevance(model, X[cells[number]], self._pool, columns)

        relevance = pool_relevance(self._pool.map(measure, [*cells], len(cells)))
        train = self.study.splits[0][0]
        gamma = next_gamma(estimator._function(), relevance, X[train[:: len(train) // PAIRS + 1]])
        return Scales([gamma], gamma)
