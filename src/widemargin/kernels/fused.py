"""The built-in kernels on the CPU, through the compiled sweeps."""

import math
from functools import cached_property, partial

import numpy as np
import scipy.sparse as sp

from widemargin.kernels import duplicates, symmetric, term_costs
from widemargin.kernels.catalogue import MINIMUM, PRODUCT
from widemargin.kernels.dense_panels import pack_dense
from widemargin.kernels.design import Design
from widemargin.kernels.function import KernelFunction
from widemargin.kernels.gram import (
    LONGEST_PANEL,
    VALUE_FLOOR,
    Gram,
    Matrix,
    Precision,
    SparseWeights,
    tile_width,
)
from widemargin.kernels.layout import frozen, l1_norms
from widemargin.kernels.panels import (
    GROUP,
    DenseColumns,
    DenseRows,
    SparseColumns,
    SparseRows,
)
from widemargin.kernels.preparation import Preparation, split_signs, unit_rows
from widemargin.kernels.rounded_panels import RoundedColumns, RoundedRows, round_columns
from widemargin.kernels.rounding import magnitudes
from widemargin.kernels.sparse_panels import pack_sparse
from widemargin.kernels.sweeps import NOT_SQUARE, RUN, sweep_product, sweep_tile
from widemargin.runtime import costs
from widemargin.runtime.scratch import Scratch
from widemargin.runtime.simd import HAS_PAIR_PRODUCTS, LANES, SQUARE_BYTES, VECTOR_BYTES, WIDE_BYTES
from widemargin.runtime.threads import ThreadPool

Rows = DenseRows | SparseRows
Columns = DenseColumns | SparseColumns | RoundedColumns

_COLUMN_ENTRIES = 1 << 19  # packed at a time: they are read once a panel, so they should be cached
_MIN_COLUMNS = 512  # fewer would not repay filling the panels
_DENSE_ENTRIES = 1 << 22  # of sparse rows that are made dense at a time
_BAND = 160  # sparse features, about as many as the nearest cache holds vectors
_BAND_COST = 64  # the least work in a column's band that repays taking it up
_ROUGH_ROWS = WIDE_BYTES // 8  # with fewer, float32 saves too little to repay a second pass
_ROUGHEST = 0.1  # a larger error in a sum would leave too many rows in doubt
_ROUNDED_ROWS = 1024  # fewer do not repay rounding the vectors to integers, and measuring the error
_SAMPLE = LONGEST_PANEL  # rows on which an error is measured
_EVERY_VALUE = np.zeros((0, 0), bool)
_ORIGIN = DenseRows(frozen(np.zeros((1, 1))), frozen(np.zeros(1)))


def panel_rows(source: Rows, precision: Precision) -> int:
    size = WIDE_BYTES if isinstance(source, SparseRows) else VECTOR_BYTES
    return size // np.dtype(precision).itemsize


class _Sweeper:
    """One kernel on one data set's layout."""

    def __init__(self, function: KernelFunction, X: Matrix) -> None:
        self._formula, self._prepare = function.formula, Preparation(function, X)
        X, term = self._prepare(X), self._formula.term
        self._design = Design(X, function.centred, term_costs.sparse_entry(self._formula, X))
        self._layout, self._unit_rows = self._design.layout, function.record.unit_rows
        self._splits_signs = term == MINIMUM and function.centred and self._layout.sparse
        self._width = self._design.width = self._layout.width * (2 if self._splits_signs else 1)
        self._source = self._design.source = self._adapt(self._design.source)
        self._scratch, self._decays = Scratch(), function.record.decays
        self.seconds_per_value = term_costs.seconds_per_value(self._formula, self._layout)
        with np.errstate(over="ignore"):
            norms = self._design.norms if function.record.power == 2 else l1_norms(self._source)
        self.magnitudes = magnitudes(function, norms, self._design.entries, self._layout.sparse)

    def _adapt(self, source: Rows) -> Rows:
        if self._splits_signs:
            return split_signs(source)
        return unit_rows(source) if self._unit_rows else source

    def _pack(
        self, rows: np.ndarray, precision: Precision, scratch: Scratch
    ) -> DenseColumns | SparseColumns:
        source, count = self._source, -(-len(rows) // GROUP) * GROUP
        biases = scratch.get("biases", count, precision)
        if isinstance(source, DenseRows):
            values = scratch.get("columns", count * self._layout.width, precision)
            dense = DenseColumns(values.reshape(count, self._layout.width), biases)
            pack_dense(self._formula, source, rows, dense)
            return dense
        bands = self._layout.width // _BAND
        bands = bands if 0 < bands * _BAND_COST <= self._layout.cost else 1
        entries = int((source.starts[rows + 1] - source.starts[rows]).sum())
        sparse = SparseColumns(
            scratch.get("columns", entries, precision),
            scratch.get("features", entries, np.uint32),
            scratch.get("starts", count * bands + 1, np.int64),
            biases,
        )
        pack_sparse(self._formula, source, rows, bands, self._width // bands + 1, sparse)
        return sparse

    def _space(
        self, source: Rows, precision: Precision
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """This thread's run, panel and slots."""
        width, get = panel_rows(source, precision), self._scratch.get
        lines = self._width if isinstance(source, SparseRows) else 2 * (self._width + SQUARE_BYTES)
        return (
            get("run", RUN * width, precision).reshape(RUN, width),
            # A sparse panel touches only as many pages as its rows have features.
            get("panel", (lines + 2) * width, precision),
            get("slots", self._width, np.uint32),
        )

    def _accumulate(
        self,
        source: Rows,
        rows: np.ndarray,
        columns: Columns,
        count: int,
        weights: np.ndarray | SparseWeights,
        out: np.ndarray,
        pool: ThreadPool,
        wanted: np.ndarray = _EVERY_VALUE,
    ) -> None:
        """As `sweep_product`, in bounded pieces."""
        precision, width = columns.biases.dtype.type, out.shape[2]
        given = RoundedRows(*source[:2]) if isinstance(columns, RoundedColumns) else source
        vector_seconds = LANES[np.float32] * (count + 32) * self.seconds_per_value
        step = 16 * max(1, int(costs.LONGEST_CALL / vector_seconds) // 16)
        if isinstance(weights, np.ndarray):
            weights = weights.astype(precision, copy=False)

        def work(part: np.ndarray, some: np.ndarray, sums: np.ndarray, tickets: np.ndarray) -> None:
            space = self._space(source, precision)
            sweep_product(
                self._formula, given, part, columns, count, weights, some, sums, *space, tickets
            )

        for first in range(0, len(out), step):
            part, sums = rows[first * width : (first + step) * width], out[first : first + step]
            some = wanted[first * width // panel_rows(source, precision) :] if first else wanted
            pool.share(partial(work, part, some, sums), len(sums) * vector_seconds)


class FusedGram(_Sweeper, Gram):
    """See `Gram`."""

    start_precision: Precision = np.float32
    skips_squares = True

    def storing_pays(self, seconds: float) -> bool:
        return self.seconds_per_value > seconds

    def symmetric_columns(self, count: int) -> float:
        return (count + symmetric.SIDE) / 2

    def symmetric_product(
        self, rows: np.ndarray, weights: np.ndarray, precision: Precision, pool: ThreadPool
    ) -> np.ndarray:
        room = partial(self._room, precision=precision)
        return symmetric.symmetric_product(self, room, rows, weights, pool)

    def tile_values(self, rows: np.ndarray) -> int:
        return len(rows) * (len(rows) + 1) // 2

    def _sweep(
        self, rows: np.ndarray, columns: np.ndarray, out: np.ndarray, corner: int, pool: ThreadPool
    ) -> None:
        precision = out.dtype.type
        packed = self._pack(columns, precision, self._scratch)

        def work(tickets: np.ndarray) -> None:
            space = self._space(self._source, precision)
            sweep_tile(
                self._formula,
                self._source,
                rows,
                packed,
                len(columns),
                out,
                corner,
                *space,
                tickets,
            )

        pool.share(work, len(rows) * len(columns) * out.itemsize / 4 * self.seconds_per_value)

    def rectangle(
        self, rows: np.ndarray, columns: np.ndarray, out: np.ndarray, pool: ThreadPool
    ) -> None:
        count = len(columns)
        square = count + -count % LONGEST_PANEL <= len(out) and np.array_equal(
            rows[:count], columns
        )
        self._sweep(rows, columns, out, 0 if square else NOT_SQUARE, pool)

    def float32_error(self) -> float:
        costly = self._decays and self.storing_pays(costs.WORTH_COPYING)
        return self._measured_error if costly and not self.negligible(np.float32) else math.inf

    @cached_property
    def _measured_error(self) -> float:
        """On a sample's square. Its diagonal has the largest sums, and so the largest errors."""
        rows = np.arange(_SAMPLE) * len(self.magnitudes) // _SAMPLE
        rough, exact = (np.empty((_SAMPLE, _SAMPLE), each) for each in (np.float32, np.float64))
        for out in (rough, exact):
            self.rectangle(rows, rows, out, ThreadPool())
        sizes = (exact + VALUE_FLOOR) * np.add.outer(self.magnitudes[rows], self.magnitudes[rows])
        return max(float((abs(rough - exact) / sizes).max()), 2.0**-24)

    def _room(self, count: int, precision: Precision) -> np.ndarray:
        """This thread's space for a tile."""
        width = tile_width(count, precision)
        size = width * width * np.dtype(precision).itemsize
        room = self._scratch.get("tile", size, np.uint8, zeroed=False)
        return room.view(precision).reshape(width, width)

    def tile(
        self, rows: np.ndarray, precision: Precision, pool: ThreadPool, corner: int = 0
    ) -> np.ndarray:
        out = self._room(len(rows), precision)
        self._sweep(rows, rows[: corner + LONGEST_PANEL] if corner else rows, out, corner, pool)
        return out

    def product(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        weights: np.ndarray,
        precision: Precision,
        pool: ThreadPool,
    ) -> np.ndarray:
        out = np.zeros((-(-len(rows) // LANES[precision]), 1, LANES[precision]))
        step = max(_MIN_COLUMNS, int(_COLUMN_ENTRIES / (self._layout.cost + 64)))
        for first in range(0, len(columns), step):
            part = slice(first, first + step)
            packed, count = self._pack(columns[part], precision, self._scratch), len(columns[part])
            self._accumulate(self._source, rows, packed, count, weights[part], out, pool)
        return out.reshape(-1)[: len(rows)]

    def representatives(self) -> np.ndarray:
        return self._representatives.copy()

    @cached_property
    def _representatives(self) -> np.ndarray:
        return duplicates.representatives(self._source, len(self.magnitudes), self._width)


class FusedExpansion(_Sweeper):
    """See `Expansion`. The support vectors are packed once, for every call."""

    def __init__(self, function: KernelFunction, vectors: Matrix, weights: SparseWeights) -> None:
        super().__init__(function, vectors)
        self._count, self._outputs = vectors.shape[0], weights.width
        self._columns = self._pack(np.arange(self._count), np.float64, Scratch())
        one_each = weights.width == 1 and len(weights.values) == self._count
        self._weights = weights.values if one_each else weights
        self._sizes = np.full(weights.width, np.inf)  # by output; rough sums are off by a multiple
        if self._decays and self.magnitudes.max(initial=0) < 1e3:
            squares = weights._replace(values=weights.values**2).sums(self.magnitudes**2)
            self._sizes = np.sqrt(squares)
        del self._source, self._design

    @cached_property
    def _rough_columns(self) -> Columns:
        values, biases = (
            part.astype(np.float32) for part in (self._columns.values, self._columns.biases)
        )
        return self._columns._replace(values=values, biases=biases)

    @cached_property
    def _rounded(self) -> tuple[RoundedColumns, np.ndarray]:
        """The vectors in integers, and by output a generous bound on the error of their sums.

        That is ten times the typical error, were all values near 1, and eight times the largest
        that is measured at a sample of the vectors.
        """
        values, features = self._columns.values, self._layout.width
        biases = self._columns.biases.astype(np.float32)
        pairs = np.empty((len(values), (features + 1) // 2), np.float32)
        columns = RoundedColumns(pairs, biases, np.empty_like(biases))
        round_columns(values, np.empty(features + 1, np.float32), columns)
        rows, pool = np.arange(_SAMPLE), ThreadPool()
        sample = values[rows * self._count // _SAMPLE] / self._formula.scale
        source = DenseRows(frozen(sample), frozen(np.zeros(features)))
        rough, exact = (self._sums(source, rows, each, pool) for each in (columns, self._columns))
        return columns, 2.0**-14 * self._sizes + 8 * abs(rough - exact).max(axis=0)

    def _sums(
        self, source: Rows, rows: np.ndarray, columns: Columns, pool: ThreadPool
    ) -> np.ndarray:
        width = LANES[columns.biases.dtype.type]
        out = np.zeros((-(-len(rows) // width), self._outputs, width))
        self._accumulate(source, rows, columns, self._count, self._weights, out, pool)
        return out.transpose(0, 2, 1).reshape(-1, self._outputs)[: len(rows)]

    def _one_wide_row(self, source: DenseRows, pool: ThreadPool) -> np.ndarray:
        """One row fills one lane, so take its dot products first, and sweep them as biases."""
        formula, columns = self._formula, self._columns
        u = (source.values[0] - source.shift) * formula.scale
        with np.errstate(over="ignore", invalid="ignore"):
            offsets = np.vecdot(columns.values, u) + formula.bias_per_norm * np.vecdot(u, u)
        known = DenseColumns(np.zeros((len(offsets), 1)), columns.biases + offsets)
        return self._sums(_ORIGIN, np.zeros(1, np.intp), known, pool)

    def _evaluate(self, X: Matrix, columns: Columns, pool: ThreadPool) -> np.ndarray:
        step = max(LONGEST_PANEL, _DENSE_ENTRIES // self._layout.width)
        if X.shape[0] > step and sp.issparse(X) and not self._layout.sparse:  # it becomes dense
            pieces = (X[first : first + step] for first in range(0, X.shape[0], step))
            return np.concatenate([self._evaluate(piece, columns, pool) for piece in pieces])
        source, rows = self._adapt(self._layout.arrange(self._prepare(X))), np.arange(X.shape[0])
        wide = self._layout.width >= 128 and self._formula.term == PRODUCT
        if len(rows) == 1 and wide and isinstance(source, DenseRows):
            return self._one_wide_row(source, pool)
        return self._sums(source, rows, columns, pool)

    def __call__(self, X: Matrix, pool: ThreadPool) -> np.ndarray:
        return self._evaluate(X, self._columns, pool)

    def estimate(self, X: Matrix, pool: ThreadPool) -> tuple[np.ndarray, np.ndarray | None]:
        """See `Estimating`."""
        seconds = X.shape[0] * self._count * self.seconds_per_value
        large = seconds > costs.WORTH_FLOAT32 and X.shape[0] >= _ROUGH_ROWS
        errors = 2.0**-20 * math.sqrt(self._layout.cost + 16) * self._sizes  # generous
        if not large or errors.max() > _ROUGHEST:
            return self._evaluate(X, self._columns, pool), None
        products = self._formula.term == PRODUCT and not self._layout.sparse and HAS_PAIR_PRODUCTS
        many = X.shape[0] >= _ROUNDED_ROWS and self.seconds_per_value > costs.WORTH_COPYING
        if products and many and self._formula.scale and self._rounded[1].max() <= _ROUGHEST:
            return self._evaluate(X, self._rounded[0], pool), self._rounded[1]
        return self._evaluate(X, self._rough_columns, pool), errors
