"""A copy of one object on every worker of a Dask cluster, for calls too short to be tasks.

The copies are Dask's actors. A call to one takes a quarter as long as a task, since nothing is
scheduled. But nothing is repeated either, so the call of a lost worker goes back to the caller.
"""

import threading
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from widemargin.runtime.cluster import Shared
from widemargin.runtime.interrupts import POLL_SECONDS
from widemargin.runtime.threads import ThreadPool

_CENSUS_SECONDS = 2.0  # between looks for workers that have joined, or been restarted


class _Host:
    """What lives on a worker."""

    def __init__(self, build: Shared[Any], data: Shared[Any], threads: int) -> None:
        self._copy, self._pool = build.value(data.value), ThreadPool(threads)

    def run[R](self, call: Callable[[Any, ThreadPool], R]) -> R:
        return call(self._copy, self._pool)


class Replica(NamedTuple):
    """One worker's copy. The `future` that made it stays finished while the worker lives."""

    worker: str
    threads: int
    future: Any
    actor: Any = None


def _dismiss(replica: Replica, error: Exception) -> None:
    replica.future.cancel()
    message = f"The fit goes on without the Dask worker {replica.worker}: {error!r}"
    warnings.warn(message, stacklevel=1)


class Replicas:
    """`build(data)` on each worker, until `release`. If `serial`, each uses a single thread."""

    def __init__(
        self, client: Any, build: Callable[[Any], Any], data: Shared[Any], serial: bool
    ) -> None:
        self._client, self._build, self._data, self._serial = client, Shared(build), data, serial
        self._building: dict[str, Replica] = {}
        self._ready: dict[str, Replica] = {}
        self._seen: set[str] = set()
        self._lock = threading.Lock()
        self._take_census()

    def _take_census(self) -> None:
        """Start a copy on each new worker, and stop waiting for any that has gone."""
        client, workers = self._client, self._client.nthreads()
        self._counted_at = time.monotonic()
        self._building = {w: each for w, each in self._building.items() if w in workers}
        for worker in workers.keys() - self._seen:
            threads = 1 if self._serial else workers[worker]
            sent = self._build.on(client), self._data.on(client), threads
            future = client.submit(_Host, *sent, workers=[worker], actor=True, pure=False)
            self._building[worker] = Replica(worker, threads, future)
        self._seen.update(workers)

    def _admit(self, replica: Replica) -> None:
        del self._building[replica.worker]
        try:
            with self._client.as_current():  # or the actor would take the default client
                self._ready[replica.worker] = replica._replace(actor=replica.future.result())
        except Exception as error:
            _dismiss(replica, error)

    def ready(self) -> list[Replica]:
        """The copies that can be called now, with the most threads first."""
        with self._lock:
            if time.monotonic() > self._counted_at + _CENSUS_SECONDS:
                self._take_census()
            for replica in [each for each in self._building.values() if each.future.done()]:
                self._admit(replica)
            return sorted(self._ready.values(), key=lambda each: -each.threads)

    def run[R](
        self,
        replicas: Sequence[Replica],
        calls: Sequence[Callable[[Any, ThreadPool], R]],
        pool: ThreadPool,
    ) -> list[R | None]:
        """Each `call(copy, its threads)` on its replica, all at once; None where one fails."""
        replies = [self._send(*each) for each in zip(replicas, calls, strict=True)]
        return [self._receive(*each, pool) for each in zip(replicas, replies, strict=True)]

    def _send(self, replica: Replica, call: Callable[[Any, ThreadPool], Any]) -> Any:
        with suppress(RuntimeError):  # it is lost, which `_receive` finds too
            return replica.actor.run(call)

    def _receive(self, replica: Replica, reply: Any, pool: ThreadPool) -> Any:
        while reply is not None and not reply.done() and replica.future.status == "finished":
            pool.checkpoint()
            with suppress(Exception):  # a timeout, or an error that is raised again below
                return reply.result(POLL_SECONDS)
        try:
            if reply is None or not reply.done():
                raise ConnectionError("it has stopped")
            return reply.result()
        except Exception as error:
            if self._ready.pop(replica.worker, None):
                _dismiss(replica, error)
            return None

    def release(self) -> None:
        replicas = *self._building.values(), *self._ready.values()
        self._client.cancel([each.future for each in replicas])
        self._build.release()
