"""Foreseeing which variables will move, from the solution of a sample.

From a start at zero every variable violates, so nothing tells which to shortlist. The sample's
coefficients are too coarse to start from, but its model ranks the variables well.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from widemargin.solvers.gradient import Meter
from widemargin.solvers.problem import HIGH, LOW, B, G

_THINNING = 8
_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples spread evenly, however the rows are sorted
_ROOM = 1.6  # places on the shortlist for each variable that is foreseen to move


class Forecast(NamedTuple):
    pulls: np.ndarray  # by variable, under the sample's model; see `selection`
    size: int  # of the last shortlist

    def shortlist(self) -> tuple[np.ndarray, "Forecast"]:
        """A mask of the likelier variables, and the forecast for those. Lists halve to `size`."""
        n = len(self.pulls)
        count = n // 2 if n > 3 * self.size else self.size
        chosen = np.zeros(n, bool)
        chosen[np.argpartition(-self.pulls, count)[:count]] = True
        return chosen, Forecast(self.pulls[chosen], self.size)


def forecast(
    meter: Meter,
    rows: np.ndarray,
    state: np.ndarray,
    solve: Callable[[np.ndarray, np.ndarray], None],
    most: float,
) -> Forecast | None:
    """For one group that is all at zero, unless the shortlist would be longer than `most`."""
    some = np.flatnonzero(np.arange(len(rows)) * _GOLDEN % 1 < 1 / _THINNING)
    sample = state.take(some, axis=1)
    # Bounded variables grow in number with the rows, and free ones more slowly.
    sample[LOW : HIGH + 1] *= math.sqrt(_THINNING)
    solve(rows[some], sample)
    b = sample[B]
    used, free = b != 0, (b > sample[LOW]) & (b < sample[HIGH])
    expected = _THINNING * np.count_nonzero(used & ~free) + math.sqrt(_THINNING) * free.sum()
    if not free.any() or _ROOM * expected > most:
        return None
    excess = state[G] - meter.product(rows, rows[some[used]], b[used]) - sample[G][free].mean()
    pulls = np.where(state[HIGH] > 0, excess, -excess)
    return Forecast(pulls, max(512, int(_ROOM * np.count_nonzero(pulls > 0))))
