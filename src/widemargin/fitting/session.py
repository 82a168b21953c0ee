"""What the parts of a fit share: threads, memory, the time limit and the progress bar."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, Self

from widemargin.runtime.threads import ThreadPool
from widemargin.solvers.problem import Limits

SCALE_ADVICE = "Consider pre-processing your data with StandardScaler or MinMaxScaler"


class Progress:
    """A bar from 0 to 100%, if `label` is given, that several threads may advance."""

    def __init__(self, label: str | None) -> None:
        self._bar: Any = None
        if label is not None:
            from tqdm.auto import tqdm

            layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left{postfix}"
            self._bar = tqdm(total=1.0, desc=label, bar_format=layout, miniters=0)
            self._lock = threading.Lock()

    def advance(self, share: float) -> None:
        if self._bar is not None:
            with self._lock:
                self._bar.update(min(share, 1.0 - self._bar.n))

    def watcher(self, share: float, tol: float, measure: str) -> Callable[[float], None]:
        """Follow a part of the work whose `measure` falls to `tol`; digits gained are progress."""
        worst, done = tol, 0.0

        def watch(value: float) -> None:
            nonlocal worst, done
            if self._bar is None or not value < math.inf:
                return
            worst = max(worst, value)
            now = 1.0 if value <= tol else math.log(worst / value) / math.log(worst / tol)
            if value:
                self._bar.set_postfix_str(f"{measure} {value:.1e}", refresh=False)
            self.advance(share * max(0.0, now - done))
            done = max(done, now)

        return watch

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class Session:
    """Runs the parts of a fit. Their shares of the time and the bar go by size squared."""

    def __init__(
        self,
        limits: Limits,
        threads: ThreadPool | int | None,
        label: str | None,
        measure: str,
        cutoff: float,
    ) -> None:
        """`threads` is `n_jobs`, or the pool of some larger work that this is part of."""
        self._borrowed = isinstance(threads, ThreadPool)
        self.pool = threads if isinstance(threads, ThreadPool) else ThreadPool(threads, cutoff)
        self._limits, self._progress, self._measure = limits, Progress(label), measure
        self._seconds = max(0.0, limits.deadline - time.perf_counter())
        self._not_started = 1.0
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if not self._borrowed:
            self.pool.__exit__(*error)
        self._progress.close()

    def run[T, R](
        self,
        task: Callable[[T, Limits, Callable[[float], None]], R],
        parts: Sequence[T],
        sizes: Sequence[int],
        at_once: int,
        share: float = 1.0,
    ) -> list[R]:
        """`task(part, limits, watch)` on each, the largest first. They are `share` of the fit."""
        total, results = sum(size * size + 1 for size in sizes), {}

        def start(index: int) -> None:
            part_share, limits = share * (sizes[index] ** 2 + 1) / total, self._limits
            if limits.deadline < math.inf:
                # Later parts are sure of half their share, so every one yields something usable.
                with self._lock:
                    self._not_started -= part_share
                    reserved = self._seconds * self._not_started / 2
                limits = limits._replace(deadline=limits.deadline - reserved)
            watch = self._progress.watcher(part_share, limits.tol, self._measure)
            results[index] = task(parts[index], limits, watch)
            watch(0.0)

        self.pool.map(start, sorted(range(len(parts)), key=lambda index: -sizes[index]), at_once)
        return [results[index] for index in range(len(parts))]
