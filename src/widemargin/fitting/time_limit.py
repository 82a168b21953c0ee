"""The best model that a time limit allows.

A dual solution that is stopped halfway predicts badly, often worse than the exact model of a small
sample. So a limited fit works through growing samples of the rows, and keeps the last one that it
finished. The time that each took sets the size of the next.
"""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from widemargin.runtime.threads import OutOfTimeError

_FIRST_ROWS = 256
_FIRST_SECONDS = 0.2  # the first sample may take this long, however short the limit
_GROWTH = 4  # the samples then add about a fifteenth to a quadratic fit
_LONGEST_STEP = 6  # times the last sample's rows; an estimate of the time holds no further
_SHORTEST_STEP = 1.3
_CAUTION = 0.85  # of the rows that should just fit in the time left
_JUDGES = 2000  # rows that choose between a finished model and a larger, unfinished one


class TimeLimit(NamedTuple):
    """Two moments on the clock of `time.perf_counter`."""

    deadline: float = math.inf  # solvers stop, and return what they have
    cutoff: float = math.inf  # whatever is still running raises `OutOfTimeError`

    @classmethod
    def after(cls, began: float, seconds: float | None) -> "TimeLimit":
        if seconds is None:
            return cls()
        return cls(began + seconds, began + 1.1 * seconds + 0.2)

    def shifted(self, seconds: float) -> "TimeLimit":
        """On another clock, which is so far ahead."""
        return TimeLimit(self.deadline + seconds, self.cutoff + seconds)


NO_LIMIT = TimeLimit()


class Attempt[M](NamedTuple):
    """One fit, to a sample or to all the rows."""

    model: M
    rows: int  # that it was fitted to
    finished: bool  # or stopped by the deadline


def sampling_order(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The rows, so ordered that the first few have every class, and the rest are shuffled.

    Rows with no weight are left out, but for one of a class that has no other.
    """
    order = np.random.default_rng(0).permutation(len(labels))
    order = order[(weights[order] == 0).argsort(kind="stable")]
    firsts = np.full(labels.max() + 1, len(order))
    np.minimum.at(firsts, labels[order], np.arange(len(order)))
    rest = weights[order] > 0
    rest[firsts] = False
    return np.concatenate([order[firsts], order[rest]])


def _next_size(timings: list[tuple[int, float]], total: int, left: float, power: float) -> int:
    """Time is taken to grow as the rows to this `power`, or faster if it has been seen to."""
    size, seconds = timings[-1]
    if len(timings) > 1:
        seen = math.log(seconds / timings[-2][1]) / math.log(size / timings[-2][0])
        power = min(max(power, seen), 3.0)
    reach = size * (left / seconds) ** (1 / power)
    if reach > _LONGEST_STEP * total:
        return total
    goal = total if reach > _CAUTION * total else _CAUTION * reach
    while goal > _LONGEST_STEP * size:
        goal /= _GROWTH
    return min(total, int(max(goal, _SHORTEST_STEP * size)))


def fit_in_time[M](
    fit: Callable[[np.ndarray | None, TimeLimit], Attempt[M] | None],
    loss: Callable[[M, np.ndarray], float],
    order: np.ndarray,
    classes: int,
    limit: TimeLimit,
    power: float,
    share: float = 1.0,
) -> Attempt[M]:
    """The better of the last finished attempt and any unfinished one after it.

    `fit(rows, limit)` trains on a sample, or with None on all rows; a sample may give no model.
    `loss(model, rows)` scores one. The samples are the beginnings of `order`, and get no more
    than `share` of the time.
    """
    began, total, size = time.perf_counter(), len(order), max(_FIRST_ROWS, classes)
    size, timings, best = size if 2 * size < total else total, [], None
    while True:
        start, attempt = time.perf_counter(), None
        spare = _FIRST_SECONDS if size < total else -math.inf
        own = limit if best else TimeLimit(max(limit.deadline, start + spare))  # one must end
        with suppress(OutOfTimeError):
            attempt = fit(np.sort(order[:size]) if size < total else None, own)
        if best and attempt and not attempt.finished:
            judges = order[-min(_JUDGES, max(100, size // 20)) :]
            return attempt if loss(attempt.model, judges) < loss(best.model, judges) else best
        best, now = attempt or best, time.perf_counter()
        if best and (size == total or now >= limit.deadline):
            return best
        timings.append((size, now - start + 1e-6))
        left = began + share * (limit.deadline - began) - now
        size = _next_size(timings, total, left, power) if left > 0 else total
