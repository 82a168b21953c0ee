"""The columns of sparse rows from a file, which has indices but no fixed width."""

import numpy as np
import scipy.sparse as sp


def column_ranges(X: sp.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The columns that have entries, with their least and greatest values, zeros included."""
    if X.shape[1] <= X.nnz:
        columns, places = np.arange(X.shape[1]), X.indices
    else:
        columns, places = np.unique(X.indices, return_inverse=True)
    full = np.bincount(places, minlength=len(columns)) == X.shape[0]
    least, greatest = np.where(full, np.inf, 0), np.where(full, -np.inf, 0)
    np.minimum.at(least, places, X.data)
    np.maximum.at(greatest, places, X.data)
    return columns, least, greatest


def dense_deviations(X: sp.csr_array) -> np.ndarray:
    """The standard deviation of each column that is mostly not zero, and 1 for the others."""
    dense = np.flatnonzero(2 * np.bincount(X.indices[X.data != 0]) > X.shape[0])
    deviations = np.ones(X.shape[1])
    deviations[dense] = X[:, dense].toarray().std(axis=0)
    return deviations


def from_indices(X: sp.csr_array, first_index: int) -> sp.csr_array:
    """Move `first_index`, which is 0 or 1 and no more than any index in X, to column 0."""
    shape = X.shape[0], max(1, X.shape[1] - first_index)
    return sp.csr_array((X.data, X.indices - first_index, X.indptr), shape)
