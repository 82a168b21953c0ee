"""Handing work to the joblib backend that the user chose, such as a Dask cluster."""

import math
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from typing import Any, Self

import joblib

from widemargin.runtime.threads import OutOfTimeError

_TASKS_IN_HAND = 3  # for each thread of a cluster, so that none waits for its next


def dask_client() -> Any:
    """The client of that backend, if it is Dask. A task that runs on a worker has none."""
    client = getattr(joblib.parallel.get_active_backend()[0], "client", None)
    return client if client is not None and workers() else None


def _on_a_dask_worker() -> bool:
    from distributed import get_worker

    with suppress(ValueError):
        return bool(get_worker())
    return False


def workers() -> int:
    """How many tasks that backend runs at once; 0 if the work belongs on our own threads."""
    backend, n_jobs = joblib.parallel.get_active_backend(prefer="threads")
    if backend.nesting_level or getattr(backend, "uses_threads", False) or n_jobs == 1:
        return 0
    if hasattr(backend, "client") and _on_a_dask_worker():  # joblib does not count it as nested
        return 0
    return joblib.effective_n_jobs(n_jobs or -1)


@contextmanager
def sending_data() -> Iterator[None]:
    """Dask advises scattering large data, but cannot restore that once its workers have died."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


class Shared[T]:
    """A value that many tasks read. It goes to a Dask cluster once, and stays until `release`.

    There it is the result of a task, which the scheduler can repeat. Workers fetch it from each
    other.
    """

    def __init__(self, value: T) -> None:
        self.value = value
        self._future: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def on(self, client: Any) -> Any:
        """A future of this object."""
        if self._future is None:
            with sending_data():
                self._future = client.submit(partial(Shared, self.value), pure=False)
        return self._future

    def release(self) -> None:
        if self._future is not None:
            self._future.release()
            self._future = None


def _numbered[R](
    number: int, item: Any, task: Shared[Callable[..., R]], *shared: Shared[Any]
) -> tuple[int, R]:
    return number, task.value(*(each.value for each in shared), item)


def _on_dask[R](
    client: Any, calls: Iterator[Callable[..., R]], common: list[Any], cutoff: float
) -> Iterator[R]:
    """Through Dask's own interface, since joblib's cancels nothing, and can wait for ever."""
    from distributed import as_completed

    left = max(0.0, cutoff - time.perf_counter()) if cutoff < math.inf else None
    running, finished = set(), as_completed(loop=client.loop, timeout=left)

    def start(count: int) -> None:
        for call in islice(calls, count):
            with sending_data():
                future = client.submit(call, *common, pure=False)
            running.add(future)
            finished.add(future)

    try:
        start(_TASKS_IN_HAND * workers())
        for future in finished:
            start(1)
            yield future.result()
            running.remove(future)
    except TimeoutError:
        if left is None:  # it is a task's own
            raise
        raise OutOfTimeError from None
    finally:
        client.cancel(list(running))


def distribute[R](
    task: Callable[..., R], items: Iterable[Any], *shared: Shared[Any], cutoff: float = math.inf
) -> Iterator[tuple[int, R]]:
    """Each item's number, and the result of `task(*the shared values, item)`.

    They come as they are ready, or at the end if the backend cannot stream. The items are taken
    only as workers have room for them. On Dask the task, too, is sent once; and at the `cutoff`,
    as for a `ThreadPool`, the rest is abandoned however busy the workers are.
    """
    calls = (partial(_numbered, *each) for each in enumerate(items))
    with Shared(task) as sent:
        if client := dask_client():
            common = [each.on(client) for each in (sent, *shared)]
            yield from _on_dask(client, calls, common, cutoff)
            return
        streams = joblib.parallel.get_active_backend()[0].supports_return_generator
        yield from joblib.Parallel(
            workers(), batch_size=1, return_as="generator_unordered" if streams else "list"
        )(joblib.delayed(call)(sent, *shared) for call in calls)
