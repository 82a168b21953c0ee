"""One problem's use of the Gram matrix, with a count of the work."""

import time
from typing import Any

import numpy as np

from widemargin.kernels.column_cache import ColumnCache
from widemargin.kernels.gram import Gram, Precision
from widemargin.runtime import costs
from widemargin.runtime.threads import ThreadPool
from widemargin.solvers.problem import TARGET, B, G, Limits


def _firsts(rows: np.ndarray) -> np.ndarray | None:
    """A mask of the first in each run of equal rows, or None if no row repeats."""
    differs = rows[1:] != rows[:-1]
    return None if differs.all() else np.concatenate(([True], differs))


class CountingGram:
    """Tiles and products among `rows`, in the working `precision` unless another is named.

    `seconds` is the cost model's estimate of all the work so far. `opened_at` is on the real clock.
    """

    def __init__(
        self, gram: Gram, rows: np.ndarray, precision: Precision, limits: Limits, pool: ThreadPool
    ) -> None:
        self.source, self.magnitudes, self.pool = gram, gram.magnitudes, pool
        self.precision, self._max_block = precision, limits.max_block
        self.kernel_values, self.seconds, self.opened_at = 0, 0.0, time.perf_counter()
        cached = len(rows) > limits.max_block and ColumnCache.pays(gram, len(rows), limits.memory)
        self.cache = ColumnCache(gram, rows, limits.memory, pool) if cached else None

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
        self.kernel_values += self.source.tile_values(rows)
        self.seconds += self.tile_seconds(rows)
        return self.source.tile(rows, precision or self.precision, self.pool)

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
        if self.cache is not None and precision is np.float32:
            before = self.cache.values_computed
            sums, left = self.cache.product(distinct, columns, weights)
            fresh = self.cache.values_computed - before
            self.kernel_values += fresh
            self.seconds += fresh * self.source.seconds_per_value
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
