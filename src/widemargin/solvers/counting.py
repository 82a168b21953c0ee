"""One problem's use of the Gram matrix, with a count of the work."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from widemargin.kernels.column_cache import ColumnCache, capacity
from widemargin.kernels.gram import Gram, Precision
from widemargin.runtime import costs
from widemargin.runtime.threads import ThreadPool
from widemargin.solvers.problem import TARGET, B, G, Limits

_LEAST_SHARE = 0.2  # of the columns, or a block of them; a smaller cache fills before any is reread
_CHEAP_COLUMNS = 600  # values a row, which small tiles and their products come to anyway
_NO_STORE = np.zeros(0, np.float32)


def is_cheap(gram: Gram, rows: np.ndarray) -> bool:
    """Whether the whole tile of these rows has hardly more values than descent would compute."""
    return gram.tile_values(rows) <= _CHEAP_COLUMNS * len(rows)


def _firsts(rows: np.ndarray) -> np.ndarray | None:
    """A mask of the first in each run of equal rows, or None if no row repeats."""
    differs = rows[1:] != rows[:-1]
    return None if differs.all() else np.concatenate(([True], differs))


class CountingGram:
    """Tiles and products among `rows`, in the working `precision` unless another is named.

    `seconds` is the cost model's estimate of all the work so far. `opened_at` is on the real clock.
    If values are costly, there is a `store` for a cache, whose `capacity` is in columns over all
    the rows; `one_each` then says that no two variables share a row.
    """

    def __init__(
        self,
        gram: Gram,
        rows: np.ndarray,
        precision: Precision,
        limits: Limits,
        pool: ThreadPool,
        store: np.ndarray = _NO_STORE,
    ) -> None:
        self.source, self.magnitudes, self.pool = gram, gram.magnitudes, pool
        self.precision, self._max_block, self.store = precision, limits.max_block, store
        self.kernel_values, self.seconds, self.opened_at = 0, 0.0, time.perf_counter()
        self.cache: ColumnCache | None = None
        count = len(np.unique(rows)) if len(store) else 0
        self.one_each, self.capacity = count == len(rows), capacity(len(store), count)
        one_tile = len(rows) <= self._max_block and is_cheap(gram, rows)
        if count and self.capacity >= min(_LEAST_SHARE * count, limits.block) and not one_tile:
            self.cache_for(rows)

    def cache_for(self, rows: np.ndarray) -> ColumnCache:
        """Keep columns over these rows from now on, in place of any others."""
        self.cache = ColumnCache(self.source, rows, self.store, self.pool)
        return self.cache

    @contextmanager
    def reading(self, cache: ColumnCache, values: int = 0) -> Iterator[None]:
        """Count what the cache computes meanwhile, and so many `values` read from it."""
        before = cache.computed
        yield
        computed = cache.computed - before
        self.kernel_values += computed
        self.seconds += computed * self.source.seconds_per_value + values * costs.TILE_ENTRY

    def _cache_of(self, precision: Precision, *sides: np.ndarray) -> ColumnCache | None:
        cache = self.cache if precision is np.float32 else None
        return cache if cache is not None and all(map(cache.covers, sides)) else None

    def product_seconds(
        self, rows: int, columns: int | np.integer, precision: Precision | None = None
    ) -> float:
        return self.source.product_seconds(rows, int(columns), precision or self.precision)

    def dropped(self, b: np.ndarray, precision: Precision) -> float:
        """The most that the values taken as zero could add to an entry of Kb."""
        largest = self.source.negligible(precision)
        return largest and largest * float(abs(b).sum())

    def tile_seconds(self, rows: np.ndarray) -> float:
        computed = self.source.tile_values(rows) * self.source.seconds_per_value
        return computed + len(rows) ** 2 * costs.TILE_ENTRY

    def tile(self, rows: np.ndarray, precision: Precision | None = None) -> np.ndarray:
        precision = precision or self.precision
        if cache := self._cache_of(precision, rows):
            with self.reading(cache, len(rows) ** 2):
                tile = cache.tile(rows)
            if tile is not None:
                return tile
        self.kernel_values += self.source.tile_values(rows)
        self.seconds += self.tile_seconds(rows)
        return self.source.tile(rows, precision, self.pool)

    def _count(self, rows: int, columns: float, precision: Precision) -> None:
        self.kernel_values += int(rows * columns)
        self.seconds += self.product_seconds(rows, int(columns), precision)

    def product(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        weights: np.ndarray,
        precision: Precision | None = None,
    ) -> np.ndarray:
        """K[rows, columns] @ weights. Neighbours that share a row share its kernel values."""
        new_row, new_column = _firsts(rows), _firsts(columns)
        if new_column is not None:
            weights = np.add.reduceat(weights, np.flatnonzero(new_column))
            columns, weights = columns[new_column][weights != 0], weights[weights != 0]
        distinct = rows if new_row is None else rows[new_row]
        precision = precision or self.precision
        sums: Any = 0.0
        if cache := self._cache_of(precision, distinct, columns):
            with self.reading(cache, len(distinct) * len(columns)):
                sums, left = cache.product(distinct, columns, weights)
            columns, weights = columns[left], weights[left]
        self._count(len(distinct), len(columns), precision)
        skipped = self.source.values_skipped()
        sums = sums + self.source.product(distinct, columns, weights, precision, self.pool)
        self.kernel_values -= self.source.values_skipped() - skipped
        return sums if new_row is None else sums[np.cumsum(new_row) - 1]

    def _square_product(
        self, rows: np.ndarray, b: np.ndarray, precision: Precision
    ) -> np.ndarray | None:
        """K[rows, rows] @ b, if its symmetry saves more than skipping the zeros of b would."""
        gram, n = self.source, len(rows)
        plain = self.product_seconds(n, np.count_nonzero(b), np.float32)
        if n <= self._max_block and plain > self.tile_seconds(rows):
            return np.einsum("ij,j", self.tile(rows, precision)[:n, :n], b)
        if self._cache_of(precision, rows):
            return None
        columns = gram.symmetric_columns(n)
        if plain > n * columns * (gram.seconds_per_value + 2 * costs.TILE_ENTRY):
            self._count(n, columns, precision)
            return gram.symmetric_product(rows, b, precision, self.pool)
        return None

    def recompute(
        self,
        rows: np.ndarray,
        state: np.ndarray,
        which: np.ndarray | None = None,
        precision: Precision | None = None,
    ) -> None:
        """Compute g afresh from b, for some variables or all."""
        which = np.arange(len(rows)) if which is None else which
        b, g, elsewhere = state[B], state[TARGET][which], state[B] != 0
        among = self._square_product(rows[which], b[which], precision or self.precision)
        if among is not None:
            g -= among
            elsewhere[which] = False
        if elsewhere.any():
            g -= self.product(rows[which], rows[elsewhere], b[elsewhere], precision)
        state[G, which] = g
