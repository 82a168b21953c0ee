"""Probabilities from pairwise decision values: Platt's sigmoids, then pairwise coupling."""

from collections.abc import Sequence
from functools import partial
from itertools import combinations

import numpy as np

from widemargin.fitting.classification import Formulation
from widemargin.fitting.cross_validation import FitFolds, leave_out, weighted_folds
from widemargin.fitting.folds import FOLDS, find_copies, find_copies_by_kernel, join_groups
from widemargin.fitting.held_out import decide_rows
from widemargin.fitting.kernel_training import KernelTraining, Model, Start
from widemargin.fitting.pairs import fit_pairs
from widemargin.fitting.slots import pair_number, pairs_of
from widemargin.solvers.direct import MAX_ROWS
from widemargin.solvers.problem import NORM

_MOST_CLASSES = 128  # whose folds are fitted together; memory grows as rows times classes
_COUPLED_ENTRIES = 1 << 20  # of the systems that are solved at a time
_EDGE = 1e-7  # pairwise probabilities stay this far from 0 and 1, as in LIBSVM


def _sigmoid(z: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(np.minimum(z, 700)))


def fit_sigmoids(
    pairs: np.ndarray, decisions: np.ndarray, positive: np.ndarray, weights: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each pair, A and B such that P(positive) = 1 / (1 + exp(A x decision + B)).

    All pairs take damped Newton steps together. The targets are drawn in from 0 and 1 by one
    imagined row of each class (Platt, 1999), which keeps A finite on separable data.
    """

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(pairs, values, count)

    def loss(slope: np.ndarray, offset: np.ndarray) -> np.ndarray:
        z = slope[pairs] * x + offset[pairs]
        return total(weights * (np.logaddexp(0, z) - (1 - targets) * z))

    ups, downs = total(positive), total(~positive)
    targets = np.where(positive, ((ups + 1) / (ups + 2))[pairs], (1 / (downs + 2))[pairs])
    mass = np.maximum(total(weights), 1e-300)
    weights = weights / mass[pairs]
    spread = np.sqrt(total(weights * decisions**2)) + 1e-300
    x = decisions / spread[pairs]
    slope, offset = np.zeros(count), np.log((downs + 1) / (ups + 1))
    now = loss(slope, offset)
    for _ in range(100):
        p = _sigmoid(slope[pairs] * x + offset[pairs])
        residual, bend = weights * (targets - p), weights * p * (1 - p)
        g1, g0 = total(residual * x), total(residual)
        h2, h1, h0 = total(bend * x * x) + 1e-9, total(bend * x), total(bend) + 1e-9
        if max(abs(g1).max(), abs(g0).max()) < 1e-7:
            break
        step = np.array([h1 * g0 - h0 * g1, h1 * g1 - h2 * g0]) / (h2 * h0 - h1 * h1)
        for _ in range(30):
            after = loss(slope + step[0], offset + step[1])
            worse = after > now + 1e-12
            if not worse.any():
                break
            step[:, worse] /= 2
        slope, offset, now = slope + step[0], offset + step[1], after
    return slope / spread, offset


def _relatives(training: KernelTraining, groups: np.ndarray | None) -> np.ndarray:
    """Groups that hold the given ones, and the copies of a row."""
    X = training.X
    if training.function.kind == "precomputed":
        copies = find_copies_by_kernel(X)
    elif getattr(X, "ndim", 0) == 2 and getattr(X, "dtype", None) in (np.float32, np.float64):
        copies = find_copies(X)
    else:  # a tensor, or whatever a callable takes
        copies = training.gram.representatives()
    return copies if groups is None else join_groups(groups, copies)


def _class_sets(classes: int) -> list[np.ndarray]:
    """Sets of at most `_MOST_CLASSES`, such that every pair of classes is in one."""
    if classes <= _MOST_CLASSES:
        return [np.arange(classes)]
    halves = np.array_split(np.arange(classes), -(-2 * classes // _MOST_CLASSES))
    return [np.concatenate(two) for two in combinations(halves, 2)]


def _held_out_sigmoids(
    training: KernelTraining,
    fit: FitFolds,
    labels: np.ndarray,
    weights: np.ndarray,
    class_weights: np.ndarray,
    folds: Sequence[np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    classes, slots = len(class_weights), np.arange(len(class_weights) - 1)

    def own_pairs(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        return values[np.arange(len(rows))[:, None], pairs_of(labels[rows, None], slots, classes)]

    scored, decisions = [np.zeros(0, np.intp)], [np.zeros((0, classes - 1))]
    for held, _, inner in leave_out(training, fit, weights * class_weights[labels], folds, classes):
        scored.append(held)
        decisions.append(decide_rows(training, [inner], held, own_pairs))
    rows = np.concatenate(scored)
    own = labels[rows, None]
    return fit_sigmoids(
        pairs_of(own, slots, classes).ravel(),
        np.concatenate(decisions).ravel(),
        (slots >= own).ravel(),
        weights[rows].repeat(classes - 1),
        classes * (classes - 1) // 2,
    )


def calibrate(
    training: KernelTraining,
    solve: Formulation,
    labels: np.ndarray,
    weights: np.ndarray,
    class_weights: np.ndarray,
    model: Model,
    random: np.random.RandomState,
    share: float,
    groups: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The sigmoids of `model`'s pairs, from the decision values of rows held out in turn."""
    folds = weighted_folds(labels, weights, _relatives(training, groups), FOLDS, random)
    sets, sigmoids = _class_sets(len(class_weights)), np.zeros((2, len(model.report)))
    start = Start(model.support, model.counts, model.coefficients, model.report[:, NORM])
    warm = len(sets) == 1 and len(labels) > MAX_ROWS  # a small fit is quicker from nothing

    def fit(places: np.ndarray, classes: int, bounds: Sequence[np.ndarray]) -> list[list[Model]]:
        part = share * len(bounds) / FOLDS / len(sets)
        return fit_pairs(training, [solve], places, bounds, classes, start if warm else None, part)

    for chosen in sets:
        places = np.minimum(chosen.searchsorted(labels), len(chosen) - 1)
        inside = chosen[places] == labels
        own_folds = [fold[inside[fold]] for fold in folds if inside[fold].any()]
        lower, higher = (chosen[side] for side in np.triu_indices(len(chosen), 1))
        sigmoids[:, pair_number(lower, higher, len(class_weights))] = _held_out_sigmoids(
            training,
            partial(fit, places, len(chosen)),
            places,
            weights * inside,
            class_weights[chosen],
            own_folds,
        )
    return sigmoids[0], sigmoids[1]


def couple(decisions: np.ndarray, A: np.ndarray, B: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Class probabilities p that best fit p[a] r[b, a] = p[b] r[a, b] (Wu, Lin and Weng, 2004).

    r[a, b] is the sigmoid's probability of a within the pair. Classes not `present` get zero.
    """
    if len(decisions) > (step := _COUPLED_ENTRIES // len(present) ** 2 + 1):
        pieces = (decisions[first : first + step] for first in range(0, len(decisions), step))
        return np.concatenate([couple(piece, A, B, present) for piece in pieces])
    pairwise = np.clip(_sigmoid(A * decisions + B), _EDGE, 1 - _EDGE)
    if len(present) == 2 and present.all():
        return np.hstack([pairwise, 1 - pairwise])
    r = np.zeros((len(decisions), len(present), len(present)))
    lower, higher = np.triu_indices(len(present), 1)
    r[:, lower, higher], r[:, higher, lower] = pairwise, 1 - pairwise
    r = r[:, present][:, :, present]
    # The minimiser of p'Qp with sum(p) = 1 is parallel to the solution of (Q + 11')p = 1.
    Q = 1 - r * r.transpose(0, 2, 1)
    np.einsum("nii->ni", Q)[...] += np.einsum("nji,nji->ni", r, r)
    p = np.maximum(np.linalg.solve(Q, np.ones((*Q.shape[:2], 1)))[..., 0], 0)
    probabilities = np.zeros((len(decisions), len(present)))
    probabilities[:, present] = p / p.sum(axis=1, keepdims=True)
    return probabilities
