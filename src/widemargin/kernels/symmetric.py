"""The product of some rows' own square of K, from half of its values."""

from collections.abc import Callable
from functools import partial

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


def symmetric_product(
    gram: Gram,
    room: Callable[[int], np.ndarray],
    rows: np.ndarray,
    weights: np.ndarray,
    pool: ThreadPool,
) -> np.ndarray:
    """K[rows, rows] @ weights. Threads take pieces, whose sums are added in a fixed order.

    `room(side)` gives the calling thread's space for a piece.
    """

    def multiply(own: slice, other: slice) -> tuple[np.ndarray, np.ndarray]:
        pool.checkpoint()
        piece = room(SIDE)
        gram.rectangle(rows[other], rows[own], piece, ThreadPool())
        across, down = np.empty(len(rows[own])), np.zeros(len(rows[other]))
        _both_ways(piece, weights[own], weights[other], across, down)
        return across, down

    out = np.zeros(len(rows))
    parts = [slice(first, first + SIDE) for first in range(0, len(rows), SIDE)]
    for count, own in enumerate(parts, 1):
        sums = pool.fan_out(partial(multiply, own), parts[:count])
        for other, (across, down) in zip(parts, sums, strict=False):
            out[own] += across
            if other is not own:
                out[other] += down
    return out
