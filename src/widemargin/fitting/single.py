"""The formulations that are a single problem: regression and one-class.

In regression a row's coefficient is the sum of two variables, side by side: one that rises to
lift the prediction, and one that falls to lower it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from widemargin.fitting.classification import Answers
from widemargin.fitting.examples import Examples
from widemargin.fitting.kernel_training import KernelTraining, Model, Start
from widemargin.fitting.wild_targets import clipped_targets, middle
from widemargin.solvers.certificate import allow_for_rounding
from widemargin.solvers.problem import (
    EPSILON,
    GROUP,
    HIGH,
    LEVEL,
    LOW,
    STATUS,
    STEPS,
    B,
    G,
    Problems,
    Status,
)
from widemargin.solvers.solver import Solver
from widemargin.solvers.start import balance

_UNREACHABLE = 1e100  # a C that stands for infinity

Formulation = Callable[[Solver, Examples, np.ndarray], Answers]  # the array is b to start from


def _pose_tube(examples: Examples, start: np.ndarray, C: float, groups: int) -> Problems:
    """The tube has no width yet, and no targets."""
    n, box = len(start), C * examples.weights + 1e-300
    state = np.zeros((5, 2 * n))
    state[HIGH, ::2], state[LOW, 1::2] = box, -box
    state[GROUP, 1::2] = groups - 1
    state[B, ::2], state[B, 1::2] = np.maximum(start, 0), np.minimum(start, 0)
    return Problems(examples.rows, np.array([0, 2 * n]), np.arange(n).repeat(2), state, groups)


def _solve_tube(solver: Solver, problems: Problems, y: np.ndarray, C: float) -> Answers:
    """Add the targets y to the problem, and solve it."""
    state, centre = problems.state, middle(y)  # taking the centre out moves only the levels
    edges, steps, kernel_values = state[G].copy(), 0, 0
    for targets in clipped_targets(y) if C < _UNREACHABLE else [y]:
        state[G] = edges + (targets - centre).repeat(2)
        b, report, count, normals = solver.solve(problems)
        steps, kernel_values = steps + int(report[0, STEPS]), kernel_values + count
        fills, clipped = (b[::2] + b[1::2]) / state[HIGH, ::2], np.sign(y - targets)
        # A row at its bound stays there if its target moves further out, so the report holds.
        if (clipped * fills == abs(clipped)).all():
            break
        state[B] = b
        left = solver.limits.max_steps - int(report[0, STEPS])
        solver = replace(solver, limits=solver.limits._replace(max_steps=left), trail=None)
    report[0, STEPS] = steps
    report[:, LEVEL:] += centre
    allow_for_rounding(report, np.spacing(abs(report[0, LEVEL:]).max()), solver.limits.tol)
    return Answers(fills, C, report, kernel_values, normals)


def epsilon_tube(
    solver: Solver, examples: Examples, start: np.ndarray, C: float, epsilon: float
) -> Answers:
    if math.isinf(C):  # solve with bounds out of reach, then certify with ones that are just so
        solver = replace(solver, limits=solver.limits._replace(primal=False))
        loose = epsilon_tube(solver, examples, start, _UNREACHABLE, epsilon)
        if loose.report[0, STATUS] >= Status.UNRESOLVED:
            raise ValueError(
                f"No function keeps every error within epsilon={epsilon:g}, to the precision of "
                "float64. Use a finite C."
            )
        b = loose.fills * _UNREACHABLE
        return epsilon_tube(
            solver, examples, b * examples.weights, 2 * abs(b).max() or 1.0, epsilon
        )
    problems = _pose_tube(examples, start, C, groups=1)
    problems.state[G, ::2], problems.state[G, 1::2] = -epsilon, epsilon
    if start.any():
        balance(problems, np.zeros((1, 1)))
    return _solve_tube(solver, problems, examples.labels, C)


def nu_tube(solver: Solver, examples: Examples, start: np.ndarray, C: float, nu: float) -> Answers:
    """The two levels are the edges of the tube."""
    problems, mass = _pose_tube(examples, start, C, groups=2), C * nu * examples.weights.sum() / 2
    balance(problems, np.array([[mass, -mass]]))
    if not start.any():  # twins that cancel leave g at the target, with no kernel values spent
        problems.state[B, 1::2] = -problems.state[B, ::2]
    answers = _solve_tube(solver, problems, examples.labels, C)
    report = answers.report[0]
    upper, lower = report[LEVEL:]
    report[LEVEL], report[EPSILON] = (upper + lower) / 2, max(0.0, (upper - lower) / 2)
    return answers


def one_class(solver: Solver, examples: Examples, start: np.ndarray, nu: float) -> Answers:
    n, mass = len(start), nu * examples.weights.sum()
    state = np.zeros((5, n))
    state[HIGH] = examples.weights
    if start.sum() > 0:
        state[B] = start * (mass / start.sum())
    problems = Problems(examples.rows, np.array([0, n]), np.arange(n), state)
    balance(problems, np.array([[mass]]))
    limits = solver.limits._replace(tol=solver.limits.tol * min(1.0, mass))
    b, report, kernel_values, normals = replace(solver, limits=limits).solve(problems)
    return Answers(b / examples.weights, 1.0, report, kernel_values, normals)


def _gather(training: KernelTraining, examples: Examples, answers: Answers) -> Model:
    kept = answers.fills.nonzero()[0]
    _, rows, amounts = examples.spread(kept, answers.fills[kept])
    order, bounds = rows.argsort(), np.full(1, answers.bounds)
    coefficients = bounds * amounts[None, order]
    return training.model(
        rows[order],
        np.array([len(rows)]),
        coefficients,
        answers.report,
        bounds,
        answers.kernel_values,
        answers.normals,
    )


def _solve_path(
    path: Sequence[Formulation], start: Start | None, solver: Solver, examples: Examples
) -> list[Answers]:
    b = np.zeros(len(examples.rows))
    if start is not None:
        owners = examples.owners_of(start.support)
        np.add.at(b, owners[owners >= 0], start.coefficients[0, owners >= 0])

    def step(solve: Formulation, solver: Solver) -> Answers:
        return solve(solver, examples, b)

    return solver.walk([partial(step, solve) for solve in path])


def fit_single(
    training: KernelTraining,
    path: Sequence[Formulation],
    y: np.ndarray,
    weights: Sequence[np.ndarray],
    start: Start | None = None,
    share: float = 1.0,
) -> list[list[Model]]:
    """As `fit_pairs`. A path of more than one formulation is of tubes whose C rises."""
    weightings = [Examples(training.gram, y, each) for each in weights]
    sizes = [len(examples.rows) for examples in weightings]
    results = training.solve(partial(_solve_path, path, start), weightings, sizes, share)
    return [
        [_gather(training, examples, answers) for answers in steps]
        for examples, steps in zip(weightings, results, strict=True)
    ]
