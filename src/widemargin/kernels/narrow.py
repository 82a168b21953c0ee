"""Kernels so narrow that most of their values are negligible, and need not be computed.

Values under a cut, which depends on the precision, are taken as zero wherever they are met. So
skipping a block of them changes no sum, and in any product that is not small, a row's result
depends on that row and the columns alone. `Gram.negligible` tells the certificate how much may be
missing.
"""

import math
import threading
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.catalogue import CUT_EXP2, EXP2
from widemargin.kernels.function import KernelFunction
from widemargin.kernels.fused import FusedExpansion, FusedGram, panel_rows
from widemargin.kernels.gram import Gram, Matrix, Precision, SparseWeights, slowdown
from widemargin.kernels.neighbourhoods import CUTS, Neighbourhoods
from widemargin.kernels.partition import partition
from widemargin.kernels.sweeps import STRIP
from widemargin.runtime import costs
from widemargin.runtime.simd import LANES
from widemargin.runtime.threads import ThreadPool

_MOST_COLUMNS = 3072  # packed at a time, so that they stay in the cache
_MOST_FEATURES = 128  # boxes are dense, and in more dimensions they seldom lie apart
_FILL = 64  # columns that cost as much as loading a row into a panel
_PROBE_ROWS = 128
_FEW_NEAR = 0.25  # of the values; blocks hold about twice the share that single values do
_THINNING = 6  # rows for each active variable, or support vector, in the trial products
_FURTHER_SPREAD = 10  # times the vectors' magnitudes, to which new rows may raise the rounding


def _spread(count: int, among: int) -> np.ndarray:
    return np.arange(count) * among // count


def _is_narrow(function: KernelFunction, X: Matrix, precision: Precision) -> bool:
    """Whether boxes can bound the kernel, and most values among a few rows are under the cut."""
    bounded = function.record.of_distance and function.formula.function == EXP2
    if not bounded or X.shape[1] > _MOST_FEATURES:
        return False
    n = _PROBE_ROWS
    few = X[_spread(n, X.shape[0])]
    values = FusedGram(function, few).tile(np.arange(n), np.float64, ThreadPool())[:n, :n]
    return bool((values > 2 ** CUTS[precision]).mean() < _FEW_NEAR)


class _Tally(threading.local):
    skipped = 0


class NarrowGram(FusedGram):
    """See `Gram`. It holds the rows in the order of their leaves, so that panels fill quickly."""

    def __init__(self, function: KernelFunction, X: Matrix) -> None:
        self._neighbourhoods = Neighbourhoods(function, X)
        self._order = self._neighbourhoods.leaves.argsort(kind="stable")
        self._places = self._order.argsort()
        super().__init__(function, X[self._order])
        self._formula = self._formula._replace(function=CUT_EXP2)
        self.magnitudes, self._tally = self.magnitudes[self._places], _Tally()
        self.typical_value = self._densest_row()
        self._counts = STRIP * np.geomspace(1, 1 + X.shape[0] / _THINNING / STRIP, 4).astype(int)
        self._shares = {p: [self._share(count, p) for count in self._counts] for p in CUTS}

    @classmethod
    def if_it_pays(cls, function: KernelFunction, X: Matrix, plain: Gram) -> Gram:
        """The better of this and the `plain` Gram matrix of X."""
        n = len(plain.magnitudes)
        if plain.product_seconds(n, n) < costs.WORTH_SORTING * costs.sorting(*X.shape):
            return plain
        if not _is_narrow(function, X, np.float32):
            return plain
        narrow = cls(function, X)
        seconds = [gram.product_seconds(n, n // _THINNING) for gram in (narrow, plain)]
        return narrow if seconds[0] < costs.WORTH_SKIPPING * seconds[1] else plain

    def _densest_row(self) -> float:
        """Among a few rows, a bound on the root mean square of their values. None exceeds 1."""
        n = len(self._order)
        rows, columns = (self._order[_spread(k, n)] for k in (_PROBE_ROWS, _MOST_COLUMNS))
        sums = self.product(rows, columns, np.ones(len(columns)), np.float64, ThreadPool())
        return math.sqrt(sums.max() / len(columns))

    def _share(self, count: int, precision: Precision) -> float:
        """Of the values in a product with so many scattered columns, those that are computed."""
        strips = self._order[_spread(count, len(self._order))].reshape(-1, STRIP)
        columns = strips[:: count // _MOST_COLUMNS + 1].ravel()
        rows, panel = self._order[::_THINNING], panel_rows(self._source, precision)
        _, wanted = self._neighbourhoods.near(rows, columns, panel, precision)
        return float(wanted.sum() * panel / (wanted.shape[1] * len(rows)))

    def _is_small(self, rows: int, columns: int) -> bool:
        values = rows * (columns + _FILL)
        return not columns or values * self.seconds_per_value < costs.SMALL_PRODUCT

    def product_seconds(self, rows: int, columns: int, precision: Precision = np.float32) -> float:
        if self._is_small(rows, columns):
            return super().product_seconds(rows, columns, precision)
        share = float(np.interp(math.log(columns), np.log(self._counts), self._shares[precision]))
        values = rows * columns * share * self.seconds_per_value * slowdown(precision)
        return values + rows * costs.NEAR_ROW

    def symmetric_columns(self, count: int) -> float:
        return count

    symmetric_product = Gram.symmetric_product

    def negligible(self, precision: Precision) -> float:
        return 2 ** CUTS[precision]

    def values_skipped(self) -> int:
        return self._tally.skipped

    def cells(self, rows: np.ndarray, size: int, pool: ThreadPool) -> list[np.ndarray]:
        X = self._design.matrix(self._places[rows])
        return [cell.rows for cell in partition(X, np.arange(len(rows)), size, pool)[1]]

    def representatives(self) -> np.ndarray:
        return self._order[self._representatives[self._places]]

    def _sweep(
        self, rows: np.ndarray, columns: np.ndarray, out: np.ndarray, corner: int, pool: ThreadPool
    ) -> None:
        super()._sweep(self._places[rows], self._places[columns], out, corner, pool)

    def product(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        weights: np.ndarray,
        precision: Precision,
        pool: ThreadPool,
    ) -> np.ndarray:
        if self._is_small(len(rows), len(columns)):
            rows, columns = self._places[rows], self._places[columns]
            return super().product(rows, columns, weights, precision, pool)
        sums, panel = np.zeros(len(rows)), panel_rows(self._source, precision)
        order = self._neighbourhoods.leaves[columns].argsort(kind="stable")
        for first in range(0, len(columns), _MOST_COLUMNS):
            part = order[first : first + _MOST_COLUMNS]
            near, wanted = self._neighbourhoods.near(rows, columns[part], panel, precision)
            packed = self._pack(self._places[columns[part]], precision, self._scratch)
            out = np.zeros((-(-len(near) // LANES[precision]), 1, LANES[precision]))
            places = self._places.take(rows.take(near))
            self._accumulate(
                self._source, places, packed, len(part), weights[part], out, pool, wanted
            )
            np.add.at(sums, near, out.reshape(-1)[: len(near)])
            computed = len(near) * len(part) * np.count_nonzero(wanted) // max(1, wanted.size)
            self._tally.skipped += len(rows) * len(part) - int(computed)
        return sums


class NarrowExpansion(FusedExpansion):
    """See `Expansion`. A batch that is large enough is sorted into leaves with the vectors."""

    def __init__(self, function: KernelFunction, vectors: Matrix, weights: SparseWeights) -> None:
        super().__init__(function, vectors, weights)
        self._function, self._vectors, self._terms = function, vectors, weights

    @cached_property
    def _narrow(self) -> bool:
        return _is_narrow(self._function, self._vectors, np.float64)

    def _joint_gram(self, X: Matrix) -> Gram | None:
        """Of the vectors and then X, if it is the quicker way to the sums."""
        n, vectors = X.shape[0], self._vectors
        plain = n * self._count * self.seconds_per_value * slowdown(np.float64)
        sorting = costs.sorting(n + self._count, X.shape[1])
        if plain < costs.WORTH_SORTING * sorting or not self._narrow:
            return None
        sparse = sp.issparse(X) or sp.issparse(vectors)
        both = sp.vstack([*map(sp.csr_array, (vectors, X))]) if sparse else np.vstack([vectors, X])
        spread = FusedGram(self._function, both).magnitudes.max()
        if not spread <= _FURTHER_SPREAD * self.magnitudes.max():
            return None
        gram = NarrowGram(self._function, both)
        counts = np.bincount(self._terms.outputs).tolist()
        seconds = sum(gram.product_seconds(n, count, np.float64) for count in counts)
        return gram if seconds < costs.WORTH_SKIPPING * plain else None

    def __call__(self, X: Matrix, pool: ThreadPool) -> np.ndarray:
        gram = self._joint_gram(X)
        return super().__call__(X, pool) if gram is None else self._by_output(gram, X, pool)

    def estimate(self, X: Matrix, pool: ThreadPool) -> tuple[np.ndarray, np.ndarray | None]:
        gram = self._joint_gram(X)
        return super().estimate(X, pool) if gram is None else (self._by_output(gram, X, pool), None)

    def _by_output(self, gram: Gram, X: Matrix, pool: ThreadPool) -> np.ndarray:
        rows, terms = self._count + np.arange(X.shape[0]), self._terms.matrix().tocsc()
        sums = np.empty((len(rows), self._outputs))
        for output in range(self._outputs):
            own = slice(*terms.indptr[output : output + 2])
            columns = terms.indices[own].astype(np.intp)
            sums[:, output] = gram.product(rows, columns, terms.data[own], np.float64, pool)
        return sums
