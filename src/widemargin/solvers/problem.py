"""The one dual problem that every formulation becomes, and the record of its solution.

    minimise  b'Kb / 2 - target'b    subject to    low <= b <= high,

with the sum of b over each of one or two groups held at its value in the starting point.

Write g = target - Kb. A point is optimal when, within each group, no variable that can rise has
a larger g than one that can fall. The *violation* is the largest such excess; it is the measure
to which LIBSVM applies `tol`. The value of g between the two kinds is the group's *level*: with
one group, the model's intercept.
"""

import math
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

# The rows of a *state*, the float64 array in which solvers keep a column for each variable.
B, G, LOW, HIGH, GROUP = range(5)


class Problems(NamedTuple):
    """A batch of problems on the same Gram matrix, with their variables end to end."""

    rows: np.ndarray  # the rows of the Gram matrix that the batch uses
    starts: np.ndarray  # problem p has the variables starts[p] : starts[p + 1]
    members: np.ndarray  # by variable, its place in `rows`; variables may share a row
    state: np.ndarray  # by variable: a feasible b, the target in place of g, bounds and group
    groups: int = 1

    def select(self, chosen: np.ndarray) -> tuple["Problems", np.ndarray]:
        """A copy of the problems in a mask, and a mask of their variables."""
        sizes = np.diff(self.starts)
        kept, starts = chosen.repeat(sizes), np.append(0, sizes[chosen].cumsum())
        used, members = np.unique(self.members[kept], return_inverse=True)
        state = self.state.compress(kept, axis=1)
        return Problems(self.rows[used], starts, members, state, self.groups), kept


class Known(NamedTuple):
    """What earlier work tells of a start b."""

    image: np.ndarray  # Kb
    error: float  # in the image
    settled: bool = False  # whether b is a solution whose certificate still holds


class Limits(NamedTuple):
    tol: float
    max_steps: int = 2**62  # pair updates, for each problem
    deadline: float = math.inf  # on the clock of `time.perf_counter`
    block: int = 1024  # the usual number of variables to solve at a time
    max_block: int = 2048  # the side of the largest tile
    memory: int = 0  # bytes for a problem's columns, beside its tiles
    primal: bool = False  # whether a linear problem that blocks cannot resolve may go to the primal
    shrinking: bool = True
    polish: bool = False  # whether to go well beyond tol where that takes few steps


class Status(IntEnum):
    CONVERGED = 0
    OUT_OF_STEPS = 1
    OUT_OF_TIME = 2
    UNRESOLVED = 3  # rounding in float64 is larger than tol
    STALLED = 4
    NO_MARGIN = 5  # never from the solver: a formulation found that w is zero


# The columns of a *report*, which has a row for each problem. A violation of NaN certifies nothing.
VIOLATION, GAP, STEPS, STATUS = range(4)
NORM = 4  # b'Kb, which is |w|^2
FREE_WIDTH = 5  # high - low, summed over the free variables: what an error in g adds to the gap
EPSILON = 6  # from nu-regression: the half-width of the tube
LEAST_FEASIBLE = 7  # from a formulation whose nu or budget was too small: a value that works
LEVEL = 8  # one for each group
REPORT_COLUMNS = LEVEL + 2


class Solutions(NamedTuple):
    b: np.ndarray
    report: np.ndarray
    kernel_values: int  # how many were computed
    normals: dict[int, Any]  # w as a sparse row, for linear problems whose b would lose digits
