"""Solving one block from its stored tile: SMO, helped by Newton steps where it is slow."""

import math
from collections.abc import Callable

import numpy as np

from widemargin.runtime.scratch import aligned_zeros
from widemargin.solvers.newton import newton
from widemargin.solvers.problem import HIGH, LOW, B
from widemargin.solvers.smo import WORK_ROWS, smo

_SECONDS_PER_STEP = 2.5e-10  # for each variable of the block
_SECONDS_PER_CALL = 2e-5
_PATIENCE = 20  # steps a variable that SMO has to itself
_MAX_NEWTON = 1024  # free variables; factorising more would keep Ctrl-C waiting
_MAX_TURNS = 200


class Block:
    """The variables `state`, whose kernel values are all in `tile`."""

    def __init__(self, tile: np.ndarray, state: np.ndarray, groups: int, max_steps: int) -> None:
        self._tile, self._state, self._groups, self._max_steps = tile, state, groups, max_steps
        self._work = aligned_zeros(WORK_ROWS * tile.shape[1], tile.dtype)
        self.patience = _PATIENCE
        self.steps = 0
        self.cost = 0.0

    def _smo(self, tol: float, limit: int) -> int:
        n = self._state.shape[1]
        return smo(self._tile, self._state, n, self._groups, self._work, tol, limit)

    def _newton(self) -> None:
        newton(self._tile, self._state)

    def _step(self, tol: float, allowance: int) -> bool:
        """Run SMO for no more than `allowance` steps; True if it has finished."""
        n = self._state.shape[1]
        limit = min(allowance, self._max_steps - self.steps)
        taken = self._smo(tol, limit)
        self.steps += taken
        self.cost += taken * n * _SECONDS_PER_STEP
        return taken < allowance

    def solve(self, tol: float, must_stop: Callable[[], bool], seconds: float = math.inf) -> None:
        """Work towards `tol` for a bounded time, whatever the conditioning; at most `seconds`."""
        state, n = self._state, self._state.shape[1]
        allowance, end = self.patience * n, self.cost + seconds
        for _ in range(_MAX_TURNS):
            steps = int(min(allowance, (end - self.cost) / (n * _SECONDS_PER_STEP)))
            if self._step(tol, steps) or steps < allowance or must_stop():
                return
            free = int(np.count_nonzero((state[B] > state[LOW]) & (state[B] < state[HIGH])))
            price = _SECONDS_PER_CALL + free**3 * _SECONDS_PER_STEP / 4
            if free <= _MAX_NEWTON and price / 2 < self.cost < end - price:
                self._newton()
                self.cost += price
                # From here the two methods get about equal time, so the wrong one costs little.
                allowance = min(self.patience * n, 50 + free**3 // (4 * n))
