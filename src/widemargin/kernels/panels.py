"""The arguments of a kernel function between one panel and a run of columns.

A *panel* is one vector's worth of data rows, transposed so that a single load fetches one
feature of them all; its first vector holds their biases. The *columns* are the other side's
rows, one after another. Each feature of a column is multiplied into the panel's vector for that
feature, so a sparse column costs its non-zeros only. Sparse panels use wide vectors, over which
the cost of finding a feature is spread.

`catalogue.Formula` defines u and the biases; here x has the layout's shift taken from it.
"""

from typing import Any, NamedTuple

import numpy as np

from widemargin.kernels.catalogue import EXP2, POWER, TANH, Formula
from widemargin.runtime.jit import by_type, compiled, helper, reduction
from widemargin.runtime.simd import (
    VECTOR_BYTES,
    WIDE_BYTES,
    exp2,
    full,
    if_greater,
    lanes,
    load,
    store,
    wide_full,
    wide_lanes,
    wide_load,
)

GROUP = 6  # dense columns that share each load from the panel; their number is padded to this
_TWO_WIDE_SUMS = VECTOR_BYTES == WIDE_BYTES  # whether they fit in the registers


class DenseRows(NamedTuple):
    values: np.ndarray
    shift: np.ndarray


class SparseRows(NamedTuple):
    """The arrays of a CSR matrix from which the shift is already taken."""

    values: np.ndarray
    features: np.ndarray
    starts: np.ndarray


class DenseColumns(NamedTuple):
    values: np.ndarray
    biases: np.ndarray


class SparseColumns(NamedTuple):
    """Each column is cut into equally many *bands* of features, and each band has a start."""

    values: np.ndarray
    features: np.ndarray
    starts: np.ndarray
    biases: np.ndarray


@helper
def finish(formula: Formula, x: Any, like: np.ndarray) -> Any:
    """The outer function of a vector of arguments, in the precision of the array `like`."""
    if formula.function == EXP2:
        return exp2(x)
    if formula.function == TANH:
        return 1.0 - 2.0 / (exp2(if_greater(x, 60.0, 60.0, x)) + 1.0)
    power = full(like, 1.0 if formula.function == POWER else np.nan)  # a branch is missing
    degree = formula.degree
    while degree > 0:
        if degree & 1:
            power *= x
        x *= x
        degree >>= 1
    return power


@reduction
def pack_dense(formula: Formula, source: DenseRows, rows: np.ndarray, out: DenseColumns) -> None:
    for j in range(len(out.values)):
        row = rows[j] if j < len(rows) else rows[0]
        norm = 0.0
        for k in range(len(source.shift)):
            u = (source.values[row, k] - source.shift[k]) * formula.scale
            out.values[j, k] = u
            norm += u * u
        out.biases[j] = formula.bias + formula.bias_per_norm * norm


@helper
def _fill_dense(
    source: DenseRows, formula: Formula, rows: np.ndarray, panel: np.ndarray, slots: np.ndarray
) -> None:
    width = lanes(panel)
    norms = full(panel, 0.0)
    for k in range(len(source.shift)):
        shift = source.shift[k]
        for lane in range(len(rows)):
            value = source.values[np.uintp(rows[lane]), k]
            panel[np.uintp((k + 1) * width + lane)] = (value - shift) * formula.scale
    for k in range(len(source.shift)):
        u = load(panel, (k + 1) * width)
        norms += u * u
    store(panel, 0, formula.bias + formula.bias_per_norm * norms)


@helper
def _evaluate_dense(
    columns: DenseColumns,
    panel: np.ndarray,
    slots: np.ndarray,
    first: int,
    last: int,
    run: np.ndarray,
) -> None:
    values, biases = columns
    width = lanes(panel)
    for j in range(first, last, GROUP):
        j0, j1, j2 = np.uintp(j), np.uintp(j + 1), np.uintp(j + 2)
        j3, j4, j5 = np.uintp(j + 3), np.uintp(j + 4), np.uintp(j + 5)
        bias = load(panel, 0)
        s0, s1, s2 = bias + biases[j0], bias + biases[j1], bias + biases[j2]
        s3, s4, s5 = bias + biases[j3], bias + biases[j4], bias + biases[j5]
        for k in range(values.shape[1]):
            u = load(panel, (k + 1) * width)
            s0 += u * values[j0, k]
            s1 += u * values[j1, k]
            s2 += u * values[j2, k]
            s3 += u * values[j3, k]
            s4 += u * values[j4, k]
            s5 += u * values[j5, k]
        at = (j - first) * width
        store(run, at, s0)
        store(run, at + width, s1)
        store(run, at + 2 * width, s2)
        store(run, at + 3 * width, s3)
        store(run, at + 4 * width, s4)
        store(run, at + 5 * width, s5)


@compiled
def pack_sparse(
    formula: Formula,
    source: SparseRows,
    rows: np.ndarray,
    bands: int,
    span: int,
    out: SparseColumns,
) -> None:
    """`span` is the number of features in a band."""
    size = 0
    for j in range(len(out.biases)):
        entry, end = (
            (source.starts[rows[j]], source.starts[rows[j] + 1]) if j < len(rows) else (0, 0)
        )
        norm = 0.0
        for band in range(1, bands + 1):
            out.starts[j * bands + band - 1] = size
            while entry < end and (band == bands or source.features[entry] < band * span):
                u = source.values[entry] * formula.scale
                out.values[size] = u
                out.features[size] = source.features[entry]
                norm += u * u
                size, entry = size + 1, entry + 1
        out.biases[j] = formula.bias + formula.bias_per_norm * norm
    out.starts[len(out.starts) - 1] = size


@helper
def _fill_sparse(
    source: SparseRows, formula: Formula, rows: np.ndarray, panel: np.ndarray, slots: np.ndarray
) -> None:
    """Give a vector to each feature that the rows have; `slots` says where, from the second.

    The other features have slot 0, a vector of zeros, which keeps the panel in the cache
    however many features there are.
    """
    width = wide_lanes(panel)
    zeros = wide_full(panel, 0.0)
    store(panel, width, zeros)
    used = 0
    for lane in range(len(rows)):
        norm = 0.0
        for entry in range(source.starts[rows[lane]], source.starts[rows[lane] + 1]):
            feature = source.features[np.uintp(entry)]
            if slots[feature] == 0:
                used += width
                slots[feature] = used
                store(panel, width + used, zeros)
            u = source.values[np.uintp(entry)] * formula.scale
            panel[np.uintp(width + slots[feature] + lane)] = u
            norm += u * u
        panel[lane] = formula.bias + formula.bias_per_norm * norm


@helper
def _evaluate_sparse(
    columns: SparseColumns,
    panel: np.ndarray,
    slots: np.ndarray,
    first: int,
    last: int,
    run: np.ndarray,
) -> None:
    """A band at a time, so that its part of the panel stays in the nearest cache."""
    values, features, starts, biases = columns
    width, bands = wide_lanes(panel), len(starts) // len(biases)
    for band in range(bands):
        for j in range(first, last):
            at, place = (j - first) * width, np.uintp(j * bands + band)
            # With two sums, one addition need not wait for the last.
            even = wide_load(run, at) if band else wide_load(panel, 0)
            odd = wide_full(panel, 0.0 if band else biases[np.uintp(j)])
            entry, end = starts[place], starts[place + np.uintp(1)]
            while _TWO_WIDE_SUMS and entry + 1 < end:
                e0, e1 = np.uintp(entry), np.uintp(entry + 1)
                even += wide_load(panel, width + slots[features[e0]]) * values[e0]
                odd += wide_load(panel, width + slots[features[e1]]) * values[e1]
                entry += 2
            for e in range(np.uintp(entry), np.uintp(end)):
                even += wide_load(panel, width + slots[features[e]]) * values[e]
            store(run, at, even + odd)


@helper
def _clear_sparse(source: SparseRows, rows: np.ndarray, slots: np.ndarray) -> None:
    for lane in range(len(rows)):
        for entry in range(source.starts[rows[lane]], source.starts[rows[lane] + 1]):
            slots[source.features[np.uintp(entry)]] = 0


@helper
def _clear_dense(source: DenseRows, rows: np.ndarray, slots: np.ndarray) -> None:
    pass


fill_panel = by_type({DenseRows: _fill_dense, SparseRows: _fill_sparse})
clear_panel = by_type({DenseRows: _clear_dense, SparseRows: _clear_sparse})
evaluate = by_type({DenseColumns: _evaluate_dense, SparseColumns: _evaluate_sparse})
