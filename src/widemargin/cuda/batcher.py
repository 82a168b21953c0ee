"""Merging the requests of a fit's threads into few batches.

Each value of C in a search, and each cell of a local model, has a thread. While the GPU works on
one batch, the others' requests pile up, and the next thread to find it done runs them together.
"""

import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from typing import Any

from widemargin.runtime.interrupts import POLL_SECONDS


class Batcher:
    """Runs one batch at a time for each key. Requests with different keys never meet."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._busy: set[Hashable] = set()
        self._waiting: dict[Hashable, list[tuple[Any, Future[Any]]]] = {}

    def run[T, R](self, serve: Callable[[list[T]], Sequence[R]], key: Hashable, request: T) -> R:
        """The result for this request, from `serve` on it and any others that have the key."""
        future: Future[R] = Future()
        with self._changed:
            self._waiting.setdefault(key, []).append((request, future))
            while key in self._busy and not future.done():
                self._changed.wait(POLL_SECONDS)
            if future.done():
                return future.result()
            self._busy.add(key)
            requests, futures = zip(*self._waiting.pop(key), strict=True)
        try:
            for awaited, result in zip(futures, serve(list(requests)), strict=True):
                awaited.set_result(result)
        except BaseException as error:
            for awaited in futures:
                if not awaited.done():
                    awaited.set_exception(error)
            raise
        finally:
            with self._changed:
                self._busy.remove(key)
                self._changed.notify_all()
        return future.result()
