"""The product of some rows' own square of K, from half of its values."""

from collections.abc import Callable, Iterable

import numpy as np

from widemargin.kernels.gram import Gram
from widemargin.runtime.jit import reduction
from widemargin.runtime.threads import ThreadPool

SIDE = 512  # of a piece


@reduction
def _both_ways(
    piece: np.ndarray, left: np.ndarray, right: np.ndarray, across: np.ndarray, down: np.ndarray
) -> None:
    """across = piece @ right, and down += left @ piece."""
    for j in range(len(left)):
        row, weight, total = piece[j], left[j], 0.0
        for i in range(len(right)):
            total += row[i] * right[i]
            down[i] += weight * row[i]
        across[j] = total


def strip(
    gram: Gram,
    room: Callable[[int], np.ndarray],
    rows: np.ndarray,
    weights: np.ndarray,
    first: int,
    pool: ThreadPool,
) -> np.ndarray:
    """What the SIDE rows from `first` add to the sums of themselves and all the rows before them.

    Threads take pieces. `room(side)` gives the calling thread's space for one.
    """
    own = slice(first, first + SIDE)

    def multiply(other: slice) -> tuple[np.ndarray, np.ndarray]:
        pool.checkpoint()
        piece = room(SIDE)
        gram.rectangle(rows[other], rows[own], piece, ThreadPool())
        across, down = np.empty(len(rows[own])), np.zeros(len(rows[other]))
        _both_ways(piece, weights[own], weights[other], across, down)
        return across, down

    others = [slice(start, start + SIDE) for start in range(0, first + 1, SIDE)]
    across, down = zip(*pool.fan_out(multiply, others), strict=True)
    return np.concatenate([*down[:-1], sum(across)])


def add_strips(strips: Iterable[np.ndarray], count: int) -> np.ndarray:
    """The product on `count` rows. The strips must come in order, which fixes the rounding."""
    out = np.zeros(count)
    for sums in strips:
        out[: len(sums)] += sums
    return out


def symmetric_product(
    gram: Gram,
    room: Callable[[int], np.ndarray],
    rows: np.ndarray,
    weights: np.ndarray,
    pool: ThreadPool,
) -> np.ndarray:
    """K[rows, rows] @ weights"""
    strips = (strip(gram, room, rows, weights, first, pool) for first in range(0, len(rows), SIDE))
    return add_strips(strips, len(rows))
