"""The l2 penalty: dual coordinate descent where that is quick, and Newton's method where not."""

import numpy as np

from widemargin.kernels.panels import DenseRows, SparseRows
from widemargin.kernels.rows import Design, row_add, row_dot
from widemargin.runtime.jit import compiled, helper
from widemargin.solvers.linear.box import BoxLoss, Variables
from widemargin.solvers.linear.lagrangian import MAX_DIRECT, Point, Referee, minimise
from widemargin.solvers.linear.settling import WHOLE, keeps_digits, settle
from widemargin.solvers.problem import Limits

MAX_EPOCHS = 150
_STRIDE = 11
_CHEAP_PASS = {True: 3e-4, False: 5e-5}  # seconds, by whether kinked; Newton's steps cost more
_IN_REACH = 600  # unsettled variables, which more passes may bring down to a block
_STAGES = 4, 12, 28  # cheap passes, after which the variables that are left may fit in a block


@helper
def shuffle(order: np.ndarray, seed: int) -> None:
    state = np.uint64(seed)
    for k in range(len(order) - 1, 0, -1):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = ((state >> np.uint64(32)) * np.uint64(k + 1)) >> np.uint64(32)
        order[k], order[other] = order[other], order[k]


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
        i = order[k]
        row, low, high = np.uintp(variables.rows[i]), variables.low[i], variables.high[i]
        score = row_dot((source, row, weights)) + (
            weights[len(weights) - 1] if intercept_reach else 0.0
        )
        pull = variables.target[i] - score - variables.bend[i] * b[i]
        if (b[i] == low and pull < -slack) or (b[i] == high and pull > slack):
            continue
        order[kept] = i
        kept += 1
        new = b[i] + pull / curvatures[i]
        new = low if new < low else high if new > high else new
        if new != b[i]:
            row_add((source, row, new - b[i], weights))
            if intercept_reach:
                weights[len(weights) - 1] += intercept_reach * (new - b[i])
            gain += (new - b[i]) * pull
            b[i] = new
    return kept, gain


def epochs_before_newton(design: Design, rows: int, size: int, steps: int) -> float:
    """Passes of coordinate descent that cost what `steps` Newton steps in `size` unknowns would."""
    if size > MAX_DIRECT:
        return MAX_EPOCHS
    seconds = 2 * rows * design.seconds_per_moment * (size / design.width) + steps * 2e-11 * size**3
    epochs = seconds / (3 * rows * design.seconds_per_row)
    return 0 if epochs < 6 or seconds < 2e-3 else min(epochs, MAX_EPOCHS)


def _descend(
    loss: BoxLoss, weights: np.ndarray, b: np.ndarray, epochs: float, referee: Referee
) -> None:
    variables, design, n = loss.variables, loss.design, len(b)
    reach = 1 / float(loss.penalties[-1]) if len(weights) > design.width else 0.0
    curvatures = np.maximum(design.norms[variables.rows] + reach + variables.bend, 1e-100)
    order, slack, seed, wanted = np.arange(n), 0.3 * loss.scale, 0, 1e-3
    # A pass over few rows still counts for some, lest a stale choice of them be solved to the end.
    least = max(1.2e-5 / design.seconds_per_row, n / (6 if design.width > MAX_DIRECT else 50))
    while True:
        # A check costs a pass over all rows, so wait until the gains suggest that it may succeed.
        began, first = referee.steps, None
        while not referee.must_stop() and referee.steps < min(epochs, 2 * began + 4):
            seed, referee.steps = seed + 1, referee.steps + min(1.0, max(len(order), least) / n)
            arrays = curvatures, order, b, weights
            kept, gain = _epoch(design.source, variables, *arrays, reach, slack, seed)
            order, first = order[:kept], gain if first is None else first
            if gain <= wanted * first:
                break
        scores = loss.scores(weights)
        point = Point(weights, scores, b, weights * loss.penalties)
        if referee.judge(weights, *loss.objectives(point)) or referee.steps >= epochs:
            return
        gap = referee.gap
        wanted = max(1e-5, (0.3 * referee.limits.tol / gap) ** (2 if loss.kinked else 1))
        pulls, slack = variables.target - scores, min(slack, loss.scale * max(0.003, gap**0.5 / 3))
        resting = ((b == variables.low) & (pulls < -slack)) | (
            (b == variables.high) & (pulls > slack)
        )
        order = np.flatnonzero(~resting)


def solve_l2(loss: BoxLoss, referee: Referee) -> None:
    """For a loss whose intercept, if it has one, is penalised."""
    weights, b, design = (
        np.zeros(len(loss.penalties)),
        np.zeros(len(loss.variables.rows)),
        loss.design,
    )
    epochs = epochs_before_newton(design, len(b), design.width, 40 if loss.kinked else 8)
    if loss.kinked and len(b) > 1000:  # a few cheap passes save Newton its widest problems
        epochs = max(epochs, 5)
    blocks = referee.limits.max_steps >= 100 and keeps_digits(loss)
    if blocks and len(b) <= WHOLE:
        settle(loss, weights, b, referee)
    else:
        cheap = blocks and len(b) * design.seconds_per_row < _CHEAP_PASS[loss.kinked]
        stages = [stage for stage in _STAGES if cheap and stage > epochs]
        unsettled = len(b)
        for stage in [min(epochs, referee.limits.max_steps / 2)] * bool(epochs) + stages:
            _descend(loss, weights, b, stage, referee)
            if referee.status is not None or not blocks:
                break
            before, unsettled = unsettled, settle(loss, weights, b, referee)
            # Under a squared loss every row that has one stays free, however long descent goes on.
            if (
                not 0
                < unsettled
                <= (min(before, _IN_REACH) if loss.kinked else min(before / 4, 2 * WHOLE))
            ):
                break
    if referee.status is None:
        if referee.gap > 0.5:  # descent got nowhere, and zero is the safer start
            weights, b = 0 * weights, 0 * b
        one_sided = loss.variables.low[0] == 0 or loss.variables.high[0] == 0
        if not (epochs or loss.kinked) and one_sided and len(b) > max(5000, 200 * design.width):
            # A sample finds roughly which rows have a loss, which is most of Newton's work.
            rough = Referee(Limits(0.03, 20), loss.team, lambda gap: None)
            minimise(loss.sample(_STRIDE), weights, b[::_STRIDE].copy(), 1.0, rough)
            weights = rough.outcome().weights
        minimise(loss, weights, b, min(1.0, 2 * referee.gap**0.5), referee)
