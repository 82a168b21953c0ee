"""The two passes over many rows: storing a tile of K, and multiplying by K without storing it.

Threads take one panel at a time. A row's result depends on that row and the columns alone,
so it is the same whichever thread, panel or lane computes it. The kernel function is applied to
`run`, a panel's arguments for a few columns, while they are in the nearest cache.
"""

import numpy as np

from widemargin.kernels.catalogue import Formula
from widemargin.kernels.dense_panels import clear_dense, evaluate_dense, fill_dense
from widemargin.kernels.gram import SparseWeights
from widemargin.kernels.panels import (
    GROUP,
    DenseColumns,
    DenseRows,
    SparseColumns,
    SparseRows,
    finish,
)
from widemargin.kernels.rounded_panels import (
    RoundedColumns,
    RoundedRows,
    evaluate_rounded,
    fill_rounded,
)
from widemargin.kernels.sparse_panels import clear_sparse, evaluate_sparse, fill_sparse
from widemargin.runtime.jit import by_type, compiled, helper
from widemargin.runtime.simd import SQUARE_BYTES, add_into, full, lanes, load, store, transpose
from widemargin.runtime.threads import take_ticket

RUN = 8 * GROUP  # columns that are evaluated, and summed in the working precision, at a time
STRIP = 2 * GROUP  # columns that are skipped together
NOT_SQUARE = -1

fill_panel = by_type({DenseRows: fill_dense, SparseRows: fill_sparse, RoundedRows: fill_rounded})
clear_panel = by_type({DenseRows: clear_dense, SparseRows: clear_sparse, RoundedRows: clear_dense})
evaluate = by_type(
    {DenseColumns: evaluate_dense, SparseColumns: evaluate_sparse, RoundedColumns: evaluate_rounded}
)


@compiled
def sweep_tile(
    formula: Formula,
    source: DenseRows | SparseRows,
    rows: np.ndarray,
    columns: DenseColumns | SparseColumns,
    count: int,
    out: np.ndarray,
    corner: int,
    run: np.ndarray,
    panel: np.ndarray,
    slots: np.ndarray,
    tickets: np.ndarray,
) -> None:
    """out[j, i] = K(rows[i], columns[j]).

    Unless `corner` is NOT_SQUARE, the rows begin with the columns, and what lies below the diagonal
    is copied from above it. If it is positive, only the values between the rows before it and
    those after it are wanted.
    """
    width, stride, side = run.shape[1], out.shape[1], SQUARE_BYTES // out.itemsize
    while True:
        start = (take_ticket(tickets) + (corner // width if corner > 0 else 0)) * width
        if start >= len(rows):
            return
        part = rows[start : start + width]
        fill_panel((source, formula, part, panel, slots))
        mirrors, end = corner > 0 or (corner == 0 and start < count), count
        if 0 < corner <= start:
            end = corner
        elif mirrors and start + len(part) < count:
            end = start + len(part)
        for first in range(0, end, RUN):
            last = first + RUN if first + RUN < end else end
            evaluate((columns, formula, source, part, panel, slots, first, last, run))
            for lane in range(0, len(part), lanes(run)):
                for j in range(first, last):
                    values = finish(formula, load(run, (j - first) * width + lane), run)
                    store(out, j * stride + start + lane, values)
            if mirrors:
                for i in range(start, start + len(part), side):
                    for j in range(first, last if last < start else start, side):
                        transpose(out, j * stride + i, stride, i * stride + j, stride)
        clear_panel((source, part, slots))


@compiled
def finish_products(
    formula: Formula, products: np.ndarray, biases: np.ndarray, out: np.ndarray, tickets: np.ndarray
) -> None:
    """Kernel values from the inner products of rows that are shifted, but not yet scaled."""
    width, square = products.shape[1], formula.scale * formula.scale
    while True:
        i = take_ticket(tickets)
        if i >= len(products):
            return
        for j in range(0, width, lanes(out)):
            argument = load(products, i * width + j) * square + (load(biases, j) + biases[i])
            store(out, i * width + j, finish(formula, argument, out))


@helper
def _add_one_output(
    weights: np.ndarray,
    formula: Formula,
    first: int,
    last: int,
    run: np.ndarray,
    lane: int,
    out: np.ndarray,
    at: int,
) -> None:
    total = full(run, 0.0)
    for j in range(first, last):
        values = finish(formula, load(run, (j - first) * run.shape[1] + lane), run)
        total += values * weights[np.uintp(j)]
    add_into(out, at, total)


@helper
def _add_terms(
    weights: SparseWeights,
    formula: Formula,
    first: int,
    last: int,
    run: np.ndarray,
    lane: int,
    out: np.ndarray,
    at: int,
) -> None:
    for j in range(first, last):
        values = finish(formula, load(run, (j - first) * run.shape[1] + lane), run)
        for term in range(weights.starts[j], weights.starts[j + 1]):
            output = weights.outputs[np.uintp(term)]
            add_into(out, at + output * lanes(run), values * weights.values[np.uintp(term)])


_add = by_type({np.ndarray: _add_one_output, SparseWeights: _add_terms})


@compiled
def sweep_product(
    formula: Formula,
    source: DenseRows | SparseRows | RoundedRows,
    rows: np.ndarray,
    columns: DenseColumns | SparseColumns | RoundedColumns,
    count: int,
    weights: np.ndarray | SparseWeights,
    wanted: np.ndarray,
    out: np.ndarray,
    run: np.ndarray,
    panel: np.ndarray,
    slots: np.ndarray,
    tickets: np.ndarray,
) -> None:
    """Add K(rows, the first `count` columns) @ weights to out[vector, output, lane].

    Unless it is empty, `wanted` says by panel and strip which values to compute.
    """
    width, step = run.shape[1], STRIP if len(wanted) else RUN
    while True:
        start = take_ticket(tickets) * width
        if start >= len(rows):
            return
        part = rows[start : start + width]
        fill_panel((source, formula, part, panel, slots))
        for first in range(0, count, step):
            if len(wanted) and not wanted[start // width, first // STRIP]:
                continue
            last = first + step if first + step < count else count
            evaluate((columns, formula, source, part, panel, slots, first, last, run))
            for lane in range(0, len(part), lanes(run)):
                _add((weights, formula, first, last, run, lane, out, (start + lane) * out.shape[1]))
        clear_panel((source, part, slots))
