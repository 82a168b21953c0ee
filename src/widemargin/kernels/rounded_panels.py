"""Products of dense rows that are rounded to 16-bit integers, for a first look at many predictions.

Each row is a whole multiple of its own *step*. A float32's bits hold two of the integers, of
features k and k + half, so the panels are those of half as many features. After the biases, a
panel has a vector of steps.
"""

import math
from typing import NamedTuple

import numpy as np

from widemargin.kernels.catalogue import Formula
from widemargin.kernels.dense_panels import convert, transpose_rows
from widemargin.kernels.panels import GROUP
from widemargin.runtime.jit import compiled, helper, reduction
from widemargin.runtime.simd import (
    SQUARE_BYTES,
    add_pair_products,
    from_integers,
    full,
    lanes,
    load,
    store,
)

_LARGEST = 32_700  # integer
_LONGEST = 46_300  # row of integers: the product of two then fits in 32 bits
_FAR = 1e30  # a squared length at which a row's bias makes all its values zero


class RoundedRows(NamedTuple):
    """As `DenseRows`. They are rounded as they enter a panel."""

    values: np.ndarray
    shift: np.ndarray


class RoundedColumns(NamedTuple):
    values: np.ndarray
    biases: np.ndarray
    steps: np.ndarray


@reduction
def _round(u: np.ndarray, features: int, out: np.ndarray) -> float:
    """Write the pairs of integers, and return the step. `u` has room for one more feature."""
    half, largest, squares = (features + 1) // 2, np.float32(0), np.float32(0)
    u[features] = 0.0
    for k in range(features):
        largest = abs(u[k]) if abs(u[k]) > largest else largest
        squares += u[k] * u[k]
    if not squares < _FAR:
        return 0.0
    # Rounding can lengthen a row by half the root of its features.
    step = math.sqrt(squares) / (_LONGEST - math.sqrt(features)) + 1 / _FAR
    step = step if step > largest / _LARGEST else float(largest / _LARGEST)
    factor, later = np.float32(1 / step), u[half:]
    for k in range(half):
        low, high = np.int32(np.rint(u[k] * factor)), np.int32(np.rint(later[k] * factor))
        out[k] = np.int32((low & 0xFFFF) | (high << 16)).view(np.float32)
    return step


@compiled
def round_columns(values: np.ndarray, u: np.ndarray, out: RoundedColumns) -> None:
    """From those of `DenseColumns`."""
    for j in range(len(values)):
        for k in range(values.shape[1]):
            u[k] = values[j, k]
        out.steps[j] = _round(u, values.shape[1], out.values[j])


@helper
def fill_rounded(
    source: RoundedRows, formula: Formula, rows: np.ndarray, panel: np.ndarray, slots: np.ndarray
) -> None:
    width, side, features = lanes(panel), SQUARE_BYTES // panel.itemsize, len(source.shift)
    stride = -(-features // (2 * side)) * side
    spare = (stride + 2) * width
    u = panel[spare + stride * width :]
    for lane in range(len(rows)):
        panel[lane] = convert(formula, source, rows[lane], u)
        panel[width + lane] = _round(u, features, panel[spare + lane * stride :])
    transpose_rows(panel, spare, stride, len(rows), 2)


@helper
def evaluate_rounded(
    columns: RoundedColumns,
    formula: Formula,
    source: RoundedRows,
    rows: np.ndarray,
    panel: np.ndarray,
    slots: np.ndarray,
    first: int,
    last: int,
    run: np.ndarray,
) -> None:
    values, width = columns.values, lanes(panel)
    for j in range(first, last, GROUP):
        j0, j1, j2 = np.uintp(j), np.uintp(j + 1), np.uintp(j + 2)
        j3, j4, j5 = np.uintp(j + 3), np.uintp(j + 4), np.uintp(j + 5)
        s0 = s1 = s2 = s3 = s4 = s5 = full(panel, 0.0)
        for k in range(values.shape[1]):
            u = load(panel, (k + 2) * width)
            s0 = add_pair_products(s0, u, values[j0, k])
            s1 = add_pair_products(s1, u, values[j1, k])
            s2 = add_pair_products(s2, u, values[j2, k])
            s3 = add_pair_products(s3, u, values[j3, k])
            s4 = add_pair_products(s4, u, values[j4, k])
            s5 = add_pair_products(s5, u, values[j5, k])
        for i, total in enumerate((s0, s1, s2, s3, s4, s5)):
            products = from_integers(total) * load(panel, width) * columns.steps[j + i]
            store(run, (j + i - first) * width, products + (load(panel, 0) + columns.biases[j + i]))
