"""Keeping columns of K, when a kernel value costs far more to compute than to read.

The cache orders the rows so that those whose columns it keeps come first. K is symmetric, so a new
column's first entries are copied from the old ones, and no value is computed twice. The top left
of the store is always the tile of the kept rows.
"""

import math
from functools import partial

import numpy as np

from widemargin.kernels.gram import LONGEST_PANEL, Gram, tile_width
from widemargin.kernels.supplied import gather, stored_product
from widemargin.runtime import costs
from widemargin.runtime.jit import compiled
from widemargin.runtime.scratch import Scratch
from widemargin.runtime.simd import SQUARE_BYTES, transpose
from widemargin.runtime.threads import ThreadPool, take_ticket

_LEAST_NEW = 32  # columns; fewer do not repay a pass over all the rows
_AT_ONCE = 512  # columns, which are read once a panel, and so should stay in the cache
_LINES = 32  # that a thread takes at a time


@compiled
def _swap(lines: np.ndarray, left: np.ndarray, right: np.ndarray, tickets: np.ndarray) -> None:
    """Exchange lines[:, left] and lines[:, right]."""
    while True:
        first = take_ticket(tickets) * _LINES
        if first >= len(lines):
            return
        for line in lines[first : first + _LINES]:
            for k in range(len(left)):
                a, b = np.uintp(left[k]), np.uintp(right[k])
                line[a], line[b] = line[b], line[a]


@compiled
def _mirror(values: np.ndarray, first: int, last: int, tickets: np.ndarray) -> None:
    """values[first:last, :first] = values[:first, first:last].T, in whole squares."""
    stride, side = values.shape[1], SQUARE_BYTES // values.itemsize
    while True:
        start = take_ticket(tickets) * LONGEST_PANEL
        if start >= first:
            return
        for i in range(first, last, side):
            for j in range(start, start + LONGEST_PANEL, side):
                transpose(values, j * stride + i, stride, i * stride + j, stride)


def _whole(count: int) -> int:
    return -(-count // LONGEST_PANEL) * LONGEST_PANEL


def _width(rows: int) -> int:
    return tile_width(_whole(rows), np.float32)


def store_size(gram: Gram, rows: int, memory: int) -> int:
    """The float32 values to set aside for a problem of so many rows."""
    pays = gram.storing_pays(costs.WORTH_CACHING)
    return min(memory // 4, (_whole(rows) + 1) * _width(rows)) if pays and memory > 0 else 0


def capacity(size: int, rows: int) -> int:
    """How many columns over so many rows a store of this size holds. One line is spare."""
    return min(rows, max(0, size // _width(rows) - 1) // LONGEST_PANEL * LONGEST_PANEL)


def largest_square(size: int) -> int:
    """The most rows for which it holds every column."""
    return max(0, math.isqrt(size) // LONGEST_PANEL - 1) * LONGEST_PANEL


def _fill_lines(
    gram: Gram, rows: np.ndarray, store: np.ndarray, first: int, last: int, pool: ThreadPool
) -> int:
    """Set store[first:last] to K[rows[first:last], rows], given the lines before them.

    `first` is a multiple of LONGEST_PANEL. Returns the number of values computed.
    """
    width, computed = store.shape[1], 0
    brief = costs.LONGEST_CALL / gram.product_seconds(len(rows), 1)
    step = _whole(int(min(brief, _AT_ONCE)) or 1)
    for start in range(first, last, step):
        stop = min(start + step, last)
        # Each line of this view begins at the store's column `start`.
        corner = store.reshape(-1)[start * (width + 1) :][: (_whole(stop) - start) * width]
        gram.rectangle(rows[start:], rows[start:stop], corner.reshape(-1, width), pool)
        store[start:stop, len(rows) :] = 0
        pool.share(partial(_mirror, store, start, stop), start * step * costs.STORED_VALUE)
        computed += (stop - start) * (len(rows) - stop) + gram.tile_values(rows[start:stop])
    return computed


class ColumnCache:
    """Float32 columns over all of `rows`, of which the first `kept` have theirs.

    `computed` counts the values.
    """

    def __init__(self, gram: Gram, rows: np.ndarray, store: np.ndarray, pool: ThreadPool) -> None:
        self._gram, self._pool, self.rows = gram, pool, np.unique(rows)
        n, self.kept, self.computed = len(self.rows), 0, 0
        self._places = np.full(len(gram.magnitudes), -1)
        self._places[self.rows] = np.arange(n)
        self._capacity = capacity(len(store), n)
        self.values = store[: (_whole(self._capacity) + 1) * _width(n)].reshape(-1, _width(n))
        self._scratch = Scratch()

    @property
    def room(self) -> int:
        return self._capacity - self.kept

    def covers(self, rows: np.ndarray) -> bool:
        return bool(self._places.take(rows).min(initial=0) >= 0)

    def lacks(self, rows: np.ndarray) -> np.ndarray:
        """A mask of the rows whose columns are not kept."""
        return self._places.take(rows) >= self.kept

    def keep(self, rows: np.ndarray) -> None:
        """Add as many of these rows' columns as there is room for, and fill up the last panel."""
        places, first = np.unique(self._places[rows[self.lacks(rows)]])[: self.room], self.kept
        last = min(first + _whole(len(places)), self._capacity)
        far, unwanted = places[places >= last], np.ones(last - first, bool)
        unwanted[places[places < last] - first] = False
        near = first + np.flatnonzero(unwanted)[: len(far)]
        self.rows[near], self.rows[far] = self.rows[far], self.rows[near]
        self._places[self.rows[near]], self._places[self.rows[far]] = near, far
        work = partial(_swap, self.values[:first], near, far)
        self._pool.share(work, 2 * first * len(far) * costs.STORED_VALUE)
        self.computed += _fill_lines(self._gram, self.rows, self.values, first, last, self._pool)
        self.kept = last

    def tile(self, rows: np.ndarray) -> np.ndarray | None:
        """As `Gram.tile`, if there is room for the rows' columns."""
        if np.count_nonzero(self.lacks(rows)) > self.room:
            return None
        self.keep(rows)
        n, width, places = len(rows), tile_width(len(rows), np.float32), self._places[rows]
        out = self._scratch.get("tile", n * width, np.float32).reshape(n, width)
        out[:, n:] = 0
        gather(self.values, places, out, self._pool)
        return out

    def product(
        self, rows: np.ndarray, columns: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """K[rows, columns] @ weights over the columns that are kept, and a mask of the others."""
        if self.room and np.count_nonzero(self.lacks(columns)) >= _LEAST_NEW:
            self.keep(columns)
        left = self.lacks(columns)
        terms = self._places[columns[~left]], weights[~left].astype(np.float32)
        return stored_product(self.values, self._places[rows], *terms, self._pool), left
