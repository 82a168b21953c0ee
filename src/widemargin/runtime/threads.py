"""A thread pool. Threads take whole tasks while there are enough, then help with those left."""

import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import cache
from typing import Any, Self

import joblib
import numpy as np
from numba import types
from numba.extending import intrinsic

from widemargin.runtime import costs
from widemargin.runtime.interrupts import wait_for
from widemargin.runtime.scratch import Stores


class OutOfTimeError(Exception):
    """A pool's cutoff has passed, and the work in progress is abandoned."""


@cache
def _cores() -> int:
    return joblib.cpu_count()  # heeds affinity and container quotas, but takes a while


def thread_count(n_jobs: int | None) -> int:
    """Threads for `n_jobs`: None is all that this process may use, -1 all cores, -2 all but one."""
    if n_jobs is not None:
        return n_jobs if n_jobs > 0 else max(1, _cores() + 1 + n_jobs)
    # joblib and Dask tell each worker process its share of the cores through this variable.
    share = os.environ.get("OMP_NUM_THREADS", "")
    if share.isdecimal() and int(share) > 0:
        return min(int(share), _cores())
    backend, _ = joblib.parallel.get_active_backend()
    return 1 if backend.nesting_level else _cores()


@intrinsic
def take_ticket(_: Any, tickets: Any) -> Any:
    """The next number from a counter that threads share. For compiled code."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        counter = context.make_array(tickets)(context, builder, values[0]).data
        return builder.atomic_rmw("add", counter, context.get_constant(types.int64, 1), "monotonic")

    return types.int64(tickets), emit


class ThreadPool:
    """The threads of one fit or prediction. None outlives it, so forking afterwards is safe.

    `cutoff` is a moment on the clock of `time.perf_counter`.
    """

    def __init__(self, n_jobs: int | None = 1, cutoff: float = math.inf) -> None:
        self._n_jobs, self.cutoff = n_jobs, cutoff
        self._size = 0
        self._executor: ThreadPoolExecutor | None = None
        self._busy = 1
        self._cancelled = self._mapping = False
        self._lock, self.stores = threading.Lock(), Stores()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cancelled, self.stores = True, Stores()
        if self._executor is not None:
            self._executor.shutdown(cancel_futures=True)

    @property
    def size(self) -> int:
        self._size = self._size or thread_count(self._n_jobs)
        return self._size

    def _start(self) -> ThreadPoolExecutor:
        self._executor = self._executor or ThreadPoolExecutor(self.size, "widemargin")
        return self._executor

    def checkpoint(self) -> None:
        """End a task whose result nobody awaits any more: after Ctrl-C, an error or the cutoff."""
        if time.perf_counter() > self.cutoff:
            raise OutOfTimeError
        if self._cancelled:
            raise CancelledError

    def map[T, R](self, task: Callable[[T], R], items: Sequence[T], at_once: int) -> list[R]:
        """`task` on every item, started in order, no more than `at_once` at a time.

        A task may call this too. It then works through its own items, and other threads join
        in when they have nothing left to do.
        """
        results: list[Any] = [None] * len(items)
        if min(len(items), at_once) <= 1 or self.size == 1:
            for index, item in enumerate(items):
                self.checkpoint()
                results[index] = task(item)
            return results
        waiting, nested = iter(range(len(items))), self._mapping

        def drain(joins: bool) -> None:
            with self._lock:
                self._busy += joins
            try:
                for index in waiting:
                    self.checkpoint()
                    results[index] = task(items[index])
            except CancelledError:
                pass
            except BaseException:
                self._cancelled = True
                raise
            finally:
                with self._lock:
                    self._busy -= joins or not nested

        count = min(len(items), at_once, self.size)
        if not nested:
            self._busy, self._mapping = count, True
        futures = [self._start().submit(drain, nested) for _ in range(count - nested)]
        if nested:
            drain(False)
        for future in futures:
            if not (nested and future.cancel()):
                wait_for(future)
        if nested:
            self.checkpoint()
        else:
            self._busy, self._mapping = 1, False
        return results

    def fan_out[T, R](self, task: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """`task` on every item, here and on any threads that are idle. For short tasks."""
        results: list[Any] = [None] * len(items)
        waiting = iter(range(len(items)))

        def work(_: np.ndarray) -> None:
            for index in waiting:
                results[index] = task(items[index])

        self.share(work, (len(items) + 0.5) * costs.THREAD_START)
        return results

    def share(self, work: Callable[[np.ndarray], None], seconds: float) -> None:
        """Run `work(tickets)` here and on idle threads; `seconds` is its rough time on one.

        Each call takes numbered pieces with `take_ticket` until none is left. A piece must
        come out the same whoever does it.
        """
        self.checkpoint()
        tickets = np.zeros(1, np.int64)
        wanted = int(seconds / costs.THREAD_START) - 1
        count = min(wanted, self.size - self._busy) if wanted > 0 else 0
        helpers = [self._start().submit(work, tickets) for _ in range(count)]
        work(tickets)
        for future in helpers:
            if not future.cancel():
                wait_for(future)
