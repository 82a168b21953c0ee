"""The l1-penalised squared hinge, by Newton steps on a working set of features.

With each feature's sign held, a step's model is a quadratic over a box. That is the kernel
solver's block problem, once a spare variable with no kernel values takes up the sum.
"""

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.base import tile_width
from widemargin.kernels.layout import keep_columns
from widemargin.kernels.rows import Design
from widemargin.runtime.team import Team
from widemargin.solvers.block import Block
from widemargin.solvers.linear.lagrangian import MAX_DIRECT, Referee, line_minimum
from widemargin.solvers.problem import HIGH, LOW, B, G

_FAR = 1e100


def _curvature(
    design: Design,
    rows: np.ndarray,
    costs: np.ndarray,
    features: np.ndarray,
    constant: float,
    team: Team,
) -> np.ndarray:
    """The weighted second moments of `features`, of which the last may be the constant."""
    real, moments = features[features < design.width], np.zeros((len(features), len(features)))
    step = max(1024, 2**22 // int(design.entries + 1))
    for first in range(0, len(rows), step):
        X = design.matrix(rows[first : first + step])
        part = (
            Design(keep_columns(X, real) if sp.issparse(X) else X[:, real], False)
            if len(real)
            else None
        )
        if part is not None:
            some, weights = np.arange(X.shape[0]), costs[first : first + step]
            moments[: len(real), : len(real)] += part.moments(some, weights, team)
            moments[len(real) :, : len(real)] += constant * part.combine(some, weights, team)
    if len(real) < len(features):
        moments[:, -1] = moments[-1]
        moments[-1, -1] = constant**2 * costs.sum()
    return moments


def _best_in_orthant(
    hessian: np.ndarray, weights: np.ndarray, signs: np.ndarray, pulls: np.ndarray, referee: Referee
) -> np.ndarray:
    n = len(weights)
    # A feature that no row with a loss has is flat; the floor gives its step a finite length.
    scales = np.sqrt(np.maximum(hessian.diagonal(), 1e-12 * hessian.diagonal().max() + 1e-100))
    tile, state = np.zeros((n + 1, tile_width(n + 1, np.float64))), np.zeros((5, n + 1))
    tile[:n, :n] = hessian / scales / scales[:, None]
    tile[np.arange(n), np.arange(n)] = 1 + 1e-10
    state[B, :n], state[G, :n] = weights * scales, (pulls - signs) / scales
    state[LOW], state[HIGH] = (
        np.append(np.minimum(signs, 0), -10) * _FAR,
        np.append(np.maximum(signs, 0), 10) * _FAR,
    )
    tol = 0.02 * float(np.abs(pulls - signs).max() / scales.max())
    Block(tile, state, 1, 2**62).solve(tol, referee.must_stop)
    return state[B, :n] / scales


def solve_l1(
    design: Design,
    rows: np.ndarray,
    signs: np.ndarray,
    costs: np.ndarray,
    constant: float,
    team: Team,
    referee: Referee,
) -> None:
    """Minimise |w|_1 + sum(cost x hinge^2). The last weight is that of a `constant` feature."""

    def margins(weights: np.ndarray) -> np.ndarray:
        return signs * (design.times(rows, weights[:-1], team) + constant * weights[-1])

    weights = np.zeros(design.width + 1)
    while True:
        short = 1 - margins(weights)
        hinge = np.maximum(short, 0)
        alphas = 2 * costs * hinge
        pulls = np.append(design.combine(rows, alphas * signs, team), constant * (alphas @ signs))
        # The dual needs every pull within [-1, 1], so the alphas are shrunk until they are.
        loss, shrink = float(alphas @ hinge) / 2, 1 / max(1.0, float(np.abs(pulls).max()))
        dual = shrink * alphas.sum() - shrink**2 * loss
        if referee.judge(weights, np.abs(weights).sum() + loss, dual):
            return
        referee.steps += 1

        used = weights != 0
        orthant = np.sign(np.where(used, weights, pulls))
        urgency = np.where(used, np.abs(pulls - orthant) + 1e-300, np.abs(pulls) - 1)
        entering = np.flatnonzero(~used & (urgency > 0))
        entering = entering[np.argsort(-urgency[entering])[: 64 + np.count_nonzero(used)]]
        features = np.append(np.flatnonzero(used), entering)
        features = np.sort(features[np.argsort(-urgency[features])[:MAX_DIRECT]])
        if not len(features):
            return
        hessian = _curvature(
            design, rows[short > 0], 2 * costs[short > 0], features, constant, team
        )
        step = np.zeros(len(weights))
        goal = _best_in_orthant(
            hessian, weights[features], orthant[features], pulls[features], referee
        )
        step[features] = goal - weights[features]
        at_zero = float((orthant - pulls) @ step)
        if not at_zero < 0:
            return
        weights = (
            weights
            + _step_length(short, margins(step), costs, float(orthant @ step), at_zero) * step
        )


def _step_length(
    short: np.ndarray, gains: np.ndarray, costs: np.ndarray, linear: float, at_zero: float
) -> float:
    weighted = 2 * costs * gains
    return line_minimum(
        lambda t: linear - float(weighted @ np.maximum(short - t * gains, 0)), at_zero
    )
