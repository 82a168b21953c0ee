"""The arguments of a kernel function between one panel and a run of columns.

A *panel* is one vector's worth of data rows, transposed so that a single load fetches one
feature of them all; its first vector holds their biases. The *columns* are the other side's
rows, one after another. Each feature of a column is multiplied into the panel's vector for that
feature, so a sparse column costs its non-zeros only. Sparse panels use wide vectors, over which
the cost of finding a feature is spread.

`catalogue.Formula` defines u and the biases; here x has the layout's shift taken from it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from widemargin.kernels.catalogue import (
    CUT32,
    CUT64,
    CUT_EXP2,
    DIFFERENCE,
    EXP2,
    HARMONIC,
    MATERN,
    MINIMUM,
    POWER,
    PRODUCT,
    TANH,
    TANIMOTO,
    Formula,
)
from widemargin.runtime.jit import by_type, compiled, helper, inlined, reduction
from widemargin.runtime.simd import (
    VECTOR_BYTES,
    WIDE_BYTES,
    add_minimum,
    exp2,
    full,
    if_greater,
    lanes,
    largest,
    load,
    maximum,
    sqrt,
    store,
    wide_full,
    wide_lanes,
    wide_load,
)

GROUP = 6  # dense columns that share each load from the panel; their number is padded to this
NEAR = 2.0**-10  # |u - v|^2 over |u|^2 + |v|^2, below which sparse rows' differences are taken
_TINY = np.float32(1e-30)  # keeps 0 / 0 out of the harmonic term
_LN_2 = math.log(2)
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
    if formula.function == CUT_EXP2:
        return if_greater(CUT32 if like.itemsize == 4 else CUT64, x, 0.0, exp2(x))
    if formula.function == MATERN:  # the bound keeps the polynomial finite, and takes NaN as far
        r = sqrt(maximum(0.0 - maximum(x, -250_000.0), 0.0))
        decay, second = exp2(0.0 - r), _LN_2 * _LN_2 / 3 if formula.degree > 1 else 0.0
        return (1.0 + r * (_LN_2 + r * second)) * decay if formula.degree else decay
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


@inlined
def _add_term(term: int, total: Any, u: Any, v: float) -> Any:
    if term == MINIMUM:
        return add_minimum(total, u, v)
    if term == HARMONIC:
        return total + u / (u + (v + _TINY)) * v
    if term == DIFFERENCE:
        return total + (u - v) * (u - v)
    return total + u * v


@reduction
def pack_dense(formula: Formula, source: DenseRows, rows: np.ndarray, out: DenseColumns) -> None:
    for j in range(len(out.values)):
        row = rows[j] if j < len(rows) else rows[0]
        norm = 0.0
        for k in range(len(source.shift)):
            u = (source.values[row, k] - source.shift[k]) * formula.scale
            out.values[j, k] = u
            norm += u * (u if formula.term < MINIMUM else 1.0)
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
        norms += u * u if formula.term < MINIMUM else u
    store(panel, 0, formula.bias + formula.bias_per_norm * norms)


@helper
def _dense_products(
    columns: DenseColumns, panel: np.ndarray, first: int, last: int, run: np.ndarray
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


@inlined
def _sum_dense(
    term: Any, columns: DenseColumns, panel: np.ndarray, first: int, last: int, run: np.ndarray
) -> None:
    """Half a group at a time, since these terms need registers for their own working."""
    values, biases = columns
    width, factor = lanes(panel), -0.5 if term == DIFFERENCE else 1.0
    for j in range(first, last, GROUP // 2):
        j0, j1, j2 = np.uintp(j), np.uintp(j + 1), np.uintp(j + 2)
        bias = load(panel, 0)
        s0, s1, s2 = bias + biases[j0], bias + biases[j1], bias + biases[j2]
        if term == DIFFERENCE:
            s0 = s1 = s2 = full(panel, 0.0)
        for k in range(values.shape[1]):
            u = load(panel, (k + 1) * width)
            s0 = _add_term(term, s0, u, values[j0, k])
            s1 = _add_term(term, s1, u, values[j1, k])
            s2 = _add_term(term, s2, u, values[j2, k])
        at = (j - first) * width
        store(run, at, s0 * factor)
        store(run, at + width, s1 * factor)
        store(run, at + 2 * width, s2 * factor)


@helper
def _to_ratios(
    panel: np.ndarray, biases: np.ndarray, first: int, last: int, run: np.ndarray
) -> None:
    """From u.v - s to u.v / (s - u.v), where s = |u|^2 + |v|^2 is at least 2 u.v."""
    for j in range(first, last):
        for lane in range(0, run.shape[1], lanes(run)):
            at = (j - first) * run.shape[1] + lane
            x, both = load(run, at), load(panel, lane) + biases[j]
            store(run, at, if_greater(0.0, x, (x - both) / (0.0 - x), 0.0))


@helper
def _evaluate_dense(
    columns: DenseColumns,
    formula: Formula,
    source: DenseRows,
    rows: np.ndarray,
    panel: np.ndarray,
    slots: np.ndarray,
    first: int,
    last: int,
    run: np.ndarray,
) -> None:
    term = formula.term
    # As literals, the terms would each have Numba compile the loop again.
    if term == MINIMUM:
        _sum_dense(np.intp(MINIMUM), columns, panel, first, last, run)
    elif term == HARMONIC:
        _sum_dense(np.intp(HARMONIC), columns, panel, first, last, run)
    elif term == DIFFERENCE:
        _sum_dense(np.intp(DIFFERENCE), columns, panel, first, last, run)
    else:
        _dense_products(columns, panel, first, last, run)
    if term == TANIMOTO:
        _to_ratios(panel, columns.biases, first, last, run)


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
                norm += u * (u if formula.term < MINIMUM else 1.0)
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
            norm += u * (u if formula.term < MINIMUM else 1.0)
        panel[lane] = formula.bias + formula.bias_per_norm * norm


@inlined
def _sum_sparse(
    term: Any,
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
                even = _add_term(
                    term, even, wide_load(panel, width + slots[features[e0]]), values[e0]
                )
                odd = _add_term(
                    term, odd, wide_load(panel, width + slots[features[e1]]), values[e1]
                )
                entry += 2
            for e in range(np.uintp(entry), np.uintp(end)):
                even = _add_term(
                    term, even, wide_load(panel, width + slots[features[e]]), values[e]
                )
            store(run, at, even + odd)


@inlined
def next_pair(
    left: Any, a: int, a_end: int, right: Any, b: int, b_end: int
) -> tuple[int, float, float, int, int]:
    """A step along two sorted sparse rows: a feature, its two values, and the next a and b."""
    in_left = a < a_end and (b == b_end or left.features[a] <= right.features[b])
    in_right = b < b_end and (a == a_end or right.features[b] <= left.features[a])
    x, z = left.values[a] if in_left else 0.0, right.values[b] if in_right else 0.0
    return left.features[a] if in_left else right.features[b], x, z, a + in_left, b + in_right


@helper
def _redo_near_pairs(
    columns: SparseColumns,
    source: SparseRows,
    scale: float,
    rows: np.ndarray,
    panel: np.ndarray,
    first: int,
    last: int,
    run: np.ndarray,
) -> None:
    """Take differences for the few pairs whose inner product has cancelled their norms."""
    width, bands = wide_lanes(panel), len(columns.starts) // len(columns.biases)
    for j in range(first, last):
        bias = columns.biases[j]
        excess = wide_load(run, (j - first) * width) - (wide_load(panel, 0) + bias) * NEAR
        for lane in range(len(rows) if largest(maximum(excess, 0.0)) > 0 else 0):
            if run[j - first, lane] > (panel[lane] + bias) * NEAR:
                a, a_end = source.starts[rows[lane]], source.starts[rows[lane] + 1]
                b, b_end, total = columns.starts[j * bands], columns.starts[(j + 1) * bands], 0.0
                while a < a_end or b < b_end:
                    _, x, v, a, b = next_pair(source, a, a_end, columns, b, b_end)
                    total += (x * scale - v) * (x * scale - v)
                run[j - first, lane] = -total / 2


@helper
def _evaluate_sparse(
    columns: SparseColumns,
    formula: Formula,
    source: SparseRows,
    rows: np.ndarray,
    panel: np.ndarray,
    slots: np.ndarray,
    first: int,
    last: int,
    run: np.ndarray,
) -> None:
    term = formula.term
    if term == MINIMUM:
        _sum_sparse(np.intp(MINIMUM), columns, panel, slots, first, last, run)
    elif term == HARMONIC:
        _sum_sparse(np.intp(HARMONIC), columns, panel, slots, first, last, run)
    else:
        _sum_sparse(np.intp(PRODUCT), columns, panel, slots, first, last, run)
    if term == DIFFERENCE:
        _redo_near_pairs(columns, source, formula.scale, rows, panel, first, last, run)
    elif term == TANIMOTO:
        _to_ratios(panel, columns.biases, first, last, run)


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
