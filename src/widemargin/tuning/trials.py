"""Running settings on a study: cutting the work into parts, and choosing where each runs."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from widemargin.fitting.cross_validation import together
from widemargin.fitting.kernel_session import KernelSession, Settings
from widemargin.fitting.time_limit import TimeLimit
from widemargin.kernels.choice import OverflowingKernelError
from widemargin.kernels.function import KernelFunction
from widemargin.kernels.whole_matrix import WholeMatrix
from widemargin.runtime import cluster
from widemargin.runtime.threads import ThreadPool
from widemargin.tuning.study import SCORE, KernelSetting, Setting, Study

_PART_MEGABYTES = 100  # of cache_size, for the tiles of each part in progress
_BYTES_PER_VARIABLE = 50  # of a model, until it is scored
_STORED = KernelFunction("precomputed")


class _Part(NamedTuple):
    """One kernel along some values of C, on some folds: the unit that runs in parallel."""

    kernel: KernelSetting
    Cs: Sequence[float]
    folds: range


def _run(
    study: Study, ends: float, kept: WholeMatrix | None, pool: ThreadPool | None, part: _Part
) -> np.ndarray | None:
    """The part's outcomes, unless its kernel overflows or it is already the time of day `ends`."""
    if time.time() > ends:
        return None
    function, template = study.function(part.kernel, part.folds[0]), study.template
    settings = Settings.of(template)._replace(cache_size=min(template.cache_size, _PART_MEGABYTES))
    limit = TimeLimit.after(time.perf_counter(), ends - time.time())
    used: tuple[KernelFunction, Any] = function, study.data.X
    if kept is not None:
        with ThreadPool(template.n_jobs, limit.cutoff) as own:
            used = _STORED, kept.compute(function, own)
    try:
        session = KernelSession(*used, settings, None, limit, pool)
    except OverflowingKernelError:
        return None
    with session:
        return study.try_path(session, function, part.Cs, part.folds)


def _run_elsewhere(ends: float, keeps: bool, study: Study, part: _Part) -> np.ndarray | None:
    return _run(study, ends, _kept(study) if keeps else None, None, part)


def _plain_gamma(kernel: KernelSetting) -> float:
    return kernel.gamma if isinstance(kernel.gamma, float) else 0.0


def _kept(study: Study) -> WholeMatrix:
    return WholeMatrix(study.data.X, (study.template.cache_size - _PART_MEGABYTES) * 2**20)


class Trials:
    """The outcomes so far on one study, by setting and fold. `ends` is a time of day."""

    def __init__(self, study: Study, pool: ThreadPool, ends: float) -> None:
        self.study, self._pool, self._ends, self._kept = study, pool, ends, _kept(study)
        self._shared = cluster.Shared(study)
        self._on_gpu = study.template.device != "cpu"
        self.outcomes: dict[Setting, np.ndarray] = {}

    @property
    def out_of_time(self) -> bool:
        return time.time() > self._ends

    def release(self) -> None:
        """Free any stored kernel values, and the workers' copies of the study."""
        self._shared.release()
        self._kept = _kept(self.study)

    def scores(self) -> dict[Setting, np.ndarray]:
        """By fold, for the settings that have them all."""
        found = {setting: each[:, SCORE] for setting, each in self.outcomes.items()}
        return {setting: each for setting, each in found.items() if np.isfinite(each).all()}

    def _keeps(self, kernel: KernelSetting) -> bool:
        return (
            not self._on_gpu
            and isinstance(kernel.gamma, float)
            and self._kept.pays(self.study.function(kernel))
        )

    def _model_bytes(self) -> int:
        return _BYTES_PER_VARIABLE * len(self.study) * max(2, len(self.study.data.classes))

    def _cut(self, kernel: KernelSetting, Cs: list[float], keeps: bool) -> list[_Part]:
        """A part's models are all held at once, and none has a score until the part ends."""
        study, count = self.study, len(self.study.splits)
        models = max(1, int(study.template.cache_size * 2**19 // self._model_bytes()))
        classes = len(study.data.classes)
        folds = len(together(count, len(study), classes, self._on_gpu or keeps)[0])
        large = folds == 1
        folds = 1 if kernel.differs_by_fold else min(folds, models)
        # A large C can take far longer than a small one, which should not have to wait for it.
        steps = min(models // folds, 2 if self._ends < math.inf else 4 if large else len(Cs))
        return [
            _Part(kernel, Cs[step : step + steps], range(fold, min(fold + folds, count)))
            for step in range(0, len(Cs), steps)
            for fold in range(0, count, folds)
        ]

    def run(self, settings: Iterable[Setting], advance: Callable[[float], None]) -> None:
        """Try those that are new. `advance` hears of each share of the work as it ends."""
        paths: dict[KernelSetting, list[float]] = {}
        for setting in settings:
            if setting not in self.outcomes:
                self.outcomes[setting] = np.full((len(self.study.splits), 4), math.nan)
                paths.setdefault(setting.kernel, []).append(setting.C)
        plans: dict[bool, list[_Part]] = {False: [], True: []}
        for kernel, Cs in paths.items():
            keeps = self._keeps(kernel)
            plans[keeps] += self._cut(kernel, sorted(Cs), keeps)
        if self._ends == math.inf:  # a large gamma takes longest, so it should not come last
            plans[False].sort(key=lambda part: -_plain_gamma(part.kernel))
        plans[False].sort(key=lambda part: part.Cs[0])

        def record(part: _Part, outcomes: np.ndarray | None) -> None:
            for C, each in zip(part.Cs, () if outcomes is None else outcomes, strict=False):
                self.outcomes[Setting(part.kernel, C)][part.folds] = each
            advance(1 / sum(map(len, plans.values())))

        def here(kept: WholeMatrix | None, part: _Part) -> None:
            record(part, _run(self.study, self._ends, kept, self._pool, part))

        for keeps, parts in plans.items():
            if parts and cluster.workers():
                task = partial(_run_elsewhere, self._ends, keeps)
                done = cluster.distribute(task, parts, self._shared, cutoff=self._pool.cutoff)
                for number, outcomes in done:
                    record(parts[number], outcomes)
            elif self._on_gpu:  # one kernel matrix at a time, with a pool of its own
                for part in parts:
                    record(part, _run(self.study, self._ends, None, None, part))
            else:
                models = max((len(part.Cs) * len(part.folds) for part in parts), default=0)
                each = _PART_MEGABYTES + models * self._model_bytes() / 2**20
                at_once = 1 if keeps else int(self.study.template.cache_size // each)
                self._pool.map(partial(here, self._kept if keeps else None), parts, at_once)
