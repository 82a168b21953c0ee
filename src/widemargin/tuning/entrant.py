"""One kind of model in a race, and the steps that tune it."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from widemargin.kernels.catalogue import describe
from widemargin.kernels.gram import Matrix
from widemargin.runtime.threads import ThreadPool
from widemargin.tuning.linear_trials import LinearTrials
from widemargin.tuning.rescaling import learn_scales
from widemargin.tuning.results import tabulate
from widemargin.tuning.scales import spreads
from widemargin.tuning.study import KernelSetting, LearnedGamma, Setting, Study
from widemargin.tuning.trials import Trials

_STEP = 4.0  # the factor between neighbouring values of C
_MOST_STEPS = 4  # of one climb
_GAIN = 5e-4  # of score; a smaller one is not worth a further step
_WIDER, _NARROWER = (4.0, 2.0), (0.25,)  # the factors by which epsilon may change, in turn
_NOISY = 0.8  # R squared, below which a wider tube is tried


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
        self._taught: tuple[Trials, Setting] | None = None  # the source of the last scales

    def enter(self, study: Study, unit_C: float) -> None:
        """Go on to these rows."""
        kind, C, separation, prepare = self.candidate
        if prepare is not None:
            study = replace(study, data=study.data._replace(X=prepare(study.data.X)))
        if not self.stages:
            gamma = separation / (float(spreads(study.data.X, self.record.power).sum()) or 1.0)
            C, own = (C * gamma, None) if self.record.is_linear else (C, gamma)
            self.best = Setting(KernelSetting(kind, None, own), C * unit_C)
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
        """A kernel's climb is slow, and can wait for the scales. More rows seldom want less C."""
        kernel, C = self.best
        if len(self.stages) > 1:
            self._climb_C(kernel, [_STEP])
        elif self.record.decays:
            self._try(kernel, [C, C / _STEP])
        else:
            self._climb_C(kernel)

    def _climb_C(self, kernel: KernelSetting, steps: Sequence[float] = (1 / _STEP, _STEP)) -> None:
        """From the best C, along the better of these steps, for as long as that helps."""
        C = self.best.C
        top = self._try(kernel, [C, *(C * step for step in steps)])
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

    def rescale(self, columns: np.ndarray | None) -> None:
        """Learn scales from the best setting's models, unless that has been tried."""
        trials, parent = self.stages[-1], self.best
        if columns is None or not self.record.decays or trials.out_of_time:
            return
        if self._taught == (trials, parent):
            return
        self._taught = trials, parent
        scales = learn_scales(trials.study, parent, columns, self._pool, self._ends)
        kernel = parent.kernel._replace(gamma=LearnedGamma(1.0, scales))
        if len(self.stages) == 1:
            self._climb_C(kernel)
        else:
            self._try(kernel, [parent.C])

    def results(self) -> dict[str, Any] | None:
        """As `cv_results_`, for the settings that have the best one's scales."""
        scales = self.best.kernel.scales
        tried = [s for stage in self.stages for s in stage.scores() if s.kernel.scales is scales]
        stages = [stage for stage in self.stages if stage.scores().keys() & set(tried)]
        return tabulate(stages, [*dict.fromkeys(tried)], {"C", "gamma"}, {}) if tried else None
