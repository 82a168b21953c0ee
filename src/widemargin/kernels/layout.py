"""How data is laid out for the panels: what is subtracted, and whether it is dense or sparse.

The layout follows the values, not the container, so an array and a CSR matrix with the same
contents give the same model.
"""

import math
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.gram import Matrix
from widemargin.kernels.panels import DenseRows, SparseRows
from widemargin.runtime import costs
from widemargin.runtime.jit import compiled, reduction

_SAMPLE_ROWS = 127
_FEW_ENTRIES = 1 << 15  # in so little data, a sparse copy takes longer to make than it saves
_ROW_ENTRIES = 2.5  # what a sparse row costs beyond its own
_CHUNK_ENTRIES = 1 << 16


def frozen(array: np.ndarray, dtype: type | None = None) -> np.ndarray:
    """A read-only view: Numba would compile again for each mix of writable and not."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def check_indices(X: Matrix) -> None:
    """Compiled code trusts a CSR matrix. SciPy skips its row starts if the last is not positive."""
    X.check_format(full_check=True)
    if (X.indptr[1:] < X.indptr[:-1]).any():
        raise ValueError("indptr must be a non-decreasing sequence")


def keep_columns(X: Matrix, columns: np.ndarray) -> sp.csr_array:
    """X[:, columns] for sorted columns of a CSR matrix, in time that ignores its width."""
    places = columns.searchsorted(X.indices)
    kept = np.append(columns, -1)[places] == X.indices
    starts = np.concatenate(([0], kept.cumsum()))[X.indptr]
    return sp.csr_array((X.data[kept], places[kept], starts), (X.shape[0], len(columns)))


def place_columns(X: sp.csr_array, columns: np.ndarray, width: int) -> sp.csr_array:
    """The reverse of `keep_columns`, with zeros in the other columns."""
    return sp.csr_array((X.data, columns[X.indices], X.indptr), (X.shape[0], width))


def with_width(X: sp.csr_array, width: int) -> sp.csr_array:
    """The same entries, in a matrix that has at least the columns that they need."""
    return sp.csr_array((X.data, X.indices, X.indptr), (X.shape[0], width))


def subtract_row(X: Matrix, columns: np.ndarray, values: np.ndarray) -> Matrix:
    """Take `values` from `columns` of every row of a CSR matrix."""
    if not len(columns):
        return X
    n = X.shape[0]
    starts = np.arange(n + 1) * len(columns)
    return X - sp.csr_array((np.tile(values, n), np.tile(columns, n), starts), X.shape)


def _find_medians(sample: Matrix, centre: bool) -> tuple[np.ndarray, np.ndarray, int]:
    """The columns to shift, their medians, and how many non-zeros the sample then has."""
    height, columns, elsewhere = sample.shape[0], None, 0
    if not centre or not height:
        stored = sample.data if sp.issparse(sample) else sample
        return np.zeros(0, np.intp), np.zeros(0), int(np.count_nonzero(stored))
    if sp.issparse(sample):  # only a column that is half full can have a median other than zero
        columns, counts = np.unique(sample.indices, return_counts=True)
        columns, elsewhere = columns[counts >= height // 2], int(np.count_nonzero(sample.data))
        sample = keep_columns(sample, columns).toarray()
        elsewhere -= int(np.count_nonzero(sample))
    medians = np.sort(sample, axis=0)[height // 2].astype(np.float64)
    moved, count = medians.nonzero()[0], int(np.count_nonzero(sample != medians) + elsewhere)
    return moved if columns is None else columns[moved], medians[moved], count


@compiled
def _count_entries(X: np.ndarray, shift: np.ndarray, starts: np.ndarray) -> None:
    for i in range(len(X)):
        count = 0
        for k in range(len(shift)):
            count += X[i, k] != shift[k]
        starts[i + 1] = starts[i] + count


@compiled
def _copy_entries(
    X: np.ndarray, shift: np.ndarray, values: np.ndarray, features: np.ndarray
) -> None:
    size = np.uintp(0)
    for i in range(len(X)):
        for k in range(len(shift)):
            # A zero is written and then overwritten, which is quicker than a branch.
            values[size] = X[i, k] - shift[k]
            features[size] = k
            size += np.uintp(X[i, k] != shift[k])


class Layout:
    """Chosen once from the training rows or the support vectors, then applied to any rows.

    With `centre`, each column's median is subtracted. That keeps distances accurate far from
    the origin, and turns columns that mostly hold one value, whichever it is, into sparse ones.
    A stored entry of a sparse row costs as much as `entry` dense ones.
    """

    def __init__(self, X: Matrix, centre: bool, entry: float = costs.SPARSE_ENTRY) -> None:
        n, d = X.shape
        sample = X[:: max(math.isqrt(n) // 3, n // _SAMPLE_ROWS + 1)] if n else X
        self._moved, self._offsets, entries = _find_medians(sample, centre)
        self._used: np.ndarray | None = None
        self.width: int = d
        self._features = d
        sparse_cost = entry * entries / max(1, sample.shape[0])
        self.sparse = max(n, 1) * d > _FEW_ENTRIES and sparse_cost + _ROW_ENTRIES * entry < d
        self.cost = sparse_cost if self.sparse else float(d)  # of a kernel value, in dense entries
        if self.sparse and sp.issparse(X) and d > max(X.nnz, _FEW_ENTRIES):
            self._used = np.unique(X.indices)
            self.width = len(self._used) + 1

    @cached_property
    def _shift(self) -> np.ndarray:
        shift = np.zeros(self.width)
        shift[self._moved] = self._offsets
        return frozen(shift)

    @cached_property
    def shift_length(self) -> float:
        return math.hypot(*self._offsets)

    def shift_times(self, X: Matrix) -> np.ndarray:
        """(X - shift) @ shift"""
        return np.einsum("ij,j", self._moved_columns(X) - self._offsets, self._offsets)

    def shift_dots(self, coef: Matrix) -> np.ndarray:
        """coef @ shift"""
        return np.einsum("ij,j", self._moved_columns(coef), self._offsets)

    def _moved_columns(self, X: Matrix) -> np.ndarray:
        return keep_columns(X, self._moved).toarray() if sp.issparse(X) else X[:, self._moved]

    def sparse_row(self, w: np.ndarray) -> sp.csr_array:
        """Weights by arranged feature, as a row of weights by original feature."""
        features = w.nonzero()[0]
        columns = features if self._used is None else self._used[features]
        return sp.csr_array((w[features], columns, [0, len(features)]), (1, self._features))

    def expand(self, weights: np.ndarray, width: int) -> np.ndarray:
        """Rows of weights by arranged feature, as weights by original feature."""
        if self._used is None:
            return weights
        full = np.zeros((len(weights), width))
        full[:, self._used] = weights[:, :-1]
        return full

    def shifted(self, X: Matrix) -> Matrix:
        """A copy of X less the shift, if there is one."""
        if sp.issparse(X):
            return subtract_row(X, self._moved, self._offsets)
        if not len(self._moved):
            return X.astype(np.float64, copy=False)
        shift = np.zeros(X.shape[1])
        shift[self._moved] = self._offsets
        return X - shift

    def _renumbered(self, features: np.ndarray) -> np.ndarray:
        """Close the gaps in a vast feature space. Unseen features share one last number."""
        assert self._used is not None
        numbers = np.searchsorted(self._used, features)
        numbers[np.append(self._used, -1)[numbers] != features] = len(self._used)
        return numbers

    def arrange(self, X: Matrix) -> DenseRows | SparseRows:
        """X as the panels read it. Dense rows that stay dense are not copied."""
        if not self.sparse:
            return DenseRows(frozen(X.toarray() if sp.issparse(X) else X), self._shift)
        if sp.issparse(X) or self._used is not None:
            X = self.shifted(X if sp.issparse(X) else sp.csr_array(X))
            if self._used is not None:
                parts = X.data, self._renumbered(X.indices), X.indptr
                X = sp.csr_array(parts, (X.shape[0], self.width))
            X = X if X.has_sorted_indices else X.sorted_indices()
            values, features, starts = X.data, X.indices, X.indptr
        else:
            X = frozen(X)
            starts = np.zeros(len(X) + 1, np.int64)
            _count_entries(X, self._shift, starts)
            values, features = np.empty(starts[-1] + 1), np.empty(starts[-1] + 1, np.int32)
            _copy_entries(X, self._shift, values, features)
        return SparseRows(
            frozen(values[: starts[-1]], np.float64),
            frozen(features[: starts[-1]], np.int32).view(np.uint32),
            frozen(starts, np.int64),
        )


@compiled
def _sparse_norms(source: SparseRows, out: np.ndarray) -> None:
    for i in range(len(out)):
        norm = 0.0
        for value in source.values[source.starts[i] : source.starts[i + 1]]:
            norm += value * value
        out[i] = norm


@reduction
def _dense_norms(source: DenseRows, out: np.ndarray) -> None:
    for i in range(len(out)):
        norm = 0.0
        for k in range(len(source.shift)):
            norm += (source.values[i, k] - source.shift[k]) ** 2
        out[i] = norm


def squared_norms(source: DenseRows | SparseRows) -> np.ndarray:
    """|x - shift|^2 for each row."""
    if isinstance(source, SparseRows):
        norms = np.empty(len(source.starts) - 1)
        _sparse_norms(source, norms)
        return norms
    norms = np.empty(len(source.values))
    _dense_norms(source, norms)
    return norms


def l1_norms(source: DenseRows | SparseRows) -> np.ndarray:
    """The sum of |x - shift| for each row."""
    if isinstance(source, SparseRows):
        count = len(source.starts) - 1
        rows = np.arange(count).repeat(np.diff(source.starts))
        return np.bincount(rows, abs(source.values[source.starts[0] :]), count)
    pieces = np.array_split(source.values, source.values.size // _CHUNK_ENTRIES + 1)
    return np.concatenate([abs(piece - source.shift).sum(axis=1) for piece in pieces])
