"""Finishing an l2 problem's dual with the kernel solver, once few variables are unsettled.

A block spends no time in Python between steps, which on small data is most of Newton's cost.
"""

import numpy as np

from widemargin.kernels.base import tile_width
from widemargin.solvers.block import Block
from widemargin.solvers.linear.box import UNBOUNDED, BoxLoss
from widemargin.solvers.linear.lagrangian import Point, Referee
from widemargin.solvers.problem import GROUP, LOW, B

WHOLE = 200  # variables, up to which a block takes them all
_MOST_UNSETTLED = {True: 300, False: WHOLE}  # by whether the loss is kinked
_ROUNDS = 5
_SECONDS = 2e-3  # for a block
_PATIENCE = 4  # linear kernels have a low rank, so SMO soon zig-zags


def keeps_digits(loss: BoxLoss) -> bool:
    """Whether inner products keep the digits that the variables' costs need."""
    _, _, low, high, bend = loss.variables
    cost = (high - low).max() if loss.kinked else 1 / bend.min()
    return bool(cost * (loss.design.norms.max() + 1 / loss.penalties[-1]) < 1e9)


def _solve_block(
    loss: BoxLoss, which: np.ndarray, pulls: np.ndarray, b: np.ndarray, referee: Referee
) -> None:
    """An extra variable with no kernel values takes up the sum, which is free here."""
    (rows, _, low, high, bend), n = loss.variables, len(which)
    tile, state = np.zeros((n + 1, tile_width(n + 1, np.float64))), np.zeros((5, n + 1))
    intercept = 1 / loss.penalties[-1] if len(loss.penalties) > loss.design.width else 0.0
    np.add(loss.design.inner_products(rows[which]), intercept, out=tile[:n, :n])
    tile[:n].flat[:: tile.shape[1] + 1] += bend[which]
    state[B:GROUP, :n] = b[which], pulls[which], low[which], high[which]
    state[LOW:GROUP, n] = -UNBOUNDED, UNBOUNDED
    block = Block(tile, state, 1, 2**62)
    block.patience = _PATIENCE
    tol = loss.scale * referee.limits.tol * (0.1 if loss.kinked else 1)
    block.solve(tol, referee.must_stop, _SECONDS)
    b[which] = state[B, :n]


def settle(loss: BoxLoss, weights: np.ndarray, b: np.ndarray, referee: Referee) -> int:
    """Solve for the variables that are free or want to move, and those next in line.

    Returns their number if they are too many, and otherwise 0.
    """
    (_, target, low, high, bend), n = loss.variables, len(b)
    scores = loss.scores(weights) if weights.any() else 0.0
    for _ in range(_ROUNDS):
        pulls, which = target - scores - bend * b, np.arange(n)
        if n > WHOLE:
            up, down = np.where(b < high, pulls, -np.inf), np.where(b > low, -pulls, -np.inf)
            urges = np.maximum(up, down)
            count = int(np.count_nonzero(urges >= 0))
            if count > _MOST_UNSETTLED[loss.kinked]:
                return count
            size = min(n, int(1.2 * count) + 30)
            which = np.argpartition(-urges, size - 1)[:size]
        _solve_block(loss, which, pulls, b, referee)
        pulled = loss.pull(b)
        weights[:], referee.steps = pulled / loss.penalties, referee.steps + 1
        point = Point(weights, loss.scores(weights), b, pulled)
        if referee.judge(weights, *loss.objectives(point)) or len(which) == n:
            break
        scores = point.scores
    return 0
