"""The maximal margin classifier."""

from dataclasses import dataclass

import numpy as np

from widemargin.fitting.formulations.base import Fitted, Formulation, Subproblems
from widemargin.fitting.formulations.hulls import STOPPED, nearest_points
from widemargin.fitting.formulations.margins import SoftMargin
from widemargin.solvers.report import GAP, NORM, STATUS, STEPS, VIOLATION, Status
from widemargin.solvers.solver import Solver

_TOUCHING = 1e-6  # |w|^2, as a share of the kernel's values, at which two hulls count as meeting


class NotSeparableError(ValueError):
    """No boundary separates two classes, so there is no hard margin.

    Attributes
    ----------
    rows : array of int
        The training rows that show it.
    weights : array
        Positive for one class and negative for the other, with sums of 1 and -1. In the kernel's
        feature space, the weighted means of the two classes' rows are the same point.

    Examples
    --------
    >>> from widemargin import SVC, NotSeparableError
    >>> try:
    ...     SVC(kernel="linear", C=float("inf")).fit([[0], [1], [2]], [0, 1, 0])
    ... except NotSeparableError as error:
    ...     print(sorted(abs(error.weights).round(2).tolist()))  # 1 is midway between 0 and 2
    [0.5, 0.5, 1.0]
    """

    def __init__(self, rows: np.ndarray, weights: np.ndarray) -> None:
        super().__init__(rows, weights)
        self.rows, self.weights = rows, weights

    def __str__(self) -> str:
        shown = ", ".join(map(str, self.rows[:12])) + (", ..." if len(self.rows) > 12 else "")
        return (
            "The classes are not separable with this kernel: the convex hulls of two of them "
            f"meet, or come too close to tell, as these {len(self.rows)} rows prove: {shown} "
            "(see this error's `rows` and `weights`). Use a finite C."
        )


def _cancels(solver: Solver, rows: np.ndarray, b: np.ndarray, population: np.ndarray) -> bool:
    """Whether these coefficients make w zero, as nearly as can be told."""
    gram, pool = solver.gram, solver.pool
    if design := gram.design:
        # |w| may be lost in the rounding of a large feature, while a small one parts the classes.
        sizes = np.sqrt(design.squares(population, np.full(len(population), 1 / len(population))))
        return bool((abs(b @ design.matrix(rows)) <= 1e-4 * sizes).all())
    values = gram.product(rows, rows[:1], np.ones(1), np.float64, pool)
    return bool(b @ gram.product(rows, rows, b, np.float64, pool) <= _TOUCHING * abs(values).max())


@dataclass(frozen=True)
class HardMargin(Formulation):
    """The boundary bisects the shortest line between the classes' convex hulls."""

    def __call__(self, solver: Solver, data: Subproblems) -> Fitted:
        box, owners = np.full(len(data.targets), 2.0), data.owners()  # never reached
        hulls, apart = nearest_points(solver, data, box, 1.0 * (data.lighter_side() > 0))
        b = hulls.fractions * box
        for p in np.flatnonzero(~apart & ~np.isin(hulls.report[:, STATUS], STOPPED)):
            proof = np.flatnonzero((owners == p) & (b != 0))
            rows = data.rows[data.members[proof]]
            if _cancels(solver, rows, b[proof], data.rows):
                raise NotSeparableError(np.sort(rows), b[proof][rows.argsort()])
            hulls.report[p, STATUS] = Status.UNRESOLVED

        # Certify it as a C-SVC whose bounds are far above its alphas.
        scales, lightest = np.abs(hulls.C), np.ones(len(apart))
        np.minimum.at(lightest, owners, data.weights)
        warm = data._replace(start=b * scales[owners], start_norms=hulls.report[:, NORM])
        left = max(0, solver.limits.max_steps - int(hulls.report[:, STEPS].max()))
        soft = SoftMargin(100 * scales / lightest)
        fitted = soft(solver.with_limits(max_steps=left, primal=False), warm)
        report = fitted.report
        report[:, STEPS] += hulls.report[:, STEPS]
        report[:, STATUS] = np.where(apart, report[:, STATUS], hulls.report[:, STATUS])
        # Every margin is at least 1 - violation, so w divided by that is feasible.
        alphas = fitted.C * data.totals(np.abs(fitted.fractions) * data.weights)
        stretch = np.maximum(1 - report[:, VIOLATION], 1e-50) ** -2.0
        report[:, GAP] = np.maximum(report[:, NORM] * (stretch + 1) / 2 - alphas, 0)
        return fitted._replace(kernel_values=fitted.kernel_values + hulls.kernel_values)
