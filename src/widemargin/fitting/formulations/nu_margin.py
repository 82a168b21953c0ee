"""The nu-SVC."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from widemargin.fitting.formulations.base import Fitted, Formulation, Subproblems, kernel_size
from widemargin.fitting.formulations.hulls import nearest_points
from widemargin.fitting.formulations.margins import SoftMargin
from widemargin.solvers.precision import worst_rounding
from widemargin.solvers.report import GAP, LEAST_FEASIBLE, NORM, STATUS, STEPS, VIOLATION, Status
from widemargin.solvers.solver import Solver

_MOST_HURRY = 5  # every row is in classes - 1 pairs, which share the patience for it up to this
_MODEST_C = 10.0  # for unit weights and kernel values of unit size


def _modest_C(solver: Solver, pair: Subproblems) -> float:
    size = kernel_size(solver, pair)
    if design := solver.gram.design:  # one large column must not silence the others
        squares = design.squares(pair.rows, pair.weights / len(pair.rows))
        size = float(np.median(squares[squares > 0])) * np.count_nonzero(squares) if size else 0
    return _MODEST_C / max(size, 1e-100)


@dataclass(frozen=True)
class NuMargin(Formulation):
    """The widest margin that a share nu of the weight may violate (Schölkopf et al., 2000).

    With too small a nu, w is zero and the boundary is noise. Every C-SVC solves the problem for
    some larger nu, so such a pair gets one of those instead, with the status NO_MARGIN.
    """

    nu: float
    largest: float = 1.0  # feasible for every pair of classes
    classes: int = 2
    softer = "raise nu"

    def checked(self, class_totals: np.ndarray) -> Self:
        lightest = class_totals[class_totals > 0].min()
        largest = float(2 * lightest / (lightest + class_totals.max()))
        if self.nu > largest * (1 + 1e-12):
            unit = 10.0 ** (math.floor(math.log10(largest)) - 3)
            raise ValueError(
                f"specified nu is infeasible: with classes this unequal, nu={self.nu:g} is above "
                f"the largest feasible nu, {math.floor(largest / unit + 1e-9) * unit:.4g}."
            )
        return replace(self, largest=largest, classes=len(class_totals))

    def __call__(self, solver: Solver, data: Subproblems) -> Fitted:
        # An inner fold may lose more of one class than nu allows for; it gets the nearest nu.
        masses = np.minimum(self.nu * data.totals(data.weights) / 2, data.lighter_side())
        hurry = min(self.classes - 1, _MOST_HURRY)
        fitted, _ = nearest_points(solver, data, data.weights, masses, hurry)
        fractions, C, report, values, ws, _ = fitted
        C, ws = np.array(C), dict(ws)
        for p in np.flatnonzero(report[:, STATUS] == Status.NO_MARGIN).tolist():
            pair = data.only(p)
            C[p] = _modest_C(solver, pair)
            other = SoftMargin(C[p])(solver, pair)
            own, nu = other.report[0], np.average(abs(other.fractions), weights=pair.weights)
            b = other.fractions * pair.weights * C[p]
            resolved = worst_rounding(solver.gram.magnitudes[pair.rows], b) <= solver.limits.tol
            has_w = own[NORM] > 1e-9 * C[p] * pair.weights.mean()
            own[LEAST_FEASIBLE] = nu if resolved and has_w else np.inf
            own[[VIOLATION, GAP, STATUS]] = np.nan, np.nan, Status.NO_MARGIN
            own[STEPS] += report[p, STEPS]
            fractions[data.starts[p] : data.starts[p + 1]], report[p] = other.fractions, own
            values += other.kernel_values
            ws.pop(p, None)
            ws.update((p, w) for w in other.w.values())
        return Fitted(fractions, C, report, values, ws)

    def explain(self, worst: np.ndarray) -> str | None:
        if worst[STATUS] != Status.NO_MARGIN:
            return None
        rounded = (np.ceil(worst[LEAST_FEASIBLE] * 10**k) / 10**k for k in (2, 3, 4))
        nu = next((each for each in rounded if each <= self.largest), None)
        return (
            "The margin vanishes: the classes overlap too much for this nu, the features need "
            "scaling, or the kernel is not positive definite. In its place this is a C-SVC. "
        ) + (
            "No feasible nu leaves a clear margin, so use C instead, as SVC does."
            if nu is None
            else f"To have one certified, raise nu to {nu:g}."
        )
