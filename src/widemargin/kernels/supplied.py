"""Kernels whose values come from elsewhere: a stored matrix, or a function of two sets of rows."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.gram import Gram, Precision, tile_width
from widemargin.kernels.layout import frozen
from widemargin.runtime import costs
from widemargin.runtime.jit import compiled
from widemargin.runtime.scratch import Scratch
from widemargin.runtime.threads import ThreadPool, take_ticket

_SIDE = 1024  # of the pieces in which a function is asked for values
_VALUES_PER_CALL = 1 << 22  # in prediction
_SAMPLE = 32  # rows
_ROUNDING = 1e-5  # of the largest value; a function may work in float32
_MOST_NOISE = 0.7  # the spread of K - K' over that of K + K'; unrelated entries give 1
_LINES = 32  # of a copy, that one thread takes at a time
_PIECE = 1024  # rows of a product with a stored matrix that one thread takes at a time

PairFunction = Callable[[Any, Any], Any]


def take(X: Any, rows: np.ndarray | slice) -> Any:
    """Some rows of whatever a kernel function accepts: a matrix, a data frame or a sequence."""
    if hasattr(X, "iloc"):
        return X.iloc[rows]
    return X[rows] if hasattr(X, "shape") or isinstance(rows, slice) else [X[row] for row in rows]


def count_rows(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def call(function: PairFunction, A: Any, B: Any) -> np.ndarray:
    values = function(A, B)
    values = np.ascontiguousarray(values.toarray() if sp.issparse(values) else values, np.float64)
    shape = count_rows(A), count_rows(B)
    if values.shape != shape:
        raise ValueError(
            f"The kernel function returned shape {values.shape} for {shape[0]} and {shape[1]} "
            f"rows; it must return one value for each pair, shape {shape}."
        )
    if not np.isfinite(values).all():
        raise ValueError("The kernel function returned NaN or infinity.")
    return values


def _pieces(
    function: PairFunction, A: Any, B: Any, pool: ThreadPool
) -> Iterator[tuple[slice, slice, np.ndarray]]:
    """Rows of A, rows of B, and the values between them."""
    for j in range(0, count_rows(B), _SIDE):
        columns = take(B, slice(j, j + _SIDE))
        for i in range(0, count_rows(A), _SIDE):
            pool.checkpoint()
            values = call(function, take(A, slice(i, i + _SIDE)), columns)
            yield slice(i, i + len(values)), slice(j, j + values.shape[1]), values


def is_pairwise(function: PairFunction, X: Any) -> bool:
    """Whether, on a sample, each value depends on its two rows alone, in either order.

    One that is noisy, or that takes a scale from its arguments, cannot be computed in pieces.
    """
    some = np.arange(0, count_rows(X), count_rows(X) // _SAMPLE + 1)
    sample = take(X, some)
    alone, among_all = call(function, sample, sample), call(function, sample, X)[:, some]
    return bool(abs(alone.T - among_all).max() <= _ROUNDING * abs(alone).max())


def symmetrised(K: np.ndarray) -> np.ndarray:
    """K, or its mean with its transpose if a sample shows them to differ by noise."""
    step = len(K) // _SAMPLE + 1
    across, down = K[::step, : len(K)], K[:, : len(K) : step].T
    if abs(across - down).max() <= _ROUNDING * abs(across).max():
        return K
    if not (across - down).std() < _MOST_NOISE * (across + down).std():
        raise ValueError("The kernel matrix of the training rows must be symmetric.")
    mean = K[:, : len(K)] + K[:, : len(K)].T
    mean /= 2
    return mean


class FunctionGram(Gram):
    """See `Gram`. The function is called on bounded pieces."""

    row_group = _SIDE

    def __init__(
        self, function: PairFunction, X: Any, magnitudes: np.ndarray | None = None
    ) -> None:
        self._function, self._X = function, X
        self.start_precision, self.seconds_per_value = np.float32, costs.CALLABLE_VALUE
        if magnitudes is None:
            pieces = (take(X, slice(i, i + 128)) for i in range(0, count_rows(X), 128))
            magnitudes = np.concatenate([abs(call(function, A, A)).max(axis=1) for A in pieces])
        self.magnitudes = magnitudes

    def storing_pays(self, seconds: float) -> bool:
        return self.seconds_per_value > seconds

    def rectangle(
        self, rows: np.ndarray, columns: np.ndarray, out: np.ndarray, pool: ThreadPool
    ) -> None:
        A, B = take(self._X, columns), take(self._X, rows)
        for down, across, values in _pieces(self._function, A, B, pool):
            out[down, across] = values

    def tile(
        self, rows: np.ndarray, precision: Precision, pool: ThreadPool, corner: int = 0
    ) -> np.ndarray:
        out = np.zeros((len(rows), tile_width(len(rows), precision)), precision)
        self.rectangle(rows, rows, out, pool)
        return out

    def product(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        weights: np.ndarray,
        precision: Precision,
        pool: ThreadPool,
    ) -> np.ndarray:
        A, B, out = take(self._X, rows), take(self._X, columns), np.zeros(len(rows))
        for down, across, values in _pieces(self._function, A, B, pool):
            out[down] += np.einsum("ij,j", values, weights[across])
        return out


class FunctionExpansion:
    """See `Expansion`. The function's second argument is always the whole of `rows`.

    The weights are for its `support`.
    """

    def __init__(
        self, function: PairFunction, rows: Any, support: np.ndarray, weights: sp.csr_array
    ) -> None:
        self._function, self._rows = function, rows
        self._stored = StoredExpansion(support, weights)

    def __call__(self, X: Any, pool: ThreadPool) -> np.ndarray:
        n, step, sums = count_rows(X), _VALUES_PER_CALL // (count_rows(self._rows) + 1) + 1, []
        for first in range(0, n, step):
            pool.checkpoint()
            piece = X if n <= step else take(X, slice(first, first + step))
            sums.append(self._stored(call(self._function, piece, self._rows), pool))
        return np.concatenate(sums)


@compiled
def _gather(K: np.ndarray, rows: np.ndarray, out: np.ndarray, at: int, tickets: np.ndarray) -> None:
    while True:
        first = take_ticket(tickets) * _LINES
        if first >= len(rows):
            return
        for i in range(first, first + _LINES if first + _LINES < len(rows) else len(rows)):
            row, target = K[rows[i]], out[at + i, at:]
            for j in range(len(rows)):
                target[j] = row[np.uintp(rows[j])]


def gather(
    K: np.ndarray, places: np.ndarray, out: np.ndarray, pool: ThreadPool, at: int = 0
) -> None:
    """Copy K[places, places] to the diagonal of `out`, from its row and column `at`."""
    pool.share(partial(_gather, frozen(K), places, out, at), len(places) ** 2 * costs.STORED_VALUE)


@compiled
def _add_rows(
    K: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    first: int,
    out: np.ndarray,
    tickets: np.ndarray,
) -> None:
    """out += weights @ K[rows, first : first + len(out)], four rows at a time."""
    while True:
        start = take_ticket(tickets) * _PIECE
        if start >= len(out):
            return
        sums, at = out[start : start + _PIECE], first + start
        for j in range(0, len(rows), 4):  # four streams from memory, and a quarter of the stores
            r0, r1 = K[rows[j], at:], K[rows[j + 1], at:]
            r2, r3 = K[rows[j + 2], at:], K[rows[j + 3], at:]
            w0, w1, w2, w3 = weights[j], weights[j + 1], weights[j + 2], weights[j + 3]
            for i in range(len(sums)):
                sums[i] += (w0 * r0[i] + w1 * r1[i]) + (w2 * r2[i] + w3 * r3[i])


def stored_product(
    K: np.ndarray, rows: np.ndarray, columns: np.ndarray, weights: np.ndarray, pool: ThreadPool
) -> np.ndarray:
    """weights @ K[columns][:, rows]. Each four terms are summed in the arguments' precision.

    Memory is read in whole cache lines, so all the sums between the ends of `rows` cost no more.
    """
    if not len(rows):
        return np.zeros(0)
    first, padding = int(rows.min()), -len(columns) % 4
    columns = np.append(columns, columns[:1].repeat(padding))
    weights = np.append(weights, np.zeros(padding, weights.dtype))
    out = np.zeros(rows.max() + 1 - first)
    for j in range(0, len(columns), _SIDE):
        part = slice(j, j + _SIDE)
        work = partial(_add_rows, frozen(K), columns[part], weights[part], first, out)
        pool.share(work, len(out) * len(columns[part]) * costs.STORED_VALUE)
    return out.take(rows - first)


class StoredGram(Gram):
    """See `Gram`. The matrix is read where it lies; columns beyond its square are ignored."""

    def __init__(self, K: np.ndarray) -> None:
        self._K = frozen(K := symmetrised(K))
        self.seconds_per_value, self._scratch = costs.STORED_VALUE, Scratch()
        self.start_precision = np.float32
        self.magnitudes = np.maximum(abs(K.diagonal()), abs(K[0, : len(K)]), dtype=np.float64)

    def tile(
        self, rows: np.ndarray, precision: Precision, pool: ThreadPool, corner: int = 0
    ) -> np.ndarray:
        width = tile_width(len(rows), precision)
        out = self._scratch.get("tile", len(rows) * width, precision).reshape(-1, width)
        out[:, len(rows) :] = 0
        gather(self._K, rows, out, pool)
        return out

    def product(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        weights: np.ndarray,
        precision: Precision,
        pool: ThreadPool,
    ) -> np.ndarray:
        return stored_product(self._K, rows, columns, weights, pool)


class StoredExpansion:
    """See `Expansion`. X holds the kernel values against every training row."""

    def __init__(self, support: np.ndarray, weights: sp.csr_array) -> None:
        self._support = support
        self._weights = weights.toarray().ravel() if weights.shape[1] == 1 else weights

    def __call__(self, X: np.ndarray, pool: ThreadPool) -> np.ndarray:
        if self._weights.ndim == 1:  # reading whole rows is quicker than picking from them
            spread = np.bincount(self._support, self._weights, X.shape[1])
            return np.einsum("ij,j", X, spread)[:, None]
        step = _SIDE * _SIDE // (len(self._support) + 1) + 1
        pieces = (X[i : i + step].take(self._support, axis=1) for i in range(0, len(X), step))
        return np.concatenate([piece @ self._weights for piece in pieces])
