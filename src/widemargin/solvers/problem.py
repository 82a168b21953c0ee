"""The one dual problem that every formulation becomes.

    maximise  target'b - b'Kb / 2    subject to    low <= b <= high,

with the sum of b over each of one or two groups held at its value in the starting point.

The gradient is g = target - Kb. A variable is *free* if it is at neither bound. A point is optimal
when, within each group, no variable that can rise has a larger g than one that can fall. The
*violation* is the largest such excess; it is the measure to which LIBSVM applies `tol`. The value
of g between the two kinds is the Lagrange *multiplier* of the group's sum.
"""

import math
from typing import Any, NamedTuple

import numpy as np

# The rows of a *state*, the float64 array in which solvers keep a column for each variable.
B, G, LOW, HIGH, GROUP, TARGET = range(6)
STATE_ROWS = 6


class Problems(NamedTuple):
    """A batch of problems on the same Gram matrix, with their variables end to end."""

    rows: np.ndarray  # the rows of the Gram matrix that the batch uses
    starts: np.ndarray  # problem p has the variables starts[p] : starts[p + 1]
    members: np.ndarray  # by variable, its place in `rows`; neighbours may share a row
    state: np.ndarray  # b must be within its bounds; g is the solver's to compute
    groups: int = 1

    def owners(self) -> np.ndarray:
        """By variable, its problem."""
        return np.arange(len(self.starts) - 1).repeat(self.starts[1:] - self.starts[:-1])

    def one(self, problem: int) -> tuple[slice, np.ndarray, np.ndarray]:
        """A problem's variables, the row of each, and a copy of their state."""
        part = slice(self.starts[problem], self.starts[problem + 1])
        return part, self.rows[self.members[part]], self.state[:, part].copy()

    def select(self, chosen: np.ndarray) -> tuple["Problems", np.ndarray]:
        """A copy of the problems in a mask, and a mask of their variables."""
        sizes = np.diff(self.starts)
        kept, starts = chosen.repeat(sizes), np.append(0, sizes[chosen].cumsum())
        used, members = np.unique(self.members[kept], return_inverse=True)
        state = self.state.compress(kept, axis=1)
        return Problems(self.rows[used], starts, members, state, self.groups), kept

    @classmethod
    def single(cls, rows: np.ndarray, state: np.ndarray, groups: int) -> "Problems":
        """One problem, with a row for each variable."""
        return cls(rows, np.array([0, len(rows)]), np.arange(len(rows)), state, groups)


class KnownProduct(NamedTuple):
    """Kb for a starting point b, from earlier work."""

    values: np.ndarray
    error: float
    optimal: bool = False  # whether b is a solution whose certificate still holds


# The side of a float32 tile, over that of a float64 one that has a Newton factor beside it.
FLOAT32_SIDE = 1.5


class Limits(NamedTuple):
    """What a solve must reach, and what it may use."""

    tol: float
    max_steps: int = 2**62  # pair updates, for each problem
    deadline: float = math.inf  # on the clock of `time.perf_counter`
    block: int = 1024  # the usual number of variables to solve at a time
    max_block: int = 2048  # the side of the largest float64 tile
    alone: bool = False  # whether it may also use the memory of a second problem's tiles
    memory: int = 0  # bytes for a problem's cached columns, beside its tiles
    primal: bool = True  # whether a linear problem that blocks cannot resolve may go to the primal
    shrinking: bool = True
    polish: bool = False  # whether to go well beyond tol where that takes few steps


class Solutions(NamedTuple):
    """Of a batch of problems."""

    b: np.ndarray
    report: np.ndarray
    kernel_values: int  # how many were computed
    w: dict[int, Any]  # by problem, as a sparse row; only where b @ X would lose digits


def is_free(state: np.ndarray) -> np.ndarray:
    return (state[B] > state[LOW]) & (state[B] < state[HIGH])


def fractions(b: np.ndarray, state: np.ndarray) -> np.ndarray:
    """b over the size of the bound on its own side of zero: exactly 1 or -1 at a bound."""
    return b / np.maximum(np.where(b > 0, state[HIGH], -state[LOW]), 1e-300)


def dot(a: np.ndarray, b: np.ndarray) -> float:
    """Without BLAS, whose threads would compete with ours and whose sums depend on their number."""
    return float(np.einsum("i,i", a, b))
