"""Which variables to work on next.

A variable's *pull* is how far its g lies beyond its group's level, in a direction in which it
may move. It is positive for violators, zero or more for free variables, and negative for those
that rest at a bound.
"""

from collections.abc import Callable

import numpy as np

from widemargin.runtime.jit import compiled, reduction
from widemargin.solvers.problem import GROUP, HIGH, LOW, B, G

_FAR = 1e30
_FEW_FREE = 300  # cannot damp the swing of g from one round to the next
_ALL_FREE = 0.7  # the free variables all join a block if they fill no more of it than this
_NEIGHBOURS = 0.8  # otherwise, the share of it that is taken from one place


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
def _measure_pulls(
    state: np.ndarray, level0: float, level1: float, scale: float, pulls: np.ndarray
) -> int:
    unsettled = 0
    for k in range(state.shape[1]):
        excess = (state[G, k] - (level1 if state[GROUP, k] else level0)) * scale
        up = excess if state[B, k] < state[HIGH, k] else -_FAR
        down = -excess if state[B, k] > state[LOW, k] else -_FAR
        pull = up if up > down else down
        pulls[0, k], pulls[1, k], pulls[2, k] = up, down, pull
        unsettled += pull >= 0.0
    return unsettled


@compiled
def _average(pulls: np.ndarray, last: np.ndarray, out: np.ndarray) -> None:
    for side in range(2):
        for k in range(out.shape[1]):
            now, before = pulls[side, k], last[side, k]
            out[side, k] = (now + before) / 2 if (now > -_FAR / 2) & (before > -_FAR / 2) else now
    for k in range(out.shape[1]):
        out[2, k] = out[0, k] if out[0, k] > out[1, k] else out[1, k]


@compiled
def _prioritise(pulls: np.ndarray, taken: np.ndarray, seed: int, keys: np.ndarray) -> None:
    """Priority sampling: the largest keys are a sample of the violators, weighted by pull."""
    for k in range(len(keys)):
        # Multiples of the golden ratio spread evenly, however the rows happen to be sorted.
        chance = np.float32(np.uint32(np.uint32(k + seed) * np.uint32(2654435769))) + np.float32(1)
        key = pulls[k] / chance if pulls[k] > 0 else pulls[k]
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


class Survey:
    """Where a state stands, and the choices that follow from it.

    While most variables go straight to a bound, each round overshoots, and its violators all lie
    on one side. Few of those can move together. So choices follow the mean of these pulls and
    those of the `last` survey, which favours the variables that violate whichever way g swings.
    """

    def __init__(self, state: np.ndarray, groups: int, last: "Survey | None" = None) -> None:
        self._state, self._groups = state, groups
        self.violation, self.free, self._worst_group = 0.0, 0, 0
        levels = [0.0, 0.0]
        for group in range(groups):
            top, bottom, total, free = _extremes(state, group)
            if top - bottom > self.violation:
                self.violation, self._worst_group = top - bottom, group
            # Where one side is empty nothing can move, and every pull comes out far below zero.
            levels[group] = total / free if free else (top + bottom) / 2
            self.free += free
        pulls = np.empty((3, state.shape[1]), np.float32)  # upward, downward, the larger
        scale = 1 / self.violation if self.violation else 1.0
        self.unsettled = _measure_pulls(state, levels[0], levels[1], scale, pulls)
        self._pulls, self._present = pulls, pulls[:2]
        if last is not None and self.free <= _FEW_FREE:
            self._pulls = np.empty_like(pulls)
            _average(pulls, last._pulls, self._pulls)

    def _with_worst_pair(self, chosen: np.ndarray) -> np.ndarray:
        """Any choice that holds the most violating pair makes progress."""
        pulls = self._present
        if self._groups > 1:
            pulls = np.where(self._state[GROUP] == self._worst_group, pulls, -_FAR)
        chosen[pulls.argmax(axis=1)] = True
        return chosen

    def shortlist_size(self) -> int:
        """Room for the free variables, the violators, and those likely to become violators."""
        return int(1.3 * self.free + 3 * max(0, self.unsettled - self.free))

    def shortlist(self, size: int) -> np.ndarray:
        """A mask of at most `size` variables with the strongest pull."""
        return self._with_worst_pair(_largest(self._pulls[2], size - 2))

    def block(
        self, size: int, seed: int, similarity: Callable[[np.ndarray, int], np.ndarray]
    ) -> np.ndarray:
        """A mask of at most `size` variables that can make much progress together.

        Violators are sampled, because the very worst tend to be near copies of each other.
        The free variables come too, since they must make way for any that enters. Where there
        are too many, the block centres on one place: the slow errors of a kernel system are
        local, and a block of neighbours removes them at once.
        """
        state, pulls = self._state, self._pulls[2]
        if self.free <= _ALL_FREE * size:
            chosen = (state[B] > state[LOW]) & (state[B] < state[HIGH])
        else:
            chosen = pulls >= 0
            among = np.flatnonzero(chosen)
            keys = similarity(among, int(pulls.argmax())) * np.sqrt(np.sqrt(pulls[among]))
            chosen[among] = _largest(keys, int(_NEIGHBOURS * size))
        keys = np.empty(len(chosen), np.float32)
        # A step needs a riser and a faller from one group, so each kind gets its own share.
        kinds = [(group, side) for group in range(self._groups) for side in range(2)]
        for done, (group, side) in enumerate(kinds):
            taken = chosen if self._groups == 1 else chosen | (state[GROUP] != group)
            _prioritise(self._pulls[side], taken, seed * 40503, keys)
            room = size - 2 - int(np.count_nonzero(chosen))
            chosen |= _largest(keys, room // (len(kinds) - done))
        return self._with_worst_pair(chosen)
