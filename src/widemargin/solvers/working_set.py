"""Working set selection.

A variable's *excess* is how far its g lies beyond its group's multiplier, in a direction in which
it may move. It is positive for violators, zero or more for free variables, and negative for those
that rest at a bound.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from widemargin.runtime.jit import compiled, reduction
from widemargin.solvers.problem import FLOAT32_SIDE, GROUP, HIGH, LOW, B, G, is_free
from widemargin.solvers.run import Run

LARGEST_ACTIVE = 0.75  # a larger active set, as a share of the variables, is not worth its copy
_STEEPEST = 4  # a large set shrinks by no more at once, so that near misses are caught cheaply
_FAR = 1e30
_FEW_FREE = 300  # cannot damp the swing of g from one round to the next
_ALL_FREE = 0.7  # the free variables all join a block if they fill no more of it than this
_NEIGHBOURS = 0.8  # otherwise, the share of it that is taken from one place
_ROOM = 1.8  # places for each free variable, to which a block grows if it can then hold them all
_ALONE_SIDE = 2.2  # as `FLOAT32_SIDE`, for a problem that has the memory of two


@reduction
def _extremes(state: np.ndarray, group: int) -> tuple[float, float, float, int]:
    top, bottom, total, free = -_FAR, -_FAR, 0.0, 0
    for k in range(state.shape[1]):
        g, member = state[G, k], state[GROUP, k] == group
        rises = member & (state[B, k] < state[HIGH, k])
        falls = member & (state[B, k] > state[LOW, k])
        up, down = g if rises else -_FAR, -g if falls else -_FAR
        top = up if up > top else top
        bottom = down if down > bottom else bottom
        total += g if rises & falls else 0.0
        free += rises & falls
    return top, -bottom, total, free


@compiled
def _measure_excesses(
    state: np.ndarray, multiplier0: float, multiplier1: float, scale: float, excesses: np.ndarray
) -> int:
    unsettled = 0
    for k in range(state.shape[1]):
        excess = (state[G, k] - (multiplier1 if state[GROUP, k] else multiplier0)) * scale
        up = excess if state[B, k] < state[HIGH, k] else -_FAR
        down = -excess if state[B, k] > state[LOW, k] else -_FAR
        larger = up if up > down else down
        excesses[0, k], excesses[1, k], excesses[2, k] = up, down, larger
        unsettled += larger >= 0.0
    return unsettled


@compiled
def _average(excesses: np.ndarray, last: np.ndarray, out: np.ndarray) -> None:
    for side in range(2):
        for k in range(out.shape[1]):
            now, before = excesses[side, k], last[side, k]
            out[side, k] = (now + before) / 2 if (now > -_FAR / 2) & (before > -_FAR / 2) else now
    for k in range(out.shape[1]):
        out[2, k] = out[0, k] if out[0, k] > out[1, k] else out[1, k]


@compiled
def _prioritise(excesses: np.ndarray, taken: np.ndarray, seed: int, keys: np.ndarray) -> None:
    """Priority sampling: the largest keys are a sample of the violators, weighted by excess."""
    for k in range(len(keys)):
        # Multiples of the golden ratio spread evenly, however the rows happen to be sorted.
        chance = np.float32(np.uint32(np.uint32(k + seed) * np.uint32(2654435769))) + np.float32(1)
        key = excesses[k] / chance if excesses[k] > 0 else excesses[k]
        keys[k] = np.float32(-_FAR) if taken[k] else key


def _largest(keys: np.ndarray, count: int) -> np.ndarray:
    """A mask of the `count` largest keys, less any that tie with the next."""
    if count >= len(keys):
        return keys > -_FAR
    contenders = keys
    if count >= 64 and len(keys) > 8 * count:  # a sample rules out most keys at little cost
        sample = keys[:: count // 16]
        above = keys[keys > np.partition(sample, -32)[-32]]
        contenders = above if len(above) > count else keys
    return keys > np.partition(contenders, -count - 1)[-count - 1]


class Violations:
    """The excesses of a state, and the working sets that follow from them.

    `largest` is its violation, and `unsettled` counts the variables that are free or violate.

    While most variables go straight to a bound, each round overshoots, and its violators all lie
    on one side. Few of those can move together. So choices follow the mean of these excesses and
    those of the `last` round, which favours the variables that violate whichever way g swings.
    """

    def __init__(self, state: np.ndarray, groups: int, last: "Violations | None" = None) -> None:
        self._state, self._groups = state, groups
        self.largest, self.free, self._worst_group = 0.0, 0, 0
        multipliers = [0.0, 0.0]
        for group in range(groups):
            top, bottom, total, free = _extremes(state, group)
            if top - bottom > self.largest:
                self.largest, self._worst_group = top - bottom, group
            # Where one side is empty nothing can move, and every excess is far below zero.
            multipliers[group] = total / free if free else (top + bottom) / 2
            self.free += free
        excesses = np.empty((3, state.shape[1]), np.float32)  # upward, downward, the larger
        scale = 1 / self.largest if self.largest else 1.0
        self.unsettled = _measure_excesses(state, multipliers[0], multipliers[1], scale, excesses)
        self._excesses, self._present = excesses, excesses[:2]  # the first may become a mean
        if last is not None and self.free <= _FEW_FREE:
            self._excesses = np.empty_like(excesses)
            _average(excesses, last._excesses, self._excesses)

    @property
    def excesses(self) -> np.ndarray:
        """By variable, in units of the `largest` violation."""
        return self._excesses[2]

    def _with_worst_pair(self, chosen: np.ndarray) -> np.ndarray:
        """Any choice that holds the most violating pair makes progress."""
        excesses = self._present
        if self._groups > 1:
            excesses = np.where(self._state[GROUP] == self._worst_group, excesses, -_FAR)
        chosen[excesses.argmax(axis=1)] = True
        return chosen

    def active_size(self) -> int:
        """Room for the free variables, the violators, and those likely to become violators."""
        return int(1.3 * self.free + 3 * max(0, self.unsettled - self.free))

    def active_set(self, size: int) -> np.ndarray:
        """A mask of at most `size` variables with the largest excess."""
        return self._with_worst_pair(_largest(self._excesses[2], size - 2))

    def block(
        self, size: int, seed: int, similarity: Callable[[np.ndarray, int], np.ndarray]
    ) -> np.ndarray:
        """A mask of at most `size` variables that can make much progress together.

        Violators are sampled, because the very worst tend to be near copies of each other.
        The free variables come too, since they must make way for any that enters. Where there
        are too many, the block centres on one place: the slow errors of a kernel system are
        local, and a block of neighbours removes them at once.
        """
        state, excesses = self._state, self._excesses[2]
        if self.free <= _ALL_FREE * size:
            chosen = is_free(state)
        else:
            chosen = excesses >= 0
            among = np.flatnonzero(chosen)
            keys = similarity(among, int(excesses.argmax())) * np.sqrt(np.sqrt(excesses[among]))
            chosen[among] = _largest(keys, int(_NEIGHBOURS * size))
        keys = np.empty(len(chosen), np.float32)
        # A step needs a riser and a faller from one group, so each kind gets its own share.
        kinds = [(group, side) for group in range(self._groups) for side in range(2)]
        for done, (group, side) in enumerate(kinds):
            taken = chosen if self._groups == 1 else chosen | (state[GROUP] != group)
            _prioritise(self._excesses[side], taken, seed * 40503, keys)
            room = size - 2 - int(np.count_nonzero(chosen))
            chosen |= _largest(keys, room // (len(kinds) - done))
        return self._with_worst_pair(chosen)


def _largest_tile(run: Run, now: Violations) -> int:
    """Where many variables are free, a few rounds on large tiles beat many on the usual ones."""
    gram, limits = run.gram, run.limits
    computes = gram.precision is np.float32 and not (limits.memory or gram.source.accelerator)
    if computes and now.free > _ALL_FREE * limits.max_block:
        return int(limits.max_block * (_ALONE_SIDE if limits.alone else FLOAT32_SIDE))
    return min(limits.max_block, 2 * run.block_size)


class Forecast(NamedTuple):
    """The excesses under a sample's model, which choose the first active sets from a cold start."""

    excesses: np.ndarray
    size: int  # of the innermost set; the outer ones halve their way down to it

    def active_set(self) -> tuple[np.ndarray, "Forecast"]:
        """A mask of the likelier variables, and the forecast for those."""
        n = len(self.excesses)
        count = n // 2 if n > 3 * self.size else self.size
        chosen = np.zeros(n, bool)
        chosen[np.argpartition(-self.excesses, count)[:count]] = True
        return chosen, Forecast(self.excesses[chosen], self.size)


class WorkingSet(NamedTuple):
    """The variables that a round improves, and those that it holds."""

    inside: np.ndarray
    outside: np.ndarray
    is_block: bool  # whether one tile holds those inside
    is_complete: bool  # whether they include every variable that is likely to move
    forecast: Forecast | None  # for those inside


def similarity_in(run: Run, rows: np.ndarray) -> Callable[[np.ndarray, int], np.ndarray]:
    """The kernel values between some variables and one."""
    return lambda among, one: run.gram.product(rows[among], rows[one : one + 1], np.ones(1))


def select(run: Run, rows: np.ndarray, now: Violations, forecast: Forecast | None) -> WorkingSet:
    """An active set, if that leaves enough out; otherwise everything, or a block."""

    n, limits, complete, inner = len(rows), run.limits, True, None
    one_tile = _largest_tile(run, now)
    size = max(now.active_size(), min(limits.block // 4, one_tile))
    if n // _STEEPEST > max(2 * size, limits.max_block):
        size = n // _STEEPEST
    if forecast is not None and forecast.size < LARGEST_ACTIVE * n:
        chosen, inner = forecast.active_set()
    elif size < LARGEST_ACTIVE * n and limits.shrinking:
        chosen = now.active_set(size)
    elif n <= one_tile:
        chosen = np.ones(n, bool)
    else:
        size = run.block_size
        if now.free <= _ALL_FREE * one_tile and not run.gram.source.accelerator:
            size = min(one_tile, max(size, int(_ROOM * now.free)))
        chosen, complete = now.block(size, run.rounds, similarity_in(run, rows)), False
    inside = np.flatnonzero(chosen)
    return WorkingSet(inside, np.flatnonzero(~chosen), len(inside) <= one_tile, complete, inner)
