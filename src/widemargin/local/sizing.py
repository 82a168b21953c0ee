"""How large the cells should be.

In few dimensions, most of a row's near neighbours lie in its own cell or just outside it, and a
small cell loses nothing. In many, every row is near a boundary. So the size follows the data's
intrinsic dimension. That is found on a sample of fixed size, so it does not change with the rows.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.design import Design
from widemargin.kernels.gram import Matrix

_SAMPLE, _QUERIES, _NEIGHBOURS = 2000, 250, 10
_SMALLEST, _LARGEST = 1000, 20_000  # below, a cell's set-up outweighs its fit; above, fits are slow
_LOW_DIMENSION = 3.0  # up to which the smallest cells serve
_DOUBLING = 1.75  # dimensions that double the size; this kept six sets within half a point of exact
_SAME_POINT = 1e-12  # squared distance over squared length


def intrinsic_dimension(X: Matrix) -> float:
    """The maximum-likelihood estimate from nearest neighbours (Levina and Bickel, 2004)."""
    design = Design(X, centre=True)
    rows = design.matrix(np.arange(X.shape[0]))
    products = rows[:_QUERIES] @ rows.T
    lengths = design.norms[:_QUERIES, None] + design.norms
    squares = lengths - 2 * (products.toarray() if sp.issparse(products) else products)
    squares[~(squares > _SAME_POINT * lengths)] = np.inf
    nearest = np.sort(squares, axis=1)[:, :_NEIGHBOURS]
    nearest = nearest[np.isfinite(nearest[:, -1])]
    growth = np.log(nearest[:, -1:] / nearest[:, :-1]).sum() / 2
    return nearest[:, :-1].size / max(growth, 1e-9)


def choose_cell_size(
    X: Matrix, rows: np.ndarray, factors: Any, overlap: float, total: int = 0
) -> int:
    """For these rows of X, with the columns multiplied by `factors` if there are any.

    If the rows are a sample, `total` is the number that they were drawn from.
    """
    total = total or len(rows)
    if total <= (1 + overlap) * _SMALLEST:
        return total
    sample = X[np.random.default_rng(0).choice(rows, min(len(rows), _SAMPLE), replace=False)]
    if factors is not None:
        sample = sample @ sp.diags_array(factors) if sp.issparse(X) else sample * factors
    with np.errstate(over="ignore", invalid="ignore"):
        doublings = np.clip((intrinsic_dimension(sample) - _LOW_DIMENSION) / _DOUBLING, 0, 10)
    size = min(int(round(_SMALLEST * 2**doublings, -2)), _LARGEST)
    return size if total > (1 + overlap) * size else total  # or each would see all rows
