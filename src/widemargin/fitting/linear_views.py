"""A linear kernel's w, where the sum over the support vectors would lose digits.

On columns that are large or far from zero, `coefficients @ vectors` cancels badly. The solver then
certifies an explicit w, and the model keeps it. This module makes the other views of the model
agree with that w.
"""

from collections.abc import Mapping

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.gram import Matrix, SparseWeights
from widemargin.kernels.layout import Layout, keep_columns, place_columns
from widemargin.kernels.linear import primal_weights
from widemargin.solvers.report import allow_for_rounding

_UNIT = 2.0**-52
_HARMLESS = 0.1  # of tol: an error in decision values that no view need mend


def _replace_rows(coef: Matrix, exact: Mapping[int, sp.csr_array]) -> Matrix:
    """`coef` with the rows in `exact` put in place of its own."""
    order = np.arange(coef.shape[0])
    order[list(exact)] = coef.shape[0] + np.arange(len(exact))
    joined = sp.vstack([sp.csr_array(coef), *exact.values()], "csr")[order]
    return joined if sp.issparse(coef) else joined.toarray()


def _compact(vectors: Matrix, coef: Matrix) -> tuple[np.ndarray, Matrix, Matrix]:
    """The columns in use, and both matrices on those alone, since sparse ones may be vast."""
    if not sp.issparse(vectors):
        return np.arange(vectors.shape[1]), vectors, coef
    vectors, coef = sp.csr_array(vectors), sp.csr_array(coef)
    used = np.union1d(vectors.indices, coef.indices)
    return used, keep_columns(vectors, used), keep_columns(coef, used)


def _largest(values: Matrix) -> np.ndarray:
    """By column, in size."""
    if not sp.issparse(values):
        return abs(values).max(axis=0, initial=0)
    largest, entries = np.zeros(values.shape[1]), values.tocoo()
    np.maximum.at(largest, entries.col, abs(entries.data))
    return largest


def undo_centring(
    layout: Layout,
    vectors: Matrix,
    weights: SparseWeights,
    exact: Mapping[int, sp.csr_array],
    report: np.ndarray,
    tol: float,
) -> tuple[np.ndarray, Matrix | None]:
    """By output, w . shift; and every w, if the solver kept any as `exact`.

    The report then allows for the rounding of x . w on rows that are not centred.
    """
    if not exact:
        return weights.sums(layout.shift_times(vectors)), None
    coef = _replace_rows(primal_weights(vectors, weights), exact)
    _, used_vectors, used_coef = _compact(vectors, coef)
    allow_for_rounding(report, 2 * _UNIT * (abs(used_coef) @ _largest(used_vectors)), tol)
    return layout.shift_dots(coef), coef


def _lossy(vectors: Matrix, B: Matrix, coef: Matrix, sizes: np.ndarray, tol: float) -> np.ndarray:
    """The columns in which B @ vectors, summed in any order, may miss `coef` by too much."""
    errors = sizes * _largest(abs(B @ vectors - coef) + _UNIT * (abs(B) @ abs(vectors)))
    order = errors.argsort()
    return np.sort(order[errors[order].cumsum() > _HARMLESS * tol])


def gives_weights(vectors: Matrix, weights: SparseWeights, coef: Matrix, tol: float) -> bool:
    """Whether a plain sum over these support vectors has the decision values of `coef`."""
    _, vectors, coef = _compact(vectors, coef)
    return not len(_lossy(vectors, weights.matrix().T, coef, _largest(vectors), tol))


def mend_vectors(
    vectors: Matrix, weights: SparseWeights, coef: Matrix, centred: bool, tol: float
) -> Matrix:
    """The support vectors, changed in as few columns as will make their plain sum give `coef`.

    If the coefficients sum to zero, such a column is `centred` on its median. If that is not
    enough, it becomes the shortest column with the right sums, which is its projection on the
    coefficients: the only part of it that the model uses.
    """
    from scipy.sparse.linalg import lsqr

    used, mended, coef = _compact(vectors, coef)
    B, sizes = weights.matrix().T, _largest(mended)
    lossy = _lossy(mended, B, coef, sizes, tol)
    if not len(lossy) or not len(weights.values):
        return vectors
    columns, goals = (sp.csr_array(each[:, lossy]).toarray() for each in (mended, coef))
    columns -= np.median(columns, axis=0) * centred
    scales = 1 / np.maximum(_largest(B.T), 1e-300)
    for j in _lossy(columns, B, goals, sizes[lossy], tol / 2):
        columns[:, j] = lsqr(B * scales[:, None], goals[:, j] * scales, atol=0, btol=0, conlim=0)[0]
    if not sp.issparse(vectors):
        mended = vectors.copy()
        mended[:, lossy] = columns
        return mended
    others, width = np.setdiff1d(np.arange(len(used)), lossy), vectors.shape[1]
    kept = place_columns(keep_columns(mended, others), used[others], width)
    return type(vectors)(kept + place_columns(sp.csr_array(columns), used[lossy], width))


def as_vectors(coef: Matrix, classes: int) -> tuple[np.ndarray, np.ndarray, sp.csr_array]:
    """Counts, coefficients and support vectors in which each pair's only vector is its w."""
    if classes == 1:
        return np.ones(1, np.intp), np.ones((1, 1)), sp.csr_array(coef)
    higher = np.triu_indices(classes, 1)[1]
    slots = np.arange(classes - 1)[:, None]
    return np.arange(classes)[::-1], 1.0 * (slots == higher - 1), sp.csr_array(coef)
