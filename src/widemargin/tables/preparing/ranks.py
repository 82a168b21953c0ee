"""Replacing numbers by their ranks, so that a distance counts the rows between two values.

A long tail or a crowded stretch then sets no scale, as in a tree. The rank is averaged with the
standardised value, or the rare values of a tail would merge. Each feature's map is linear between a
few knots and constant beyond them, and keeps zero at zero, so sparse rows stay sparse.
"""

import math

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.gram import Matrix

Ranks = list[tuple[int, np.ndarray, np.ndarray]]  # a feature, rising knots, and the values there

_KNOTS = 65
_MOST_ROWS = 20_000  # from which quantiles are taken
_UNIT = math.sqrt(12)  # gives evenly spread ranks a variance of 1


def fit_ranks(X: Matrix, features: np.ndarray) -> Ranks:
    """For those of these features that have more than two values."""
    rows = np.sort(np.random.default_rng(0).permutation(X.shape[0])[:_MOST_ROWS])
    sample, ranks = X[rows][:, features], []
    ordered = np.sort(sample.toarray() if sp.issparse(X) else sample, axis=0)
    places = np.linspace(0, len(rows) - 1, _KNOTS).astype(np.intp)
    for feature, column in zip(features.tolist(), ordered.T, strict=True):
        if np.count_nonzero(np.diff(column)) > 1:
            knots = np.unique(column[places])
            middles = (column.searchsorted(knots) + column.searchsorted(knots, "right")) / 2
            values = (_UNIT * middles / len(rows) + knots / column.std()) / 2
            ranks.append((feature, knots, values - np.interp(0, knots, values)))
    return ranks


def apply_ranks(ranks: Ranks, X: Matrix) -> Matrix:
    """A copy of X with those features replaced."""
    is_sparse = sp.issparse(X)
    X = sp.csc_array(X, copy=True) if is_sparse else X.copy()
    for feature, knots, values in ranks:
        column = X.data[X.indptr[feature] : X.indptr[feature + 1]] if is_sparse else X[:, feature]
        column[:] = np.interp(column, knots, values)
    return X.tocsr() if is_sparse else X
