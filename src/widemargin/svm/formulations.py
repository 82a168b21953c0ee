"""Each kind of classifier, as the solver's one dual problem in b = sign x alpha."""

from typing import NamedTuple

import numpy as np

from widemargin.solvers.problem import HIGH, LOW, B, G, Problems
from widemargin.solvers.solver import Solver
from widemargin.solvers.start import balance


class Batch(NamedTuple):
    """Two-class data sets, with their examples end to end. See `Problems` for the first three."""

    rows: np.ndarray
    starts: np.ndarray
    members: np.ndarray
    signs: np.ndarray
    weights: np.ndarray
    start: np.ndarray | None  # b of an earlier model, feasible or not
    start_norms: np.ndarray | None  # by problem, that model's |w|^2

    def owners(self) -> np.ndarray:
        """By example, its problem."""
        return np.arange(len(self.starts) - 1).repeat(np.diff(self.starts))

    def totals(self, values: np.ndarray) -> np.ndarray:
        """By problem, the sum of its examples' values."""
        return np.bincount(self.owners(), values, len(self.starts) - 1)

    def pose(self, box: np.ndarray, groups: int = 1) -> Problems:
        """0 <= alpha <= box, starting from zero, with no target yet."""
        state = np.zeros((5, len(box)))
        np.minimum(self.signs * box, 0, out=state[LOW])
        np.maximum(self.signs * box, 0, out=state[HIGH])
        return Problems(self.rows, self.starts, self.members, state, groups)


class Answers(NamedTuple):
    """Solutions, each as that of a C-SVC."""

    fills: np.ndarray  # by example, b / (C x weight): exactly 1 or -1 at the bound
    bounds: np.ndarray | float  # by problem, C
    report: np.ndarray
    kernel_values: int


def soft_margin(solver: Solver, batch: Batch, C: float) -> Answers:
    box = C * batch.weights
    problems = batch.pose(box)
    problems.state[G] = batch.signs
    if batch.start is not None and batch.start_norms is not None:
        # Rescale to the best point along the old solution's ray that the new bounds allow.
        alphas, owners = np.abs(batch.start), batch.owners()
        shrink = batch.start_norms / np.maximum(batch.totals(alphas), 1e-300)
        np.maximum.at(shrink, owners, alphas / box)
        problems.state[B] = batch.start / np.maximum(shrink, 1e-300)[owners]
        balance(problems, np.zeros((len(shrink), 1)))
    b, report, kernel_values = solver.solve(problems)
    return Answers(b / box, C, report, kernel_values)
