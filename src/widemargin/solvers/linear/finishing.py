"""Finishing an l2 problem's dual with the kernel solver, once few variables are free or violate.

A block spends no time in Python between steps, which on small data is most of Newton's cost.
"""

import numpy as np

from widemargin.runtime import costs
from widemargin.solvers.block import box_block
from widemargin.solvers.linear.box import BoxLoss
from widemargin.solvers.linear.lagrangian import GapTracker, Point

WHOLE = 200  # variables, up to which a block takes them all
_MOST_UNSETTLED = {True: 300, False: WHOLE}  # for a block, by whether the loss is kinked
_IN_REACH = {True: 600, False: 2 * WHOLE}  # that more descent may bring down to that
# The fall in their number that shows descent to be worth going on with. Under a squared loss every
# row that has one stays free, however long descent goes on.
_LEAST_FALL = {True: 1, False: 4}
_ROUNDS = 5
_PATIENCE = 4  # linear kernels have a low rank, so SMO soon zig-zags


def in_reach(loss: BoxLoss, before: int, unsettled: int) -> bool:
    """Whether more descent may leave few enough for `finish`, from the last two counts."""
    return 0 < unsettled <= min(before / _LEAST_FALL[loss.kinked], _IN_REACH[loss.kinked])


def keeps_digits(loss: BoxLoss) -> bool:
    """Whether inner products keep the digits that the variables' costs need."""
    _, _, low, high, curvature = loss.variables
    cost = (high - low).max() if loss.kinked else 1 / curvature.min()
    return bool(cost * (loss.design.norms.max() + 1 / loss.penalties[-1]) < 1e9)


def _solve_block(
    loss: BoxLoss, which: np.ndarray, gradient: np.ndarray, b: np.ndarray, tracker: GapTracker
) -> None:
    rows, _, low, high, curvature = loss.variables
    intercept = 1 / loss.penalties[-1] if len(loss.penalties) > loss.design.width else 0.0
    hessian = loss.design.inner_products(rows[which]) + intercept
    hessian.flat[:: len(which) + 1] += curvature[which]
    block, solved = box_block(hessian, b[which], gradient[which], low[which], high[which])
    tol = loss.scale * tracker.limits.tol * (0.1 if loss.kinked else 1)
    block.solve(tol, tracker.must_stop, costs.FINISHING_BLOCK, _PATIENCE)
    b[which] = solved


def finish(loss: BoxLoss, weights: np.ndarray, b: np.ndarray, tracker: GapTracker) -> int:
    """Solve for the variables that are free or want to move, and those next in line.

    Returns their number if they are too many, and otherwise 0.
    """
    (_, target, low, high, curvature), n = loss.variables, len(b)
    scores = loss.scores(weights) if weights.any() else 0.0
    for _ in range(_ROUNDS):
        gradient, which = target - scores - curvature * b, np.arange(n)
        if n > WHOLE:
            up, down = np.where(b < high, gradient, -np.inf), np.where(b > low, -gradient, -np.inf)
            excesses = np.maximum(up, down)
            count = int(np.count_nonzero(excesses >= 0))
            if count > _MOST_UNSETTLED[loss.kinked]:
                return count
            size = min(n, int(1.2 * count) + 30)
            which = np.argpartition(-excesses, size - 1)[:size]
        _solve_block(loss, which, gradient, b, tracker)
        combined = loss.combine(b)
        weights[:], tracker.steps = combined / loss.penalties, tracker.steps + 1
        point = Point(weights, loss.scores(weights), b, combined)
        if tracker.record(weights, *loss.objectives(point)) or len(which) == n:
            break
        scores = point.scores
    return 0
