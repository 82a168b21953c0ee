"""What a formulation is given, and what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from widemargin.solvers.problem import HIGH, LOW, STATE_ROWS, Problems
from widemargin.solvers.solver import Solver

_PATIENCE = 300  # steps for each variable; a margin that takes longer to appear is far too thin


class Subproblems(NamedTuple):
    """Data sets with their examples end to end: class pairs, folds, or just the training rows.

    An *example* is a training row, or several equal ones with their weights added. The first three
    fields are as in `Problems`. Without classes there is always a single data set.
    """

    rows: np.ndarray
    starts: np.ndarray
    members: np.ndarray
    targets: np.ndarray  # by example: 1 or -1 in a class pair; in regression, the quantity
    weights: np.ndarray  # by example, above zero
    start: np.ndarray | None = None  # by example, an earlier model's coefficient; feasible or not
    start_norms: np.ndarray | None = None  # by data set, that model's |w|^2

    @staticmethod
    def join(parts: Sequence["Subproblems"]) -> "Subproblems":
        if len(parts) == 1:
            return parts[0]
        rows, members = np.unique(
            np.concatenate([part.rows[part.members] for part in parts]), return_inverse=True
        )
        starts = np.concatenate([[0], *(np.diff(part.starts) for part in parts)]).cumsum()
        fields = list(zip(*parts, strict=True))[3:]
        others: list[Any] = [None if each[0] is None else np.concatenate(each) for each in fields]
        return Subproblems(rows, starts, members, *others)

    def owners(self) -> np.ndarray:
        """By example, its data set."""
        return np.arange(len(self.starts) - 1).repeat(np.diff(self.starts))

    def totals(self, values: np.ndarray) -> np.ndarray:
        """By data set, the sum of its examples' values."""
        return np.bincount(self.owners(), values, len(self.starts) - 1)

    def lighter_side(self) -> np.ndarray:
        """By class pair, the total weight of the class that has less."""
        return np.minimum(*(self.totals(self.weights * (self.targets == s)) for s in (1, -1)))

    def only(self, index: int) -> "Subproblems":
        """One of the data sets, with no start."""
        part = slice(self.starts[index], self.starts[index + 1])
        rows, n = self.rows[self.members[part]], part.stop - part.start
        return Subproblems(
            rows, np.array([0, n]), np.arange(n), self.targets[part], self.weights[part]
        )

    def pose(self, low: Any, high: Any, groups: int = 1) -> Problems:
        """A variable for each example, with low <= 0 <= high. The rest of the state is zero."""
        state = np.zeros((STATE_ROWS, len(self.members)))
        state[LOW], state[HIGH] = low, high
        return Problems(self.rows, self.starts, self.members, state, groups)

    def pose_signed(self, box: np.ndarray, groups: int = 1) -> Problems:
        """For class pairs: b = label x alpha, with 0 <= alpha <= box."""
        bounds = self.targets * box
        return self.pose(np.minimum(bounds, 0), np.maximum(bounds, 0), groups)


class Fitted(NamedTuple):
    """A formulation's solutions.

    An example's coefficient lies between -sides[0] and sides[1], times C times its weight. It is
    given as a fraction of the bound on its own side, so that equal rows can share it exactly.
    """

    fractions: np.ndarray  # by example; see `problem.fractions`
    C: np.ndarray | float  # by data set
    report: np.ndarray  # in the units of the decision function, with the model's INTERCEPT
    kernel_values: int
    w: Mapping[int, Any] = MappingProxyType({})  # as in `Solutions`
    sides: tuple[float, float] = 1.0, 1.0


class Formulation(ABC):
    """Subclasses are frozen dataclasses of their parameters. They may run in another process."""

    sums_to_zero: ClassVar[bool] = True  # whether its coefficients do; see `KernelFunction`
    softer: ClassVar[str] = "lower C"  # what a warning advises, to make the problem easier

    @abstractmethod
    def __call__(self, solver: Solver, data: Subproblems) -> Fitted:
        """Pose each data set as a dual problem, solve them, and express the solutions."""

    def checked(self, class_totals: np.ndarray) -> Self:
        """Refuse parameters that classes of these total weights cannot meet."""
        return self

    def for_sample(self, share: float) -> Self:
        """The counterpart for a sample that has this share of the weight."""
        return self

    def verify(self, report: np.ndarray) -> None:  # noqa: B027
        """Raise an error if the reports of a whole fit show that there is no model."""

    def explain(self, worst: np.ndarray) -> str | None:
        """Its own warning, if any, for a fit whose reports have these largest figures."""
        return None


def patience(starts: np.ndarray) -> int:
    """The steps to spend on problems of these extents, in seeking a margin that may not exist."""
    return _PATIENCE * (int(np.diff(starts).max()) + 1000)


def kernel_size(solver: Solver, data: Subproblems) -> float:
    """A typical kernel value times a typical weight. At a C of its inverse, margins are soft."""
    return float(solver.gram.magnitudes[data.rows].mean() * data.weights.mean())
