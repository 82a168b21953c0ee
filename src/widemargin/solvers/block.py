"""Solving one block from its stored tile: SMO, helped by Newton steps where it is slow."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from widemargin.kernels.gram import tile_width
from widemargin.runtime import costs
from widemargin.runtime.scratch import aligned_zeros
from widemargin.solvers.counting import CountingGram, is_cheap
from widemargin.solvers.newton import newton
from widemargin.solvers.problem import GROUP, HIGH, LOW, STATE_ROWS, B, Limits, is_free
from widemargin.solvers.run import Run
from widemargin.solvers.smo import WORK_ROWS, smo
from widemargin.solvers.stopping import must_stop
from widemargin.solvers.working_set import WorkingSet

UNBOUNDED = 1e150
_PATIENCE = 20  # steps for each variable that SMO takes before Newton's method may help
_MAX_NEWTON = 1024  # free variables; factorising more would keep Ctrl-C waiting
_MAX_TURNS = 200
_FIRST_BLOCK = 512  # blocks double from here, so that easy problems never pay for a large tile
_INNER_TOL = 0.1  # of the violation over all variables; the others will spoil anything finer
_POLISHED = 200  # times finer than tol


class Block:
    """The variables of a `state`, with all their kernel values at hand.

    `steps(tol, limit)` runs SMO on them and returns its steps; `tile()` gives the values.
    """

    def __init__(
        self,
        state: np.ndarray,
        steps: Callable[[float, int], int],
        tile: Callable[[], np.ndarray],
        max_steps: int = 2**62,
    ) -> None:
        self._state, self._smo, self._tile, self._max_steps = state, steps, tile, max_steps
        self.steps, self.seconds = 0, 0.0

    @classmethod
    def on_tile(
        cls, tile: np.ndarray, state: np.ndarray, groups: int, max_steps: int = 2**62
    ) -> "Block":
        work = aligned_zeros(WORK_ROWS * tile.shape[1], tile.dtype)
        steps = partial(smo, tile, state, state.shape[1], groups, work)
        return cls(state, steps, lambda: tile, max_steps)

    def solve(
        self,
        tol: float,
        interrupted: Callable[[], bool],
        seconds: float = math.inf,
        patience: int = _PATIENCE,
    ) -> None:
        """Work towards `tol` for a bounded time, whatever the conditioning; at most `seconds`."""
        n = self._state.shape[1]
        most = min(patience * n, int(costs.LONGEST_CALL / (n * costs.SMO_VARIABLE)))
        allowance, end = most, self.seconds + seconds
        for _ in range(_MAX_TURNS):
            limit = int(min(allowance, (end - self.seconds) / (n * costs.SMO_VARIABLE)))
            taken = self._smo(tol, min(limit, self._max_steps - self.steps))
            self.steps += taken
            self.seconds += taken * n * costs.SMO_VARIABLE
            if taken < allowance or interrupted():
                return
            free = int(np.count_nonzero(is_free(self._state)))
            cost = costs.block_newton(free)
            if free <= _MAX_NEWTON and cost / 2 < self.seconds < end - cost:
                newton(self._tile(), self._state)
                self.seconds += cost
                # From here the two methods get about equal time, so the wrong one costs little.
                allowance = min(most, 50 + free**3 // (4 * n))


def box_block(hessian: np.ndarray, *fields: np.ndarray) -> tuple[Block, np.ndarray]:
    """A block for a quadratic over a box with no fixed sum, and the view of its b.

    The `fields` are b, g, low and high. One more variable, unbounded and with no kernel values,
    takes up the sum.
    """
    n = len(hessian)
    tile, state = np.zeros((n + 1, tile_width(n + 1, np.float64))), np.zeros((STATE_ROWS, n + 1))
    tile[:n, :n], state[B:GROUP, :n] = hessian, fields
    state[LOW, n], state[HIGH, n] = -UNBOUNDED, UNBOUNDED
    return Block.on_tile(tile, state, 1), state[B, :n]


def first_block_size(gram: CountingGram, rows: np.ndarray, limits: Limits) -> int:
    largest = min(limits.block, limits.max_block)
    cheap = gram.tile_seconds(rows) < costs.CHEAP_TILE or is_cheap(gram.source, rows)
    return largest if cheap or gram.source.accelerator else min(_FIRST_BLOCK, largest)


def solve_block(
    run: Run, rows: np.ndarray, state: np.ndarray, chosen: WorkingSet, violation: float, stuck: bool
) -> None:
    """Improve the `state` of the chosen variables, as far as the rest of the problem warrants."""
    gram, rows, began = run.gram, rows[chosen.inside], run.gram.seconds
    # `tol` would end the descent; `enough` is all that is useful while the others will still move.
    # Where SMO zig-zags, the violation dips and rises again, and says little.
    enough = 0.0 if stuck and chosen.is_complete else _INNER_TOL * violation
    tol = run.resolution.tol if chosen.is_complete else run.resolution.tol / 2

    def interrupted() -> bool:
        run.resolution = run.resolution_at(rows, state[B], state[B])
        return must_stop(run, 0.0) or run.resolution.tol > 4 * max(tol, enough)

    block = Block.on_tile(gram.tile(rows), state, run.groups, run.limits.max_steps - run.steps)
    block.solve(max(tol, enough), interrupted)
    if chosen.is_complete and not run.stopped:
        # Finishing now may save another round or two, so spend what they would cost.
        update = gram.product_seconds(len(chosen.outside), len(rows) // 2)
        another = gram.seconds - began + update + costs.ROUND
        spare = another + (costs.POLISH if run.limits.polish else another)
        finest = tol / _POLISHED if run.limits.polish else tol
        block.solve(finest, interrupted, min(spare, costs.LONGEST_CALL))
    run.steps += block.steps
    gram.seconds += block.seconds
    run.block_size = min(2 * run.block_size, run.limits.block, run.limits.max_block)
