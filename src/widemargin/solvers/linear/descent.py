"""The l2 penalty: dual coordinate descent where that is quick, and Newton's method where not."""

from functools import partial

import numpy as np

from widemargin.kernels.design import Design, row_add, row_dot
from widemargin.kernels.panels import DenseRows, SparseRows
from widemargin.runtime import costs
from widemargin.runtime.jit import by_type, compiled, helper
from widemargin.runtime.simd import prefetch
from widemargin.solvers.linear.box import BoxLoss, Variables
from widemargin.solvers.linear.finishing import WHOLE, finish, in_reach, keeps_digits
from widemargin.solvers.linear.lagrangian import MAX_DIRECT, GapTracker, Point, minimise
from widemargin.solvers.problem import Limits

MAX_EPOCHS = 150
_LEAST_EPOCHS = 6  # fewer achieve too little to be worth starting
_NEWTON_STEPS = {True: 40, False: 8}  # that a solve usually takes, by whether the loss is kinked
_STAGES = 4, 12, 28  # cheap passes, after which the variables that are left may fit in a block
_THINNING = 11  # variables for each one in a sample
_AHEAD = 6  # updates, which take about as long as a load from memory
_LINE, _FETCHED = 8, 32  # entries in a cache line, and of a row; the processor fetches the rest


@helper
def shuffle(order: np.ndarray, seed: int) -> None:
    state = np.uint64(seed)
    for k in range(len(order) - 1, 0, -1):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = ((state >> np.uint64(32)) * np.uint64(k + 1)) >> np.uint64(32)
        order[k], order[other] = order[other], order[k]


@helper
def _prefetch_dense(source: DenseRows, row: int) -> None:
    width = len(source.shift)
    for k in range(0, (width if width < _FETCHED else _FETCHED) + _LINE - 1, _LINE):
        prefetch(source.values, row * width + k)


@helper
def _prefetch_sparse(source: SparseRows, row: int) -> None:
    for k in range(0, _FETCHED, _LINE):
        prefetch(source.values, source.starts[row] + k)
        prefetch(source.features, source.starts[row] + k)


_prefetch_row = by_type({DenseRows: _prefetch_dense, SparseRows: _prefetch_sparse})


@compiled
def _epoch(
    source: DenseRows | SparseRows,
    variables: Variables,
    curvatures: np.ndarray,
    order: np.ndarray,
    b: np.ndarray,
    weights: np.ndarray,
    intercept_reach: float,
    slack: float,
    seed: int,
) -> tuple[int, float]:
    """Update each variable in `order` once; drop those that rest at a bound by more than `slack`.

    Returns how many remain, at the front of `order`, and twice the dual objective's gain.
    """
    shuffle(order, seed)
    kept, gain = 0, 0.0
    for k in range(len(order)):
        if k + 2 * _AHEAD < len(order):  # in a random order, most of the time is spent waiting
            later = order[k + 2 * _AHEAD]
            prefetch(variables.rows, later)
            prefetch(variables.target, later)
            prefetch(variables.low, later)
            prefetch(variables.high, later)
            prefetch(variables.curvature, later)
            prefetch(curvatures, later)
            prefetch(b, later)
            _prefetch_row((source, variables.rows[order[k + _AHEAD]]))
        i = order[k]
        row, low, high = np.uintp(variables.rows[i]), variables.low[i], variables.high[i]
        score = row_dot((source, row, weights)) + (
            weights[len(weights) - 1] if intercept_reach else 0.0
        )
        gradient = variables.target[i] - score - variables.curvature[i] * b[i]
        if (b[i] == low and gradient < -slack) or (b[i] == high and gradient > slack):
            continue
        order[kept] = i
        kept += 1
        new = b[i] + gradient / curvatures[i]
        new = low if new < low else high if new > high else new
        if new != b[i]:
            row_add((source, row, new - b[i], weights))
            if intercept_reach:
                weights[len(weights) - 1] += intercept_reach * (new - b[i])
            gain += (new - b[i]) * gradient
            b[i] = new
    return kept, gain


def epochs_before_newton(design: Design, rows: int, size: int, kinked: bool) -> float:
    """Passes of coordinate descent that cost what Newton's method in `size` unknowns would."""
    if size > MAX_DIRECT:
        return MAX_EPOCHS
    hessians = 2 * rows * design.seconds_per_moment * (size / design.width)
    seconds = hessians + _NEWTON_STEPS[kinked] * costs.cholesky(size)
    epochs = seconds / (3 * rows * design.seconds_per_row)
    return 0 if epochs < _LEAST_EPOCHS or seconds < costs.BRIEF_NEWTON else min(epochs, MAX_EPOCHS)


def _descend(
    loss: BoxLoss, weights: np.ndarray, b: np.ndarray, epochs: float, tracker: GapTracker
) -> None:
    """Dual coordinate descent with shrinking (Hsieh et al., 2008), until `epochs` are spent."""
    variables, design, n = loss.variables, loss.design, len(b)
    reach = 1 / float(loss.penalties[-1]) if len(weights) > design.width else 0.0
    curvatures = np.maximum(design.norms[variables.rows] + reach + variables.curvature, 1e-100)
    epoch = partial(_epoch, design.source, variables, curvatures)
    # A pass over few rows still counts for some, lest a stale choice of them be solved to the end.
    least = max(
        costs.LEAST_PASS / design.seconds_per_row, n / (6 if design.width > MAX_DIRECT else 50)
    )
    active, slack, seed, enough = np.arange(n), 0.3 * loss.scale, 0, 1e-3
    while True:
        # Measuring the gap costs a pass over all rows, so wait until the gain of a pass has fallen
        # far `enough` to suggest success, or the work has doubled.
        until, first_gain = min(epochs, 2 * tracker.steps + 4), None
        while not tracker.must_stop() and tracker.steps < until:
            seed, tracker.steps = seed + 1, tracker.steps + min(1.0, max(len(active), least) / n)
            kept, gain = epoch(active, b, weights, reach, slack, seed)
            active, first_gain = active[:kept], gain if first_gain is None else first_gain
            if gain <= enough * first_gain:
                break

        scores = loss.scores(weights)
        point = Point(weights, scores, b, weights * loss.penalties)
        if tracker.record(weights, *loss.objectives(point)) or tracker.steps >= epochs:
            return
        enough = max(1e-5, (0.3 * tracker.limits.tol / tracker.gap) ** (2 if loss.kinked else 1))
        slack = min(slack, loss.scale * max(0.003, tracker.gap**0.5 / 3))
        gradient = variables.target - scores
        at_low, at_high = b == variables.low, b == variables.high
        active = np.flatnonzero(~((at_low & (gradient < -slack)) | (at_high & (gradient > slack))))


def _solve_dual(
    loss: BoxLoss, weights: np.ndarray, b: np.ndarray, epochs: float, tracker: GapTracker
) -> None:
    """Descend for `epochs`, and on while that is cheap, trying to finish on a block each time."""
    blocks = tracker.limits.max_steps >= 100 and keeps_digits(loss)
    if blocks and len(b) <= WHOLE:
        finish(loss, weights, b, tracker)
        return
    stages = [min(epochs, tracker.limits.max_steps / 2)] if epochs else []
    if blocks and len(b) * loss.design.seconds_per_row < costs.CHEAP_PASS[loss.kinked]:
        stages += [stage for stage in _STAGES if stage > epochs]
    unsettled = len(b)
    for stage in stages:
        _descend(loss, weights, b, stage, tracker)
        if tracker.status is not None or not blocks:
            return
        before, unsettled = unsettled, finish(loss, weights, b, tracker)
        if not in_reach(loss, before, unsettled):
            return


def _start_from_a_sample(loss: BoxLoss, weights: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A sample finds roughly which rows have a loss, which is most of Newton's work."""
    rough = GapTracker(Limits(tol=0.03, max_steps=20), loss.pool, lambda gap: None)
    minimise(loss.sample(_THINNING), weights, b[::_THINNING].copy(), 1.0, rough)
    return rough.solution().weights


def solve_l2(loss: BoxLoss, tracker: GapTracker) -> None:
    """The dual methods, and then Newton's if they fall short. Any intercept must be penalised."""
    variables, design, n = loss.variables, loss.design, len(loss.variables.rows)
    weights, b = np.zeros(len(loss.penalties)), np.zeros(n)
    epochs = epochs_before_newton(design, n, design.width, loss.kinked)
    if loss.kinked and n > 1000:  # a few cheap passes save Newton its widest problems
        epochs = max(epochs, 5)
    _solve_dual(loss, weights, b, epochs, tracker)
    if tracker.status is not None:
        return
    if tracker.gap > 0.5:  # descent got nowhere, and zero is the safer start
        weights, b = 0 * weights, 0 * b
    one_sided = variables.low[0] == 0 or variables.high[0] == 0
    if one_sided and not (epochs or loss.kinked) and n > max(5000, 200 * design.width):
        weights = _start_from_a_sample(loss, weights, b)
    minimise(loss, weights, b, min(1.0, 2 * tracker.gap**0.5), tracker)
