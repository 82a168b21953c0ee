"""The l1-penalised squared hinge, by Newton steps on a working set of features.

With each feature's sign held, a step's model is a quadratic over a box. The kernel solver's
blocks solve that.
"""

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.design import Design
from widemargin.kernels.layout import keep_columns
from widemargin.runtime.threads import ThreadPool
from widemargin.solvers.block import box_block
from widemargin.solvers.linear.lagrangian import MAX_DIRECT, GapTracker, line_minimum

_FAR = 1e100


def _curvature(
    design: Design,
    rows: np.ndarray,
    costs: np.ndarray,
    features: np.ndarray,
    constant: float,
    pool: ThreadPool,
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
            moments[: len(real), : len(real)] += part.moments(some, weights, pool)
            moments[len(real) :, : len(real)] += constant * part.combine(some, weights, pool)
    if len(real) < len(features):
        moments[:, -1] = moments[-1]
        moments[-1, -1] = constant**2 * costs.sum()
    return moments


def _best_in_orthant(
    hessian: np.ndarray,
    weights: np.ndarray,
    signs: np.ndarray,
    gradient: np.ndarray,
    tracker: GapTracker,
) -> np.ndarray:
    # A feature that no row with a loss has is flat; the floor gives its step a finite length.
    scales = np.sqrt(np.maximum(hessian.diagonal(), 1e-12 * hessian.diagonal().max() + 1e-100))
    scaled = hessian / scales / scales[:, None]
    np.fill_diagonal(scaled, 1 + 1e-10)
    bounds = np.minimum(signs, 0) * _FAR, np.maximum(signs, 0) * _FAR
    block, b = box_block(scaled, weights * scales, (gradient - signs) / scales, *bounds)
    block.solve(0.02 * float(np.abs(gradient - signs).max() / scales.max()), tracker.must_stop)
    return b / scales


def solve_l1(
    design: Design,
    rows: np.ndarray,
    signs: np.ndarray,
    costs: np.ndarray,
    constant: float,
    pool: ThreadPool,
    tracker: GapTracker,
) -> None:
    """Minimise |w|_1 + sum(cost x hinge^2). The last weight is that of a `constant` feature."""

    def margins(weights: np.ndarray) -> np.ndarray:
        return signs * (design.times(rows, weights[:-1], pool) + constant * weights[-1])

    weights = np.zeros(design.width + 1)
    while True:
        short = 1 - margins(weights)
        hinge = np.maximum(short, 0)
        alphas = 2 * costs * hinge
        gradient = np.append(
            design.combine(rows, alphas * signs, pool), constant * (alphas @ signs)
        )
        # The dual needs every gradient within [-1, 1], so the alphas are shrunk until they are.
        loss, shrink = float(alphas @ hinge) / 2, 1 / max(1.0, float(np.abs(gradient).max()))
        dual = shrink * alphas.sum() - shrink**2 * loss
        if tracker.record(weights, np.abs(weights).sum() + loss, dual):
            return
        tracker.steps += 1

        used = weights != 0
        orthant = np.sign(np.where(used, weights, gradient))
        urgency = np.where(used, np.abs(gradient - orthant) + 1e-300, np.abs(gradient) - 1)
        entering = np.flatnonzero(~used & (urgency > 0))
        entering = entering[np.argsort(-urgency[entering])[: 64 + np.count_nonzero(used)]]
        features = np.append(np.flatnonzero(used), entering)
        features = np.sort(features[np.argsort(-urgency[features])[:MAX_DIRECT]])
        if not len(features):
            return
        hessian = _curvature(
            design, rows[short > 0], 2 * costs[short > 0], features, constant, pool
        )
        step = np.zeros(len(weights))
        goal = _best_in_orthant(
            hessian, weights[features], orthant[features], gradient[features], tracker
        )
        step[features] = goal - weights[features]
        at_zero = float((orthant - gradient) @ step)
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
