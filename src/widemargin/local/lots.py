"""Spreading the cells of data that is in memory over the workers of a joblib backend.

Neighbouring cells share rows, so they travel together, in *lots* that hold each row once.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from widemargin.fitting.data import TrainingSet
from widemargin.fitting.model import Model
from widemargin.fitting.time_limit import TimeLimit
from widemargin.local.cells import CellFit, fit_cell
from widemargin.runtime import cluster
from widemargin.runtime.threads import OutOfTimeError, ThreadPool

_LOTS_PER_WORKER = 12  # so that the last one keeps the others waiting little
_LOT_ENTRIES = 2**21  # of X: 16 MB


class CellTask(NamedTuple):
    """What one cell's fit needs, beyond the data."""

    rows: np.ndarray
    seed: int
    start: Model | None


class _Lot(NamedTuple):
    rows: np.ndarray  # sorted
    data: TrainingSet
    tasks: list[CellTask]


def _fit_lot(estimator: Any, limit: TimeLimit, lot: _Lot) -> list[CellFit] | None:
    """None if time runs out. The `limit` is in times of day."""
    limit = limit.shifted(time.perf_counter() - time.time())

    def fit(task: CellTask) -> CellFit:
        own = lot.data.sample(lot.rows.searchsorted(task.rows), False)
        return fit_cell(estimator, own, task.rows, task.seed, limit, pool, task.start)

    with suppress(OutOfTimeError), ThreadPool(1, limit.cutoff) as pool:
        return pool.map(fit, lot.tasks, 1)
    return None


def fit_in_lots(
    estimator: Any,
    data: TrainingSet,
    task_for: Callable[[int], CellTask],
    cells: int,
    limit: TimeLimit,
    advance: Callable[[float], None],
) -> list[CellFit]:
    """The same fits as on one machine. A lot is made only when a worker has room for it."""
    count = max(_LOTS_PER_WORKER * cluster.workers(), data.X.size // _LOT_ENTRIES)
    runs: Sequence[np.ndarray] = np.array_split(np.arange(cells), min(cells, count))

    def lots() -> Iterator[_Lot]:
        for run in runs:
            tasks = [task_for(number) for number in run]
            rows = np.unique(np.concatenate([task.rows for task in tasks]))
            yield _Lot(rows, data.sample(rows, False), tasks)

    remote = partial(_fit_lot, estimator, limit.shifted(time.time() - time.perf_counter()))
    results: dict[int, list[CellFit]] = {}
    for number, fits in cluster.distribute(remote, lots(), cutoff=limit.cutoff):
        if fits is None:
            raise OutOfTimeError
        results[number] = fits
        advance(len(fits) / cells)
    return [fit for number in range(len(runs)) for fit in results[number]]
