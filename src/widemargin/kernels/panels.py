"""Panels and columns, and the vector arithmetic of a `Formula` between them.

A *panel* is one vector's worth of data rows, transposed so that a single load fetches one
feature of them all; its first vector holds their biases. The *columns* are the other side's
rows, one after another. Each feature of a column meets the panel's vector for that feature in one
term of the sum. `dense_panels` and `sparse_panels` hold the loops.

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
    TANH,
    Formula,
)
from widemargin.runtime.jit import helper, inlined
from widemargin.runtime.simd import (
    add_minimum,
    exp2,
    full,
    if_greater,
    lanes,
    load,
    maximum,
    sqrt,
    store,
)

GROUP = 6  # dense columns that share each load from the panel; their number is padded to this
NEAR = 2.0**-10  # |u - v|^2 over |u|^2 + |v|^2, below which sparse rows' differences are taken
_TINY = np.float32(1e-30)  # keeps 0 / 0 out of the harmonic term
_LN_2 = math.log(2)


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
def add_term(term: int, total: Any, u: Any, v: float) -> Any:
    if term == MINIMUM:
        return add_minimum(total, u, v)
    if term == HARMONIC:
        return total + u / (u + (v + _TINY)) * v
    if term == DIFFERENCE:
        return total + (u - v) * (u - v)
    return total + u * v


@helper
def to_ratios(
    panel: np.ndarray, biases: np.ndarray, first: int, last: int, run: np.ndarray
) -> None:
    """From u.v - s to u.v / (s - u.v), where s = |u|^2 + |v|^2 is at least 2 u.v."""
    for j in range(first, last):
        for lane in range(0, run.shape[1], lanes(run)):
            at = (j - first) * run.shape[1] + lane
            x, both = load(run, at), load(panel, lane) + biases[j]
            store(run, at, if_greater(0.0, x, (x - both) / (0.0 - x), 0.0))
