"""Handing work to the joblib backend that the user chose, such as a Dask cluster."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import joblib

T = TypeVar("T")
R = TypeVar("R")


def workers() -> int:
    """How many tasks that backend runs at once; 0 if the work belongs on our own threads."""
    backend, n_jobs = joblib.parallel.get_active_backend(prefer="threads")
    if backend.nesting_level or getattr(backend, "uses_threads", False):
        return 0
    return 0 if n_jobs == 1 else joblib.effective_n_jobs(n_jobs or -1)


def _numbered(task: Callable[[T], R], number: int, item: T) -> tuple[int, R]:
    return number, task(item)


def distribute(task: Callable[[T], R], items: Sequence[T]) -> Iterator[tuple[int, R]]:
    """Each item's number and result, as they come, or at the end if the backend cannot stream."""
    # The data travels inside each task. Dask would scatter an argument to one worker instead,
    # and could not then repeat the task if that worker died.
    calls = (joblib.delayed(partial(_numbered, task, *each))() for each in enumerate(items))
    streams = joblib.parallel.get_active_backend()[0].supports_return_generator
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield from joblib.Parallel(
            workers(), batch_size=1, return_as="generator_unordered" if streams else "list"
        )(calls)
