"""Each kind of classifier, as the solver's one dual problem in b = sign x alpha."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from widemargin.kernels.base import Gram
from widemargin.kernels.linear import LinearGram
from widemargin.runtime.team import Team
from widemargin.solvers.problem import (
    FREE_WIDTH,
    GAP,
    GROUP,
    HIGH,
    LEAST_FEASIBLE,
    LEVEL,
    LOW,
    NORM,
    STATUS,
    STEPS,
    VIOLATION,
    B,
    G,
    Problems,
    Solutions,
    Status,
)
from widemargin.solvers.solver import Solver
from widemargin.solvers.start import balance

_MANY = 4000  # examples, beyond which a sample is solved first
_STRIDE = 5
_PATIENCE = 300  # steps for each variable; a margin that takes longer to appear is far too thin
_MODEST_C = 10.0  # for unit weights and kernel values of unit size
_TOUCHING = 1e-6  # |w|^2, as a share of the kernel's values, at which two hulls count as meeting
_STOPPED = Status.OUT_OF_STEPS, Status.OUT_OF_TIME


class NotSeparableError(ValueError):
    """No boundary separates two classes, so there is no hard margin.

    In the kernel's feature space, the mean of `rows` under `weights` is the same point for both
    classes: the weights are positive for one, negative for the other, and sum to 1 and -1.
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


class Batch(NamedTuple):
    """Two-class data sets, with their examples end to end. See `Problems` for the first three."""

    rows: np.ndarray
    starts: np.ndarray
    members: np.ndarray
    signs: np.ndarray
    weights: np.ndarray
    start: np.ndarray | None  # b of an earlier model, feasible or not
    start_norms: np.ndarray | None  # by problem, that model's |w|^2

    @staticmethod
    def join(batches: Sequence["Batch"]) -> "Batch":
        if len(batches) == 1:
            return batches[0]
        rows, members = np.unique(
            np.concatenate([batch.rows[batch.members] for batch in batches]), return_inverse=True
        )
        starts = np.concatenate([[0], *(np.diff(batch.starts) for batch in batches)]).cumsum()
        fields = list(zip(*batches, strict=True))[3:]
        others: list[Any] = [None if each[0] is None else np.concatenate(each) for each in fields]
        return Batch(rows, starts, members, *others)

    def owners(self) -> np.ndarray:
        """By example, its problem."""
        return np.arange(len(self.starts) - 1).repeat(np.diff(self.starts))

    def totals(self, values: np.ndarray) -> np.ndarray:
        """By problem, the sum of its examples' values."""
        return np.bincount(self.owners(), values, len(self.starts) - 1)

    def lighter_side(self) -> np.ndarray:
        """By problem, the total weight of the class that has less."""
        return np.minimum(*(self.totals(self.weights * (self.signs == s)) for s in (1, -1)))

    def only(self, problem: int) -> "Batch":
        part = slice(self.starts[problem], self.starts[problem + 1])
        rows, n = self.rows[self.members[part]], part.stop - part.start
        return Batch(
            rows, np.array([0, n]), np.arange(n), self.signs[part], self.weights[part], None, None
        )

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
    normals: Mapping[int, Any] = MappingProxyType({})


Formulation = Callable[[Solver, Batch], Answers]


def soft_margin(solver: Solver, batch: Batch, C: float | np.ndarray) -> Answers:
    box = (C[batch.owners()] if isinstance(C, np.ndarray) else C) * batch.weights + 1e-300
    problems = batch.pose(box)
    problems.state[G] = batch.signs
    if batch.start is not None and batch.start_norms is not None:
        # Rescale to the best point along the old solution's ray that the new bounds allow.
        alphas, owners = np.abs(batch.start), batch.owners()
        shrink = batch.start_norms / np.maximum(batch.totals(alphas), 1e-300)
        np.maximum.at(shrink, owners, alphas / box)
        problems.state[B] = batch.start / np.maximum(shrink, 1e-300)[owners]
        balance(problems, np.zeros((len(shrink), 1)))
    b, report, kernel_values, normals = solver.solve(problems)
    return Answers(b / box, C, report, kernel_values, normals)


def _guess_from_a_sample(solver: Solver, batch: Batch, box: np.ndarray, mass: float) -> np.ndarray:
    """Give the mass to the examples that a sample's boundary serves worst."""
    rows, b = batch.rows[batch.members], np.zeros(len(box))
    some = np.arange(0, len(box), _STRIDE)
    sample = Batch(
        rows[some],
        np.array([0, len(some)]),
        np.arange(len(some)),
        batch.signs[some],
        box[some],
        None,
        None,
    )
    masses = np.minimum(mass / _STRIDE, sample.lighter_side())
    rough = replace(solver, limits=solver.limits._replace(tol=0.1), watch=lambda violation: None)
    weights = _nearest_points(rough, sample, box[some], masses)[0].fills * box[some]
    used = weights.nonzero()[0]
    margins = batch.signs * solver.gram.product(
        rows, rows[some[used]], weights[used], np.float64, solver.team
    )
    for sign in (1, -1):
        order = np.flatnonzero(batch.signs == sign)
        order = order[margins[order].argsort()]
        full = order[box[order].cumsum() <= mass]
        b[full] = sign * box[full]
    return b


def patience(starts: np.ndarray) -> int:
    """The steps to spend on problems of these extents, in seeking a margin that may not exist."""
    return _PATIENCE * (int(np.diff(starts).max()) + 1000)


def _margins(report: np.ndarray, tol: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """By problem: r; whether it is clearly not zero; and whether b / r meets the tolerance."""
    r, violations = (report[:, LEVEL + 1] - report[:, LEVEL]) / 2, report[:, VIOLATION]
    clear = abs(r) > 2 * violations  # an indefinite kernel can make r negative
    return r, clear, clear & (violations <= tol * abs(r))


def _solve_for_margins(solver: Solver, problems: Problems, wanted: np.ndarray) -> Solutions:
    """Tighten the tolerance until it holds for b / r in the `wanted` problems.

    Where r is lost in the violation, each gain of three digits takes far longer than the last,
    and r may be zero. If one takes more than `_PATIENCE`, the problem ends with NO_MARGIN.
    """
    tol, most = solver.limits.tol, solver.limits.max_steps
    scale = min(1.0, float(solver.gram.magnitudes[problems.rows].max(initial=0)) or 1.0)
    limits = solver.limits._replace(primal=False, tol=tol * scale)
    b, report, kernel_values, normals = replace(solver, limits=limits).solve(problems)
    while True:
        (r, clear, done), status = _margins(report, tol), report[:, STATUS]
        paused = (status == Status.OUT_OF_STEPS) & (report[:, STEPS] < most)
        status[paused] = np.where(clear, Status.CONVERGED, Status.NO_MARGIN)[paused]
        again = wanted & ~done & (status == Status.CONVERGED) & (report[:, VIOLATION] > 0)
        if not again.any():
            return Solutions(b, report, kernel_values, normals)
        blindly = 1e-3 * np.maximum(report[:, VIOLATION], 1e-3 * limits.tol)
        finer = float(np.where(clear, 0.7 * tol * abs(r), blindly)[again].min())
        steps = report[again, STEPS]
        left = max(0, most - int(steps.min()))
        limits = limits._replace(
            tol=min(finer, limits.tol / 2),
            max_steps=left if clear[again].all() else min(left, patience(problems.starts)),
        )
        problems.state[B] = b
        some, variables = problems.select(again)
        b[variables], report[again], count, newer = replace(solver, limits=limits).solve(some)
        normals = {p: w for p, w in normals.items() if not again[p]}
        normals |= {int(np.flatnonzero(again)[p]): w for p, w in newer.items()}
        report[again, STEPS] += steps
        kernel_values += count


def _nearest_points(
    solver: Solver, batch: Batch, box: np.ndarray, masses: np.ndarray
) -> tuple[Answers, np.ndarray]:
    """Minimise |w| when each class's alphas, within `box`, sum to the problem's mass.

    The two classes' margins then lie r above and below the boundary, and b / r solves a C-SVC
    whose bounds are box / r. Also returns which problems have an r that is clearly above zero.
    """
    problems = batch.pose(box, groups=2)
    problems.state[GROUP] = batch.signs < 0
    if batch.start is not None:
        ratios = 2 * masses / np.maximum(batch.totals(np.abs(batch.start)), 1e-300)
        problems.state[B] = batch.start * np.minimum(ratios, 1e100)[batch.owners()]
    elif len(masses) == 1 and len(box) > _MANY and masses[0] > 10 * box.mean():
        problems.state[B] = _guess_from_a_sample(solver, batch, box, masses[0])
    balance(problems, np.column_stack([masses, -masses]))
    b, report, kernel_values, normals = _solve_for_margins(solver, problems, masses > 0)
    r, clear, done = _margins(report, solver.limits.tol)
    rough, violations = (masses > 0) & ~done, report[:, VIOLATION]
    r = np.where(clear, r, violations) * (masses > 0)
    r[~(abs(r) >= 1e-150)] = 1.0  # w is zero, so any scale will do
    stopped = np.isin(report[:, STATUS], _STOPPED)
    failures = np.where(
        stopped, report[:, STATUS], np.where(clear, Status.UNRESOLVED, Status.NO_MARGIN)
    )
    report[:, STATUS] = np.where(rough, failures, Status.CONVERGED)
    report[(r < 0) & ~stopped, STATUS] = Status.NO_MARGIN
    middles = (report[:, LEVEL] + report[:, LEVEL + 1]) / 2 / r
    report[:, LEVEL] = np.where(masses > 0, middles, np.sign(batch.totals(batch.signs)))
    report[:, VIOLATION] /= abs(r)
    report[:, FREE_WIDTH] /= abs(r)
    report[:, GAP] /= r * r
    report[:, NORM] /= r * r
    normals = {p: w / r[p] for p, w in normals.items()}
    return Answers(b / box, 1 / r, report, kernel_values, normals), (clear & (r > 0)) | (
        masses == 0
    )


def check_nu(nu: float, totals: np.ndarray) -> float:
    """The largest nu that every pair of classes, of these total weights, can meet. Refuse more."""
    lightest = totals[totals > 0].min()
    largest = float(2 * lightest / (lightest + totals.max()))
    if nu > largest * (1 + 1e-12):
        unit = 10.0 ** (math.floor(math.log10(largest)) - 3)
        raise ValueError(
            f"specified nu is infeasible: with classes this unequal, nu={nu:g} is above the "
            f"largest feasible nu, {math.floor(largest / unit + 1e-9) * unit:.4g}."
        )
    return largest


def nu_margin(solver: Solver, batch: Batch, nu: float) -> Answers:
    # An inner fold may lose more of one class than nu allows for; it gets the nearest nu.
    masses = np.minimum(nu * batch.totals(batch.weights) / 2, batch.lighter_side())
    answers = _nearest_points(solver, batch, batch.weights, masses)[0]
    fills, bounds, report = answers.fills, np.array(answers.bounds), answers.report
    kernel_values, normals = answers.kernel_values, dict(answers.normals)
    for problem in np.flatnonzero(report[:, STATUS] == Status.NO_MARGIN).tolist():
        # With too small a nu, w is zero and the boundary is noise. Every C-SVC solves the problem
        # for some larger nu, so one of those takes its place.
        one, part = batch.only(problem), slice(*batch.starts[problem : problem + 2])
        size = float(solver.gram.magnitudes[one.rows].mean() * one.weights.mean())
        bounds[problem] = C = _MODEST_C / max(size, 1e-100)
        other = soft_margin(solver, one, C)
        normals.pop(problem, None)
        if other.normals:
            normals[problem] = other.normals[0]
        fills[part], own = other.fills, other.report[0]
        has_w = own[NORM] > 1e-9 * C * one.weights.mean()
        own[LEAST_FEASIBLE] = np.average(abs(fills[part]), weights=one.weights) if has_w else np.inf
        own[[VIOLATION, GAP, STATUS]] = np.nan, np.nan, Status.NO_MARGIN
        own[STEPS] += report[problem, STEPS]
        report[problem], kernel_values = own, kernel_values + other.kernel_values
    return Answers(fills, bounds, report, kernel_values, normals)


def _cancels(
    gram: Gram, rows: np.ndarray, b: np.ndarray, population: np.ndarray, team: Team
) -> bool:
    """Whether these coefficients make w zero, as nearly as can be told."""
    if not isinstance(gram, LinearGram):
        values = gram.product(rows, rows[:1], np.ones(1), np.float64, team)
        norm = b @ gram.product(rows, rows, b, np.float64, team)
        return bool(norm <= _TOUCHING * abs(values).max())
    # |w| may be lost in the rounding of a large feature, while a small one parts the classes.
    sizes = np.sqrt(gram.design.squares(population, np.full(len(population), 1 / len(population))))
    return bool((abs(b @ gram.design.matrix(rows)) <= 1e-4 * sizes).all())


def hard_margin(solver: Solver, batch: Batch) -> Answers:
    """The boundary bisects the shortest line between the classes' convex hulls."""
    box, owners = np.full(len(batch.signs), 2.0), batch.owners()  # never reached
    hulls, apart = _nearest_points(solver, batch, box, 1.0 * (batch.lighter_side() > 0))
    b = hulls.fills * box
    for problem in np.flatnonzero(~apart & ~np.isin(hulls.report[:, STATUS], _STOPPED)):
        proof = np.flatnonzero((owners == problem) & (b != 0))
        rows = batch.rows[batch.members[proof]]
        if _cancels(solver.gram, rows, b[proof], batch.rows, solver.team):
            raise NotSeparableError(np.sort(rows), b[proof][rows.argsort()])
        hulls.report[problem, STATUS] = Status.UNRESOLVED

    # Certify it as a C-SVC whose bounds are far above its alphas.
    scales = np.abs(hulls.bounds)
    lightest = np.ones(len(apart))
    np.minimum.at(lightest, owners, batch.weights)
    warm = batch._replace(start=b * scales[owners], start_norms=hulls.report[:, NORM])
    left = max(0, solver.limits.max_steps - int(hulls.report[:, STEPS].max()))
    solver = replace(solver, limits=solver.limits._replace(max_steps=left, primal=False))
    fills, C, report, kernel_values, normals = soft_margin(solver, warm, 100 * scales / lightest)
    report[:, STEPS] += hulls.report[:, STEPS]
    report[:, STATUS] = np.where(apart, report[:, STATUS], hulls.report[:, STATUS])
    # Every margin is at least 1 - violation, so w divided by that is feasible.
    alphas = C * batch.totals(np.abs(fills) * batch.weights)
    stretch = np.maximum(1 - report[:, VIOLATION], 1e-50) ** -2.0
    report[:, GAP] = np.maximum(report[:, NORM] * (stretch + 1) / 2 - alphas, 0)
    return Answers(fills, C, report, kernel_values + hulls.kernel_values, normals)
