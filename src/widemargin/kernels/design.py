"""Multiplying by the rows themselves, dense or sparse: all that a linear model needs."""

from functools import partial

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.gram import Matrix
from widemargin.kernels.layout import Layout, squared_norms
from widemargin.kernels.panels import DenseRows, SparseRows
from widemargin.runtime import costs
from widemargin.runtime.jit import by_type, compiled, helper, reduction
from widemargin.runtime.threads import ThreadPool, take_ticket

_PIECE = 1024  # rows that a thread takes at a time
_PARTS = 4  # of a sum over rows; fixed, so that its rounding does not depend on the threads


@reduction
def _dense_dot(source: DenseRows, i: int, w: np.ndarray) -> float:
    total = 0.0
    for k in range(len(source.shift)):
        total += (source.values[i, k] - source.shift[k]) * w[k]
    return total


@helper
def _sparse_dot(source: SparseRows, i: int, w: np.ndarray) -> float:
    values, features, starts = source
    even = odd = 0.0
    entry, end = starts[i], starts[i + 1]
    while entry + 1 < end:
        even += values[np.uintp(entry)] * w[features[np.uintp(entry)]]
        odd += values[np.uintp(entry + 1)] * w[features[np.uintp(entry + 1)]]
        entry += 2
    return even + odd + (values[entry] * w[features[entry]] if entry < end else 0.0)


@helper
def _dense_add(source: DenseRows, i: int, factor: float, w: np.ndarray) -> None:
    for k in range(len(source.shift)):
        w[k] += factor * (source.values[i, k] - source.shift[k])


@helper
def _sparse_add(source: SparseRows, i: int, factor: float, w: np.ndarray) -> None:
    for entry in range(source.starts[i], source.starts[i + 1]):
        w[source.features[np.uintp(entry)]] += factor * source.values[np.uintp(entry)]


row_dot = by_type({DenseRows: _dense_dot, SparseRows: _sparse_dot})
row_add = by_type({DenseRows: _dense_add, SparseRows: _sparse_add})


@compiled
def _times(
    source: DenseRows | SparseRows,
    rows: np.ndarray,
    w: np.ndarray,
    out: np.ndarray,
    tickets: np.ndarray,
) -> None:
    while True:
        start = take_ticket(tickets) * _PIECE
        if start >= len(rows):
            return
        for k in range(start, start + _PIECE if start + _PIECE < len(rows) else len(rows)):
            out[k] = row_dot((source, np.uintp(rows[k]), w))


@compiled
def _combine(
    source: DenseRows | SparseRows,
    rows: np.ndarray,
    b: np.ndarray,
    out: np.ndarray,
    tickets: np.ndarray,
) -> None:
    while True:
        part = take_ticket(tickets)
        if part >= len(out):
            return
        total = out[part]
        for k in range(part * len(rows) // len(out), (part + 1) * len(rows) // len(out)):
            if b[k] != 0.0:
                row_add((source, np.uintp(rows[k]), b[k], total))


@compiled
def _densify(
    source: DenseRows | SparseRows, rows: np.ndarray, factors: np.ndarray, out: np.ndarray
) -> None:
    for k in range(len(rows)):
        row_add((source, np.uintp(rows[k]), factors[k], out[k]))


@compiled
def _sparse_moments(
    source: SparseRows, rows: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    values, features, starts = source
    for k in range(len(rows)):
        first = starts[rows[k]]
        for a in range(first, starts[rows[k] + 1]):
            line, factor = out[features[np.uintp(a)]], weights[k] * values[np.uintp(a)]
            for entry in range(first, a + 1):
                line[features[np.uintp(entry)]] += factor * values[np.uintp(entry)]


class Design:
    """The matrix X of a linear model: the data in its `layout`, less the layout's shift.

    `norms` are its rows' squared lengths, and `entries` is how many a row stores, on average.
    """

    def __init__(self, X: Matrix, centre: bool, entry: float = costs.SPARSE_ENTRY) -> None:
        self.layout = Layout(X, centre, entry)
        self.source = self.layout.arrange(X)
        self.width, self.centred = self.layout.width, centre
        with np.errstate(over="ignore"):
            self.norms = squared_norms(self.source)
        sparse = isinstance(self.source, SparseRows)
        self.entries = len(self.source.values) / max(1, X.shape[0]) if sparse else self.width
        self.seconds_per_row = costs.row_product(self.entries, sparse)
        self.seconds_per_moment = costs.row_moments(self.entries, sparse)

    def times(self, rows: np.ndarray, w: np.ndarray, pool: ThreadPool) -> np.ndarray:
        """X[rows] @ w"""
        out = np.empty(len(rows))
        pool.share(partial(_times, self.source, rows, w, out), len(rows) * self.seconds_per_row)
        return out

    def combine(self, rows: np.ndarray, b: np.ndarray, pool: ThreadPool) -> np.ndarray:
        """b @ X[rows]"""
        seconds = len(rows) * self.seconds_per_row
        splits = seconds > costs.threaded_sum(self.width, costs.VECTOR_ENTRY)
        out = np.zeros((_PARTS if splits else 1, self.width))
        pool.share(partial(_combine, self.source, rows, b, out), seconds if len(out) > 1 else 0)
        return out[0] if len(out) == 1 else out.sum(axis=0)

    def moments(self, rows: np.ndarray, weights: np.ndarray, pool: ThreadPool) -> np.ndarray:
        """X[rows]' diag(weights) X[rows], for weights that are not negative."""

        def part(piece: slice) -> np.ndarray:
            out, step = np.zeros((self.width, self.width)), max(256, 2**16 // self.width)
            some, factors = rows[piece], weights[piece]
            if isinstance(self.source, SparseRows):
                _sparse_moments(self.source, some, factors, out)
                return out + np.tril(out, -1).T
            for first in range(0, len(some), step):
                pool.checkpoint()
                block = np.zeros((len(some[first : first + step]), self.width))
                _densify(
                    self.source,
                    some[first : first + step],
                    np.sqrt(factors[first : first + step]),
                    block,
                )
                out += block.T @ block
            return out

        least = costs.threaded_sum(self.width**2, costs.MATRIX_ENTRY)
        parts = _PARTS if len(rows) * self.seconds_per_moment > least else 1
        size = -(-max(1, len(rows)) // parts)
        first, *others = pool.fan_out(part, [slice(k * size, (k + 1) * size) for k in range(parts)])
        return sum(others, first)

    def squares(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The diagonal of `moments`."""
        pieces = (slice(first, first + 4096) for first in range(0, len(rows), 4096))
        return sum((weights[p] @ self.matrix(rows[p]) ** 2 for p in pieces), np.zeros(self.width))

    def inner_products(self, rows: np.ndarray) -> np.ndarray:
        """X[rows] X[rows]'"""
        X = self.matrix(rows)
        return (X @ X.T).toarray() if sp.issparse(X) else X @ X.T

    def matrix(self, rows: np.ndarray) -> Matrix:
        """X[rows], as a new float64 array or CSR matrix."""
        if isinstance(self.source, DenseRows):
            return self.source.values[rows] - self.source.shift
        values, features, starts = self.source
        return sp.csr_array(
            (values, features.view(np.int32), starts), (len(starts) - 1, self.width)
        )[rows]
