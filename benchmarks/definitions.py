"""The kernels straight from their definitions, in the widest floats that the machine has."""

import numpy as np

NON_NEGATIVE = "chi2", "intersection"
DECAYING = "rbf", "laplacian", "matern12", "matern32", "matern52", "chi2"
BEYOND_LIBSVM = *DECAYING[1:], "intersection", "tanimoto", "cosine"


def _ratio(top, bottom):
    return top / np.where(bottom > 0, bottom, np.inf)


def _row(kind, x, Z, gamma):
    if kind == "intersection":
        return np.minimum(x, Z).sum(axis=1)
    if kind == "tanimoto":
        return _ratio(Z @ x, x @ x + (Z * Z).sum(axis=1) - Z @ x)
    if kind == "cosine":
        return _ratio(Z @ x, np.sqrt(x @ x) * np.sqrt((Z * Z).sum(axis=1)))
    if kind == "laplacian":
        return np.exp(-(gamma * abs(x - Z)).sum(axis=1))
    if kind == "chi2":
        return np.exp(-(gamma * _ratio((x - Z) ** 2, x + Z)).sum(axis=1))
    squares = (gamma * (x - Z) ** 2).sum(axis=1)
    if kind == "rbf":
        return np.exp(-squares)
    r = np.sqrt(int(kind[-2]) * squares)
    return {"matern12": 1, "matern32": 1 + r, "matern52": 1 + r + r * r / 3}[kind] * np.exp(-r)


def kernel_matrix(kind, A, B, gamma=1.0, dtype=np.float64):
    A, B = np.asarray(A, np.longdouble), np.asarray(B, np.longdouble)
    return np.array([_row(kind, x, B, gamma) for x in A], dtype).reshape(len(A), len(B))
