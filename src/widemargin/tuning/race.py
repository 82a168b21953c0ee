"""A race among kinds of model, each tuned by a few fits, in which the losers drop out early.

A full search for each would take many times as long, and gain little. With scaled features, each
kernel has a width that is nearly always good, and the learned scales matter more than the rest.
"""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from widemargin.fitting.session import Progress
from widemargin.fitting.time_limit import TimeLimit
from widemargin.runtime import cluster
from widemargin.runtime.threads import OutOfTimeError, ThreadPool
from widemargin.tuning.base import SearchCV
from widemargin.tuning.entrant import Candidate, Entrant
from widemargin.tuning.grid import sample_rows
from widemargin.tuning.race_study import RaceStudy
from widemargin.tuning.study import Study

_GROWTH = 3  # of the rows, for the finalists
_NEARLY_ALL = 1.5  # times the first round's rows, up to which it takes them all
_FINALISTS = 2
_HOPELESS = 0.01  # of score, behind the leader
_SCORED_ROWS = 2400  # folds are added until they score so many
_ROUGH_TOL = 10  # times the estimator's; scores hardly change, and fits are quicker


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
        if rows < len(study):
            [chosen] = sample_rows(study, [rows / len(study)], np.random.RandomState(0))
            sample = study.sample(chosen)
            study = sample if len(sample.splits) == len(study.splits) else study
        scored = np.cumsum([len(held) for _, held in study.splits])
        return replace(study, splits=study.splits[: int(scored.searchsorted(_SCORED_ROWS)) + 1])

    def _round(self, step: Callable[[Entrant], None], count: int, share: float) -> None:
        """The first `count` entrants take a step, which is `share` of the race.

        If time runs out before each has a score on more rows, their order stands.
        """
        running = self.standings[:count]
        alone = cluster.workers() or self._search.get_params()["device"] != "cpu"
        try:
            self._pool.map(step, running, 1 if alone else count)
        finally:
            if all(len(each.stages) == 1 or each.score > -math.inf for each in running):
                self.standings[:count] = sorted(running, key=lambda entrant: -entrant.score)
        self._progress.advance(share)

    def _finalists(self) -> int:
        least = self.standings[0].score - _HOPELESS
        return sum(entrant.score >= least for entrant in self.standings[:_FINALISTS])

    def _rescale(self, entrant: Entrant) -> None:
        entrant.rescale(self._columns)

    def _run(self, whole: Study, unit_C: float, grows: bool) -> None:
        is_small, everyone = len(whole) <= _NEARLY_ALL * self._rows, len(self.standings)
        first = self._sample(whole, len(whole) if is_small else self._rows)
        share = 0.25 if is_small or not grows else 0.1
        for entrant in self.standings:
            entrant.enter(first, unit_C)
        self._round(Entrant.start, everyone, share)
        self._round(self._rescale, everyone, share)
        self._round(self._rescale, self._finalists(), share)
        if self._search.get_params().get("epsilon", 0) is None and whole.scorer is None:
            self._round(Entrant.climb_epsilon, self._finalists(), 0)
        goes_on = grows and not is_small  # so a runner-up may yet catch up
        self._round(Entrant.climb_gamma, _FINALISTS if goes_on else self._finalists(), share)
        if goes_on:
            larger, count = self._sample(whole, _GROWTH * self._rows), self._finalists()
            for entrant in self.standings[:count]:
                entrant.enter(larger, unit_C)
            self._round(Entrant.start, count, 0.2)
            self._round(self._rescale, 1, 0.2)
            self._round(Entrant.climb_gamma, 1, 0.2)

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
