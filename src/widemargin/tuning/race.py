"""A race among kinds of model, each tuned by a few fits, in which the worse half drops out.

A full search for each would take many times as long, and gain little. With scaled features, each
kernel has a width that is nearly always good, and the learned scales matter more than the rest.
"""

import copy
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from widemargin.fitting.session import Progress
from widemargin.fitting.time_limit import TimeLimit
from widemargin.kernels.catalogue import describe
from widemargin.kernels.gram import Matrix
from widemargin.runtime import cluster
from widemargin.runtime.threads import OutOfTimeError, ThreadPool
from widemargin.tuning.base import SearchCV
from widemargin.tuning.grid import sample_rows
from widemargin.tuning.linear_trials import LinearTrials
from widemargin.tuning.race_study import RaceStudy
from widemargin.tuning.rescaling import learn_scales
from widemargin.tuning.results import tabulate
from widemargin.tuning.scales import spreads
from widemargin.tuning.study import KernelSetting, LearnedGamma, Setting, Study
from widemargin.tuning.trials import Trials

_GROWTH = 4  # of the rows, for the finalists
_NEARLY_ALL = 1.5  # times a sample's rows, up to which all the rows take its place
_FINALISTS = 2
_SCORED_ROWS = 2400  # folds are added until they score so many
_ROUGH_TOL = 10  # times the estimator's; scores hardly change, and fits are quicker
_STEP = 4.0  # the factor between neighbouring values of C
_MOST_STEPS = 4  # of one climb
_WIDER, _NARROWER = (4.0, 2.0), (0.25,)  # the factors by which epsilon may change, in turn
_NOISY = 0.8  # R squared, below which a wider tube is tried
_HOPELESS = 0.015  # of score, behind the leader
_GAIN = 5e-4  # of score; a smaller one is not worth a further step


class Candidate(NamedTuple):
    """A kind of model, and where its tuning starts."""

    kernel: str
    C: float
    separation: float = 1.0  # of two rows, on average; see `kernels.catalogue.Kernel`
    prepare: Callable[[Matrix], Matrix] | None = None  # other features, made without labels


class Entrant:
    """A candidate, its trials on ever more rows, and its best setting on the most."""

    def __init__(self, candidate: Candidate, pool: ThreadPool, ends: float) -> None:
        self.candidate, self._pool, self._ends = candidate, pool, ends
        self.stages: list[Trials] = []
        self.record = describe(candidate.kernel)
        self.others: dict[str, float] = {}  # parameters that it has tuned, besides C and gamma

    def enter(self, study: Study, unit_C: float) -> None:
        """Go on to these rows."""
        kind, C, separation, prepare = self.candidate
        if prepare is not None:
            study = replace(study, data=study.data._replace(X=prepare(study.data.X)))
        if not self.stages:
            gamma = separation / (float(spreads(study.data.X, self.record.power).sum()) or 1.0)
            C, own = (C * gamma, None) if self.record.is_linear else (C * unit_C, gamma)
            self.best = Setting(KernelSetting(kind, None, own), C)
        for stage in self.stages:
            stage.release()
        self.stages.append(self._open(study, self.others))

    def _open(self, study: Study, others: dict[str, float]) -> Trials:
        study = replace(study, template=copy.copy(study.template).set_params(**others))
        return (LinearTrials if self.record.is_linear else Trials)(study, self._pool, self._ends)

    def _score(self, setting: Setting) -> float:
        scores = self.stages[-1].scores()
        return float(scores[setting].mean()) if setting in scores else -math.inf

    @property
    def score(self) -> float:
        return self._score(self.best) if self.stages else -math.inf

    @property
    def first_score(self) -> float:
        """The best on the first rows, where all the entrants met."""
        scores = self.stages[0].scores().values() if self.stages else ()
        return max((float(each.mean()) for each in scores), default=-math.inf)

    def _try(self, kernel: KernelSetting, Cs: Sequence[float]) -> Setting:
        """The best of these; among equals, the first."""
        settings = [Setting(kernel, C) for C in Cs]
        self.stages[-1].run(settings, lambda _: None)
        top = max(settings, key=self._score)
        self.best = max(self.best, top, key=self._score)
        return top

    def start(self) -> None:
        """A larger C is slow, and can wait for the scales."""
        if self.record.decays:
            self._try(self.best.kernel, [self.best.C, self.best.C / _STEP])
        else:
            self.climb_C()

    def climb_C(self, kernel: KernelSetting | None = None) -> None:
        kernel, C = kernel or self.best.kernel, self.best.C
        top = self._try(kernel, [C, C / _STEP, C * _STEP])
        last, step = Setting(kernel, C), top.C / C
        for _ in range(_MOST_STEPS):
            if not self._score(top) > self._score(last) + _GAIN:
                return
            last, top = top, self._try(kernel, [top.C * step])

    def climb_gamma(self) -> None:
        """In steps that halve or double the kernel's width. A wider kernel needs a larger C."""
        for step in (2.0, 0.5) if self.record.decays else ():
            for taken in range(_MOST_STEPS):
                (kernel, C), before = self.best, self.score
                self._try(kernel.times(step**self.record.power), [C / step, C / step**2])
                if not self.score > before + _GAIN:
                    if taken:
                        return
                    break

    def climb_epsilon(self) -> None:
        """A wide tube suits noisy targets, and a narrow one precise targets."""
        for factor in _WIDER if self.score < _NOISY else _NARROWER:
            study, before = self.stages[-1].study, self.score
            others = {"epsilon": factor * study.template.epsilon}
            trials = self._open(study, others)
            trials.run([self.best], lambda _: None)
            if not any(scores.mean() > before + _GAIN for scores in trials.scores().values()):
                return
            self.stages[-1], self.others = trials, others

    def rescale(self, columns: np.ndarray) -> None:
        if self.record.decays and not self.stages[-1].out_of_time:
            scales = learn_scales(self.stages[-1].study, self.best, columns, self._pool, self._ends)
            self.climb_C(self.best.kernel._replace(gamma=LearnedGamma(1.0, scales)))

    def results(self) -> dict[str, Any] | None:
        """As `cv_results_`, for the settings that have the best one's scales."""
        scales = self.best.kernel.scales
        tried = [s for stage in self.stages for s in stage.scores() if s.kernel.scales is scales]
        stages = [stage for stage in self.stages if stage.scores().keys() & set(tried)]
        return tabulate(stages, [*dict.fromkeys(tried)], {"C", "gamma"}, {}) if tried else None


class Race:
    """`search` gives the folds, the scorer, the limits and the parameters that are not tuned.

    The first round is on at most `rows` rows. `columns` is as for `measure_relevance`, or None to
    learn no scales. `standings` has the best entrant so far first, even after Ctrl-C.
    """

    def __init__(
        self,
        search: SearchCV,
        candidates: Sequence[Candidate],
        columns: np.ndarray | None,
        rows: int,
    ) -> None:
        self._search, self._candidates, self._columns = search, candidates, columns
        self._rows = rows
        self.standings: list[Entrant] = []
        self.cut_short = False

    def _sample(self, study: Study, rows: int) -> Study:
        """With a fold's training rows among its own in any larger sample, for the scales' sake."""
        if _NEARLY_ALL * rows < len(study):
            [chosen] = sample_rows(study, [rows / len(study)], np.random.RandomState(0))
            sample = study.sample(chosen)
            study = sample if len(sample.splits) == len(study.splits) else study
        scored = np.cumsum([len(held) for _, held in study.splits])
        return replace(study, splits=study.splits[: int(scored.searchsorted(_SCORED_ROWS)) + 1])

    def _round(self, step: Callable[[Entrant], None], count: int, share: float) -> None:
        """The first `count` entrants take a step, which is `share` of the race."""
        running = self.standings[:count]
        if count <= _FINALISTS:
            running = [each for each in running if each.score >= running[0].score - _HOPELESS]
        alone = cluster.workers() or self._search.get_params()["device"] != "cpu"
        try:
            self._pool.map(step, running, 1 if alone else count)
        finally:
            if all(entrant.score > -math.inf for entrant in running) or count > _FINALISTS:
                self.standings[: len(running)] = sorted(running, key=lambda entrant: -entrant.score)
        self._progress.advance(share)

    def _rescale(self, entrant: Entrant) -> None:
        if self._columns is not None:
            entrant.rescale(self._columns)

    def _run(self, whole: Study, unit_C: float, grows: bool) -> None:
        first, everyone = self._sample(whole, self._rows), len(self.standings)
        grows = grows and len(first) < len(whole)
        share = 0.1 if grows else 0.25
        for entrant in self.standings:
            entrant.enter(first, unit_C)
        self._round(Entrant.start, everyone, share)
        self._round(self._rescale, everyone, share)
        self._round(self._rescale, _FINALISTS, share)
        if self._search.get_params().get("epsilon", 0) is None and whole.scorer is None:
            self._round(Entrant.climb_epsilon, _FINALISTS, 0)
        self._round(Entrant.climb_gamma, _FINALISTS, share)
        if grows:
            larger = self._sample(whole, _GROWTH * self._rows)
            for entrant in self.standings[:_FINALISTS]:
                entrant.enter(larger, unit_C)
            self._round(Entrant.climb_C, _FINALISTS, 0.3)
            self._round(self._rescale, 1, 0.15)
            self._round(Entrant.climb_gamma, 1, 0.15)

    def run(self, X: Any, y: Any, sample_weight: Any, groups: Any, *, grows: bool = True) -> None:
        """Unless `grows` is false, the finalists go on to more rows."""
        search, seconds = self._search, self._search.max_time or math.inf
        ends, limit = time.time() + seconds, TimeLimit.after(time.perf_counter(), seconds)
        with search._fitting():
            study, [family] = search._pose(X, y, sample_weight, groups)
        if (search.scoring, vars(search).get("class_weight")) == ("balanced_accuracy", "balanced"):
            study = replace(study, scorer=None)  # the race's own score weighs the classes so too
        study.template.tol *= _ROUGH_TOL
        self._pool = ThreadPool(search.n_jobs, limit.cutoff)
        self.standings = [Entrant(candidate, self._pool, ends) for candidate in self._candidates]
        self._progress = Progress("Race" if search.verbose else None)
        try:
            with suppress(OutOfTimeError), self._pool:
                self._run(RaceStudy(**vars(study)), family.Cs.unit, grows)
        finally:
            self._progress.close()
        self.cut_short = time.time() > ends
