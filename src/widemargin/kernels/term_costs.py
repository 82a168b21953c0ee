"""What a kernel's terms cost, in the multiply-adds that `runtime.costs` counts as dense entries."""

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.catalogue import DIFFERENCE, HARMONIC, MATERN, POWER, PRODUCT, Formula
from widemargin.kernels.gram import Matrix
from widemargin.kernels.layout import Layout
from widemargin.kernels.panels import NEAR
from widemargin.runtime import costs
from widemargin.runtime.simd import VECTOR_BYTES, WIDE_BYTES

_DIVISION = 5.0
_ROOT = 8.0
_REDONE_ENTRY = 300.0  # of a near pair of sparse rows, which is worked out alone and with branches
_WIDEST = 1000  # features; beyond them, dense rows would seldom be the cheaper
_SAMPLE = 64  # rows
# Without AVX-512, finding an entry's feature is a smaller part of its cost, so long as a panel of
# all the features stays in the nearest cache. Tables with one-hot columns then gain by sparse rows.
_NEAR_ENTRY = 1.7 if VECTOR_BYTES < WIDE_BYTES else costs.SPARSE_ENTRY
_NEAR_FEATURES = 128


def _share_of_near_pairs(X: Matrix) -> float:
    """It is large where a few features decide the distance, as learned scales often make them."""
    sample = X[:: X.shape[0] // _SAMPLE + 1]
    sample = sample.toarray() if sp.issparse(sample) else sample
    with np.errstate(over="ignore", invalid="ignore"):
        sample = Layout(sample, centre=True).shifted(sample)
        products = np.einsum("ik,jk", sample, sample)
        both = products.diagonal() + products.diagonal()[:, None]
        return np.triu(both - 2 * products < NEAR * both, 1).sum() * 2 / max(1, both.size)


def sparse_entry(formula: Formula, X: Matrix) -> float:
    """The cost of a stored entry of a sparse row, over that of an entry of a dense one."""
    if formula.term == HARMONIC:
        return (costs.SPARSE_ENTRY - 1 + _DIVISION) / _DIVISION
    if formula.term == DIFFERENCE and X.shape[1] <= _WIDEST and Layout(X, centre=True).sparse:
        return costs.SPARSE_ENTRY + _REDONE_ENTRY * _share_of_near_pairs(X)
    near = formula.term == PRODUCT and formula.function != POWER and X.shape[1] <= _NEAR_FEATURES
    return _NEAR_ENTRY if near else costs.SPARSE_ENTRY


def seconds_per_value(formula: Formula, layout: Layout) -> float:
    terms = layout.cost * (_DIVISION if formula.term == HARMONIC else 1)
    return costs.kernel_value(terms + (_ROOT if formula.function == MATERN else 0))
