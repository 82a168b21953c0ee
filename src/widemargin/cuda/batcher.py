"""Merging the requests of many threads into few launches.

Every problem in progress has a thread, which runs the one outer loop. While the GPU is busy,
the others' requests pile up. The next thread to find it idle launches them all together.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from widemargin.runtime.interrupts import POLL_SECONDS

Launch = Callable[..., Sequence[Any]]  # (*key, jobs) -> a result for each job


class Batcher:
    """Lets one thread launch at a time, for all that are waiting."""

    def __init__(self) -> None:
        self._changed, self._busy = threading.Condition(), False
        self._waiting: dict[tuple[Any, ...], list[tuple[Sequence[Any], Future[Any]]]] = {}

    def run(self, launch: Launch, key: tuple[Any, ...], jobs: Sequence[Any]) -> Sequence[Any]:
        """`launch(*key, jobs)`, with any other threads' jobs for the same launch and key."""
        future: Future[Any] = Future()
        with self._changed:
            self._waiting.setdefault((launch, *key), []).append((jobs, future))
            while self._busy and not future.done():
                self._changed.wait(POLL_SECONDS)
            if future.done():
                return future.result()
            self._busy, batches, self._waiting = True, self._waiting, {}
        try:
            for (each, *settings), requests in batches.items():
                results = iter(each(*settings, [job for some, _ in requests for job in some]))
                for some, awaited in requests:
                    awaited.set_result([next(results) for _ in some])
        except BaseException as error:
            for requests in batches.values():
                for _, awaited in requests:
                    if not awaited.done():
                        awaited.set_exception(error)
            raise
        finally:
            with self._changed:
                self._busy = False
                self._changed.notify_all()
        return future.result()
