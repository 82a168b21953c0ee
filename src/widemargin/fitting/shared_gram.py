"""A Gram matrix whose large products are shared among the workers of a Dask cluster.

Every worker holds the same Gram. A product is cut by rows, and a row's sum does not depend on the
other rows, so the result is the one that a single machine gets, whichever workers take part.
"""

import math
import threading
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, pairwise, starmap
from typing import Any

import numpy as np

from widemargin.kernels import symmetric
from widemargin.kernels.gram import Gram, Precision, tile_width
from widemargin.runtime import costs
from widemargin.runtime.cluster import Shared
from widemargin.runtime.replicas import Replica, Replicas
from widemargin.runtime.scratch import Scratch
from widemargin.runtime.threads import ThreadPool

_LEAST_ROWS = 64  # in a worker's share: a few panels
_LONGEST_SHARE = 2.0  # seconds; a worker goes on with its share after Ctrl-C, or loses it by dying
_LONGEST_ALONE = 0.2  # seconds of work here, between looks for workers that have become ready


def _build(make: Callable[[Any], Gram], X: Any) -> Gram:
    """On a worker, with the compiled code loaded, so that no product has to wait for that."""
    gram, one = make(X), np.zeros(1, np.intp)
    for precision in (np.float32, np.float64):
        gram.product(one, one, np.ones(1), precision, ThreadPool())
    return gram


def _product(
    rows: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    precision: Precision,
    gram: Gram,
    pool: ThreadPool,
) -> tuple[np.ndarray, int]:
    """The sums, and how many values were skipped."""
    before = gram.values_skipped()
    return gram.product(rows, columns, weights, precision, pool), gram.values_skipped() - before


def _strips(
    rows: np.ndarray,
    weights: np.ndarray,
    firsts: range,
    precision: Precision,
    gram: Gram,
    pool: ThreadPool,
) -> list[np.ndarray]:
    scratch = Scratch()

    def room(side: int) -> np.ndarray:
        width = tile_width(side, precision)
        return scratch.get("piece", width * width, precision).reshape(width, width)

    return [symmetric.strip(gram, room, rows, weights, first, pool) for first in firsts]


def _next_round(seconds: np.ndarray, threads: list[int], longest: float) -> list[slice]:
    """For workers with these `threads`, a run each from the front of items that take `seconds`."""
    totals = seconds.cumsum()
    rounds = max(1, math.ceil(totals[-1] / sum(threads) / longest))
    ends = np.cumsum(threads) / sum(threads) * totals[-1] / rounds
    cuts = (totals - seconds / 2).searchsorted(ends, "right").clip(min=1)
    return list(starmap(slice, pairwise([0, *cuts.tolist()])))


def _quickest(seconds: float, rows: int, columns: int, threads: list[int]) -> tuple[int, float]:
    """How many of these workers should share a product, and how long it then takes."""
    counts = np.arange(1, len(threads) + 1)
    each = costs.REMOTE_CALL + columns * costs.REMOTE_ROW
    times = seconds / np.cumsum(threads) + counts * each
    return int(times.argmin()) + 1, times.min() + costs.ROUND_TRIP + rows * costs.REMOTE_ROW


class SharedGram:
    """`gram`, which is `make(X)`. If `serial`, a worker must call it from one thread."""

    def __init__(
        self, gram: Gram, make: Callable[[Any], Gram], X: Shared[Any], client: Any, serial: bool
    ) -> None:
        self._gram, self._replicas = gram, Replicas(client, partial(_build, make), X, serial)
        self._unit, self._tally = max(_LEAST_ROWS, gram.row_group), threading.local()

    @staticmethod
    def pays(gram: Gram, rows: int, here: int, there: int) -> bool:
        """For a problem of so many rows, with so many threads on this machine and the cluster."""
        saved = gram.product_seconds(rows, rows) * (1 / here - 1 / there)
        return gram.storing_pays(0.0) and not gram.accelerator and saved > costs.WORTH_SENDING

    def __getattr__(self, name: str) -> Any:
        return getattr(self._gram, name)

    def _team(self, seconds: float, rows: int, columns: int, pool: ThreadPool) -> list[Replica]:
        """The workers that should compute a product; none if it is done sooner here."""
        if seconds <= costs.ROUND_TRIP * pool.size:
            return []
        if not (ready := self._replicas.ready()[: -(-rows // self._unit)]):
            return []
        count, there = _quickest(seconds, rows, columns, [each.threads for each in ready])
        return ready[:count] if there < seconds / pool.size else []

    def _share[R](
        self,
        call_for: Callable[[range], Callable[[Gram, ThreadPool], R]],
        items: range,
        seconds: np.ndarray,
        columns: int,
        pool: ThreadPool,
    ) -> Iterator[R]:
        """The results for runs of the items, in order. An item is `items.step` rows.

        Workers join as they become ready, and the run of one that is lost is shared again.
        """
        while items:
            team = self._team(seconds.sum(), len(items) * items.step, columns, pool)
            if team:
                runs = _next_round(seconds, [each.threads for each in team], _LONGEST_SHARE)
                results = self._replicas.run(team, [call_for(items[run]) for run in runs], pool)
            else:
                runs = _next_round(seconds, [pool.size], _LONGEST_ALONE)
                results = [call_for(items[runs[0]])(self._gram, pool)]
            for run, result in zip(runs, results, strict=True):
                if result is None:
                    yield from self._share(call_for, items[run], seconds[run], columns, pool)
                else:
                    yield result
            items, seconds = items[runs[-1].stop :], seconds[runs[-1].stop :]

    def product(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        weights: np.ndarray,
        precision: Precision,
        pool: ThreadPool,
    ) -> np.ndarray:
        def call_for(run: range) -> Callable[[Gram, ThreadPool], tuple[np.ndarray, int]]:
            return partial(_product, rows[run.start : run.stop], columns, weights, precision)

        items, parts = range(0, len(rows), self._unit), [np.zeros(0)]
        whole = self._gram.product_seconds(len(rows), len(columns), precision)
        seconds = np.full(len(items), whole / max(1, len(items)))
        for sums, skipped in self._share(call_for, items, seconds, len(columns), pool):
            parts.append(sums)
            self._tally.skipped = self.values_skipped() + skipped
        return np.concatenate(parts)

    def values_skipped(self) -> int:
        return getattr(self._tally, "skipped", 0)

    def symmetric_product(
        self, rows: np.ndarray, weights: np.ndarray, precision: Precision, pool: ThreadPool
    ) -> np.ndarray:
        n, columns = len(rows), self._gram.symmetric_columns(len(rows))
        if n <= symmetric.SIDE:
            return self._gram.symmetric_product(rows, weights, precision, pool)
        if columns == n:  # it makes no use of the symmetry
            return self.product(rows, rows, weights, precision, pool)
        items = range(0, n, symmetric.SIDE)
        pieces = np.arange(1, len(items) + 1)  # by strip
        seconds = pieces / pieces.sum() * self._gram.product_seconds(n, int(columns), precision)
        runs = self._share(
            lambda run: partial(_strips, rows, weights, run, precision), items, seconds, n, pool
        )
        return symmetric.add_strips(chain.from_iterable(runs), n)

    def release(self) -> None:
        """Free the workers' copies."""
        self._replicas.release()
