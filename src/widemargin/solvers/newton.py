"""Newton's method on the free variables of a block, for when SMO zig-zags among them.

In each group one free variable, the pivot, absorbs the others' changes so that the sum holds.
The others take the Newton step of the reduced problem. If that reaches a bound, the variable
there is fixed and taken out of the factorisation, and the step is repeated. A tiny ridge makes
flat directions long rather than infinite, so they end at a bound.
"""

import numpy as np

from widemargin.runtime.jit import compiled, helper, reduction
from widemargin.solvers.problem import GROUP, HIGH, LOW, B, G


@reduction
def _dot(a: np.ndarray, b: np.ndarray, count: int) -> float:
    total = 0.0
    for k in range(count):
        total += a[k] * b[k]
    return total


@helper
def _reduced(tile: np.ndarray, i: int, p: int, j: int, q: int) -> float:
    """(e_i - e_p)' K (e_j - e_q)"""
    return (np.float64(tile[i, j]) - tile[i, q]) - (np.float64(tile[p, j]) - tile[p, q])


@reduction
def _substitute_four(factor: np.ndarray, count: int) -> None:
    """Forward substitution in the four rows from `count`, which share each read of the factor."""
    r0, r1, r2, r3 = factor[count], factor[count + 1], factor[count + 2], factor[count + 3]
    for k in range(count):
        known, s0, s1, s2, s3 = factor[k], 0.0, 0.0, 0.0, 0.0
        for j in range(k):
            s0 += r0[j] * known[j]
            s1 += r1[j] * known[j]
            s2 += r2[j] * known[j]
            s3 += r3[j] * known[j]
        r0[k], r1[k] = (r0[k] - s0) / known[k], (r1[k] - s1) / known[k]
        r2[k], r3[k] = (r2[k] - s2) / known[k], (r3[k] - s3) / known[k]


@helper
def _factorise(
    tile: np.ndarray, free: np.ndarray, pivot: np.ndarray, factor: np.ndarray, unit: float
) -> int:
    """Cholesky, row by row. Variables that would make it indefinite are left out of `free`.

    `factor` has three rows to spare.
    """
    count = 0
    for first in range(0, len(free), 4):
        done, last = count, first + 4 if first + 4 < len(free) else len(free)
        for ahead in range(4):
            candidate = first + ahead if first + ahead < last else first
            for k in range(done):
                entry = _reduced(tile, free[candidate], pivot[candidate], free[k], pivot[k])
                factor[done + ahead, k] = entry
        _substitute_four(factor, done)
        for candidate in range(first, last):
            i, p, row = free[candidate], pivot[candidate], factor[count]
            for k in range(done):
                row[k] = factor[done + candidate - first, k]
            for k in range(done, count):
                entry = _reduced(tile, i, p, free[k], pivot[k])
                row[k] = (entry - _dot(row, factor[k], k)) / factor[k, k]
            ridge = unit * (abs(tile[i, i]) + abs(tile[p, p])) + 1e-300
            left = _reduced(tile, i, p, i, p) + ridge - _dot(row, row, count)
            if left > 0.01 * ridge:
                row[count] = np.sqrt(left)
                free[count], pivot[count] = i, p
                count += 1
    return count


@helper
def _remove(
    factor: np.ndarray, count: int, gone: int, cosine: np.ndarray, sine: np.ndarray
) -> None:
    """Delete a row and column: shift the later rows up, and rotate them back to a triangle."""
    for r in range(gone, count - 1):
        old, new = factor[r + 1], factor[r]
        for k in range(gone):
            new[k] = old[k]
        carry = old[gone]
        for k in range(gone, r):
            new[k] = cosine[k] * carry + sine[k] * old[k + 1]
            carry = cosine[k] * old[k + 1] - sine[k] * carry
        new[r] = np.sqrt(carry * carry + old[r + 1] * old[r + 1])
        cosine[r], sine[r] = carry / new[r], old[r + 1] / new[r]


@compiled
def _descend(
    tile: np.ndarray,
    state: np.ndarray,
    free: np.ndarray,
    pivot: np.ndarray,
    factor: np.ndarray,
    work: np.ndarray,
    unit: float,
) -> None:
    n = state.shape[1]
    step, direction, response = work[0], work[1], work[2]
    count = _factorise(tile, free, pivot, factor, unit)
    while count > 0:
        for k in range(count):
            slope = state[G, free[k]] - state[G, pivot[k]]
            step[k] = (slope - _dot(factor[k], step, k)) / factor[k, k]
        descent = _dot(step, step, count)
        for k in range(n):
            direction[k] = response[k] = 0.0
        for r in range(count - 1, -1, -1):
            value = step[r] / factor[r, r]
            row = factor[r]
            for k in range(r):
                step[k] -= value * row[k]
            direction[free[r]] = value
            direction[pivot[r]] -= value
            i, p = tile[free[r]], tile[pivot[r]]
            for k in range(n):  # equal rows must cancel exactly, since their step is very long
                response[k] += value * (np.float64(i[k]) - p[k])

        curvature = _dot(direction, response, n)
        length, blocking = descent / curvature if curvature > 0.0 else np.inf, -1
        for k in range(n):
            if direction[k] != 0.0:
                room = (state[HIGH if direction[k] > 0.0 else LOW, k] - state[B, k]) / direction[k]
                if room < length:
                    length, blocking = room, k
        if not (descent > 0.0 and length < np.inf):
            return
        for k in range(n):
            b = state[B, k] + length * direction[k]
            b = state[LOW, k] if b < state[LOW, k] else b
            state[B, k] = state[HIGH, k] if b > state[HIGH, k] else b
            state[G, k] -= length * response[k]
        if blocking < 0:
            return
        state[B, blocking] = state[HIGH if direction[blocking] > 0.0 else LOW, blocking]

        gone = 0
        while gone < count and free[gone] != blocking:
            gone += 1
        if gone == count:  # a pivot; the next call chooses another
            return
        _remove(factor, count, gone, step, direction)
        count -= 1
        for k in range(gone, count):
            free[k], pivot[k] = free[k + 1], pivot[k + 1]


def newton(tile: np.ndarray, state: np.ndarray) -> None:
    """Move the free variables towards their joint optimum. The objective never worsens."""
    room = np.minimum(state[B] - state[LOW], state[HIGH] - state[B])
    second = state[GROUP] > 0
    pivots = np.array([np.where(second, -1, room).argmax(), np.where(second, room, -1).argmax()])
    free = np.flatnonzero(room > 0)
    pivot = pivots[second[free].astype(np.intp)]
    free, pivot = free[free != pivot], pivot[free != pivot]
    factor, work = np.empty((len(free) + 3, len(free))), np.empty((3, state.shape[1]))
    _descend(tile, state, free, pivot, factor, work, 64 * float(np.finfo(tile.dtype).eps))
