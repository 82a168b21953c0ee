"""Sequential minimal optimisation on one stored tile, with second-order pair selection.

A step raises b[i] and lowers b[j] by the same amount. i has the largest g among the variables
that can rise; j, among those that can fall, gives the largest gain in the objective
(Fan, Chen and Lin, 2005). Selection, step and update all read the same tile. Two groups
take steps in turn.

Steps are over-relaxed, as in successive over-relaxation: where rows are alike, the steps that
follow undo part of each one, so it pays to go beyond the pair's own optimum.
"""

import numpy as np

from widemargin.runtime.jit import compiled
from widemargin.runtime.simd import full, if_greater, lanes, largest, load, locate, maximum, store
from widemargin.solvers.problem import GROUP, HIGH, LOW, B, G

WORK_ROWS = 6
OVERSHOOT = 0.6  # of a step, times the pair's similarity; below 1, every step still gains


@compiled
def smo(
    tile: np.ndarray,
    state: np.ndarray,
    n: int,
    groups: int,
    work: np.ndarray,
    tol: float,
    max_steps: int,
) -> int:
    """Update the first n variables until their violation is at most `tol`; return the steps.

    `work` has WORK_ROWS x the tile's width, in the tile's precision. Bounds are kept there as
    masks of 0 or -inf to add to g, so that both passes of a step are free of branches.
    """
    width, vector = tile.shape[1], lanes(tile)
    g, diagonal, masks = 0, width, 2 * width
    # Only differences of g within a group matter, and they keep more digits about its multiplier.
    centre0 = centre1 = 0.0
    for k in range(n):
        if state[LOW, k] < state[B, k] < state[HIGH, k]:
            if state[GROUP, k]:
                centre1 = state[G, k]
            else:
                centre0 = state[G, k]
    for k in range(WORK_ROWS * width):
        work[k] = 0.0 if k < masks else -np.inf
    for k in range(n):
        work[g + k] = state[G, k] - (centre1 if state[GROUP, k] else centre0)
        state[G, k] -= work[g + k]
        work[diagonal + k] = tile[k, k]
        rise = masks + (2 * width if state[GROUP, k] else 0)
        work[rise + k] = 0.0 if state[B, k] < state[HIGH, k] else -np.inf
        work[rise + width + k] = 0.0 if state[B, k] > state[LOW, k] else -np.inf

    i = j = steps = group = settled = 0
    change = 0.0
    while settled < groups:
        group = groups - 1 - group
        rise = masks + 2 * width * group
        fall = rise + width

        best, where = full(work, -np.inf), full(work, 0.0)
        for k in range(0, n, vector):
            difference = load(tile, i * width + k) - load(tile, j * width + k)
            moved = load(work, g + k) - change * difference
            store(work, g + k, moved)
            moved += load(work, rise + k)
            where = if_greater(moved, best, k, where)
            best = maximum(moved, best)
        if steps >= max_steps:
            break
        i, top = locate(best, where), largest(best)

        best, widest = full(work, 0.0), full(work, 0.0)
        for k in range(0, n, vector):
            slope = maximum(top - load(work, g + k) + load(work, fall + k), 0.0)
            curvatures = (
                load(work, diagonal + k) + work[diagonal + i] - 2.0 * load(tile, i * width + k)
            )
            gain = slope * slope / maximum(curvatures, 1e-30)
            widest = maximum(slope, widest)
            where = if_greater(gain, best, k, where)
            best = maximum(gain, best)
        change = 0.0
        settled += 1
        if largest(widest) > tol and largest(best) > 0.0:
            j = locate(best, where)
            room_i, room_j = state[HIGH, i] - state[B, i], state[B, j] - state[LOW, j]
            both = np.float64(work[diagonal + i]) + work[diagonal + j]
            curvature, similarity = both - 2.0 * tile[i, j], 2.0 * tile[i, j] / both
            pull = (top - work[g + j]) * (1 + OVERSHOOT * similarity if 0 < similarity < 1 else 1)
            change = room_i if room_i < room_j else room_j
            if curvature * change > pull:
                change = pull / curvature
            state[B, i] = state[B, i] + change if change < room_i else state[HIGH, i]
            state[B, j] = state[B, j] - change if change < room_j else state[LOW, j]
            for k in (i, j):
                work[rise + k] = 0.0 if state[B, k] < state[HIGH, k] else -np.inf
                work[fall + k] = 0.0 if state[B, k] > state[LOW, k] else -np.inf
            steps += 1
            settled = 0

    for k in range(n):
        state[G, k] += work[g + k]
    return steps
