"""The arguments of a kernel function between a panel of sparse rows and a run of columns.

A column costs its non-zeros only. The vectors are wide, to spread the cost of finding a feature.
"""

from typing import Any

import numpy as np

from widemargin.kernels.catalogue import (
    DIFFERENCE,
    HARMONIC,
    MINIMUM,
    PRODUCT,
    TANIMOTO,
    Formula,
)
from widemargin.kernels.panels import (
    NEAR,
    SparseColumns,
    SparseRows,
    add_term,
    to_ratios,
)
from widemargin.runtime.jit import compiled, helper, inlined
from widemargin.runtime.simd import (
    VECTOR_BYTES,
    WIDE_BYTES,
    largest,
    maximum,
    store,
    wide_full,
    wide_lanes,
    wide_load,
)

_TWO_WIDE_SUMS = VECTOR_BYTES == WIDE_BYTES  # whether they fit in the registers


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
def fill_sparse(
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
                u = wide_load(panel, width + slots[features[e0]])
                even = add_term(term, even, u, values[e0])
                u = wide_load(panel, width + slots[features[e1]])
                odd = add_term(term, odd, u, values[e1])
                entry += 2
            for e in range(np.uintp(entry), np.uintp(end)):
                u = wide_load(panel, width + slots[features[e]])
                even = add_term(term, even, u, values[e])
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
def evaluate_sparse(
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
        to_ratios(panel, columns.biases, first, last, run)


@helper
def clear_sparse(source: SparseRows, rows: np.ndarray, slots: np.ndarray) -> None:
    for lane in range(len(rows)):
        for entry in range(source.starts[rows[lane]], source.starts[rows[lane] + 1]):
            slots[source.features[np.uintp(entry)]] = 0
