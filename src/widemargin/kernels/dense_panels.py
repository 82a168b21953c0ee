"""The arguments of a kernel function between a panel of dense rows and a run of columns."""

from typing import Any

import numpy as np

from widemargin.kernels.catalogue import (
    DIFFERENCE,
    HARMONIC,
    MINIMUM,
    TANIMOTO,
    Formula,
)
from widemargin.kernels.panels import (
    GROUP,
    DenseColumns,
    DenseRows,
    add_term,
    to_ratios,
)
from widemargin.runtime.jit import compiled, helper, inlined, reduction
from widemargin.runtime.simd import (
    SQUARE_BYTES,
    full,
    lanes,
    load,
    store,
    transpose,
)

_WIDE = 48  # features, from which a row is long enough to be read in vectors


@reduction
def convert(formula: Formula, source: Any, row: int, out: np.ndarray) -> float:
    """Write a row's u, and return its bias."""
    values, shift, scale = source.values[row], source.shift, formula.scale
    total = squares = 0.0
    for k in range(len(shift)):
        u = (values[k] - shift[k]) * scale
        out[k] = u
        total += u
        squares += u * u
    return formula.bias + formula.bias_per_norm * (squares if formula.term < MINIMUM else total)


@compiled
def pack_dense(formula: Formula, source: DenseRows, rows: np.ndarray, out: DenseColumns) -> None:
    for j in range(len(out.values)):
        row = rows[j] if j < len(rows) else rows[0]
        out.biases[j] = convert(formula, source, row, out.values[j])


@helper
def transpose_rows(panel: np.ndarray, spare: int, stride: int, count: int, first: int) -> None:
    """Move `count` rows, which lie a stride apart from `spare` on, to the vectors from `first`."""
    width, side = lanes(panel), SQUARE_BYTES // panel.itemsize
    for k in range(0, stride, side):
        for lane in range(0, count, side):
            transpose(panel, spare + lane * stride + k, stride, (k + first) * width + lane, width)


@helper
def _fill_wide(source: DenseRows, formula: Formula, rows: np.ndarray, panel: np.ndarray) -> None:
    """Whole rows go to the panel's second half, and are transposed from there in squares."""
    width, side = lanes(panel), SQUARE_BYTES // panel.itemsize
    stride = -(-len(source.shift) // side) * side
    spare = (stride + 1) * width
    for lane in range(len(rows)):
        panel[lane] = convert(formula, source, rows[lane], panel[spare + lane * stride :])
    transpose_rows(panel, spare, stride, len(rows), 1)


@helper
def fill_dense(
    source: DenseRows, formula: Formula, rows: np.ndarray, panel: np.ndarray, slots: np.ndarray
) -> None:
    if len(source.shift) >= _WIDE:
        _fill_wide(source, formula, rows, panel)
        return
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
        s0 = s1 = s2 = s3 = s4 = s5 = full(panel, 0.0)
        for k in range(values.shape[1]):
            u = load(panel, (k + 1) * width)
            s0 += u * values[j0, k]
            s1 += u * values[j1, k]
            s2 += u * values[j2, k]
            s3 += u * values[j3, k]
            s4 += u * values[j4, k]
            s5 += u * values[j5, k]
        # The biases come last: they are the largest terms, and would coarsen every rounding.
        at, bias = (j - first) * width, load(panel, 0)
        store(run, at, s0 + (bias + biases[j0]))
        store(run, at + width, s1 + (bias + biases[j1]))
        store(run, at + 2 * width, s2 + (bias + biases[j2]))
        store(run, at + 3 * width, s3 + (bias + biases[j3]))
        store(run, at + 4 * width, s4 + (bias + biases[j4]))
        store(run, at + 5 * width, s5 + (bias + biases[j5]))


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
            s0 = add_term(term, s0, u, values[j0, k])
            s1 = add_term(term, s1, u, values[j1, k])
            s2 = add_term(term, s2, u, values[j2, k])
        at = (j - first) * width
        store(run, at, s0 * factor)
        store(run, at + width, s1 * factor)
        store(run, at + 2 * width, s2 * factor)


@helper
def evaluate_dense(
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
        to_ratios(panel, columns.biases, first, last, run)


@helper
def clear_dense(source: DenseRows, rows: np.ndarray, slots: np.ndarray) -> None:
    pass
