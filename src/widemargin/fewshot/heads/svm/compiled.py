"""The solver's linear system on a CPU. Only the free variables are stored or worked on."""

import numpy as np

from widemargin.runtime import simd
from widemargin.runtime.jit import compiled, helper

_LANES = simd.LANES[np.float64]


@helper
def _padded(size: int) -> int:
    return (size + _LANES - 1) // _LANES * _LANES


@helper
def _subtract(M: np.ndarray, i: int, width: int, factor: float, row: np.ndarray) -> None:
    """Take `factor * row` from row i of the upper triangle. What lies below it is scratch."""
    for j in range(i // _LANES * _LANES, width, _LANES):
        simd.store(M, i * width + j, simd.load(M, i * width + j) - factor * simd.load(row, j))


@helper
def _invert(M: np.ndarray, size: int, pivots: np.ndarray) -> None:
    """The sweep operator, in place. With a singular K, the result must be exactly symmetric."""
    width = _padded(size)
    pivots[size:width] = 0
    for p in range(size):
        for j in range(size):
            pivots[j] = M[min(j, p) * width + max(j, p)]
        reciprocal = 1 / pivots[p]
        for i in range(size):
            _subtract(M, i, width, pivots[i] * reciprocal, pivots)
        for j in range(size):
            M[min(j, p) * width + max(j, p)] = pivots[j] * reciprocal
        M[p * width + p] = -reciprocal
    for i in range(size):
        for j in range(i, size):
            M[i * width + j] = M[j * width + i] = -M[i * width + j]


@helper
def _eliminate(M: np.ndarray, size: int) -> None:
    """Leave T in the upper triangle, where M = T' diag(T)^-1 T."""
    width = _padded(size)
    for p in range(size):
        row = M[p * width :]
        for i in range(p + 1, size):
            _subtract(M, i, width, row[i] / row[p], row)


@compiled
def _factorise(
    K: np.ndarray,
    D: np.ndarray,
    free: np.ndarray,
    members: np.ndarray,
    sizes: np.ndarray,
    inverses: np.ndarray,
    schur: np.ndarray,
    scratch: np.ndarray,
) -> None:
    episodes, classes, n = D.shape
    for b in range(episodes):
        S = schur[b]
        for c in range(classes):
            rows, M, size = members[b, c], inverses[b, c], 0
            for i in range(n):
                if free[b, c, i]:
                    rows[size] = i
                    size += 1
            sizes[b, c], width = size, _padded(size)
            for i in range(size):
                for j in range(width):
                    M[i * width + j] = K[b, rows[i], rows[j]] if j < size else 0.0
                M[i * width + i] += D[b, c, rows[i]]
            _invert(M, size, scratch)
            for i in range(size):
                for j in range(i, size):
                    S[rows[i] * _padded(n) + rows[j]] += M[i * width + j]
        _eliminate(S, n)


@compiled
def _solve(
    members: np.ndarray,
    sizes: np.ndarray,
    inverses: np.ndarray,
    schur: np.ndarray,
    scratch: np.ndarray,
    R: np.ndarray,
    X: np.ndarray,
    v: np.ndarray,
) -> None:
    """On entry, v holds minus the wanted sums."""
    episodes, classes, n = R.shape
    packed, product = scratch[:n], scratch[n:]
    for b in range(episodes):
        S, u, width = schur[b], v[b, 0], _padded(n)
        for last in range(2):  # with v = 0, to find v; then with v
            for c in range(classes):
                rows, size = members[b, c], sizes[b, c]
                for j in range(size):
                    packed[j] = R[b, c, rows[j]] - last * u[rows[j]]
                M, stride = inverses[b, c], _padded(size)
                for first in range(0, size, _LANES):
                    total = simd.full(M, 0.0)
                    for j in range(size):
                        total += simd.load(M, j * stride + first) * packed[j]
                    simd.store(product, first, total)
                for i in range(size):
                    if last:
                        X[b, c, rows[i]] = product[i]
                    else:
                        u[rows[i]] += product[i]
            if not last:
                _substitute(S, width, u)


@helper
def _substitute(T: np.ndarray, width: int, u: np.ndarray) -> None:
    for p in range(len(u)):
        row, rest, factor = T[p * width + p + 1 :], u[p + 1 :], u[p] / T[p * width + p]
        for j in range(len(rest)):
            rest[j] -= factor * row[j]
    for p in range(len(u) - 1, -1, -1):
        row, rest, total = T[p * width + p + 1 :], u[p + 1 :], u[p]
        for j in range(len(rest)):
            total -= row[j] * rest[j]
        u[p] = total / T[p * width + p]


class CompiledSystem:
    """A `method.KKTSystem` for NumPy arrays. Each class's inverse is packed, with padded rows."""

    def __init__(self, K: np.ndarray, D: np.ndarray, free: np.ndarray) -> None:
        episodes, classes, n = D.shape
        entries = n * (n + _LANES)
        self._factors = (
            np.empty(D.shape, np.uint32),
            np.empty((episodes, classes), np.intp),
            np.empty((episodes, classes, entries)),
            np.zeros((episodes, entries)),
            np.empty(2 * n + _LANES),
        )
        K, D, free = map(np.ascontiguousarray, (K, D, free))
        _factorise(K, D, free, *self._factors)

    def solve(self, R: np.ndarray, s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        X, v = np.zeros(R.shape), np.ascontiguousarray(-s)
        _solve(*self._factors, np.ascontiguousarray(R), X, v)
        return X, v
