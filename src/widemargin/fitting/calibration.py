"""Fitting a classifier's sigmoids to the decision values of rows that are held out in turn."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import combinations

import numpy as np

from widemargin.fitting.cross_validation import decide_rows, leave_out, weighted_folds
from widemargin.fitting.data import TrainingSet
from widemargin.fitting.folds import FOLDS, find_copies, find_copies_by_kernel, join_groups
from widemargin.fitting.formulations.base import Formulation
from widemargin.fitting.kernel_session import KernelSession
from widemargin.fitting.model import Model
from widemargin.fitting.probability import fit_sigmoids
from widemargin.fitting.slots import pair_number, pairs_of
from widemargin.solvers.direct import MAX_ROWS

SHARE = 1 - 1 / (1 + FOLDS / 2)  # of a fit's work: each fold takes about half as long as the model
_MOST_CLASSES = 128  # whose folds are fitted together; memory grows as rows times classes


def _relatives(session: KernelSession, groups: np.ndarray | None) -> np.ndarray:
    """Groups that hold the given ones, and the copies of a row."""
    X = session.X
    if session.function.kind == "precomputed":
        copies = find_copies_by_kernel(X)
    elif getattr(X, "ndim", 0) == 2 and getattr(X, "dtype", None) in (np.float32, np.float64):
        copies = find_copies(X)
    else:  # a tensor, or whatever a callable takes
        copies = session.gram.representatives()
    return copies if groups is None else join_groups(groups, copies)


def _class_sets(classes: int) -> list[np.ndarray]:
    """Sets of at most `_MOST_CLASSES`, such that every pair of classes is in one."""
    if classes <= _MOST_CLASSES:
        return [np.arange(classes)]
    halves = np.array_split(np.arange(classes), -(-2 * classes // _MOST_CLASSES))
    return [np.concatenate(two) for two in combinations(halves, 2)]


def _only_classes(data: TrainingSet, chosen: np.ndarray) -> TrainingSet:
    """The same rows, with those classes renumbered and no weight on the others."""
    places = np.minimum(chosen.searchsorted(data.targets), len(chosen) - 1)
    weights = data.weights * (chosen[places] == data.targets)
    return TrainingSet(
        data.X, places, weights, None, data.classes[chosen], data.class_weights[chosen]
    )


def _sigmoids(
    session: KernelSession,
    data: TrainingSet,
    folds: Iterable[tuple[np.ndarray, TrainingSet, Model]],
) -> tuple[np.ndarray, np.ndarray]:
    labels, classes, slots = data.targets, len(data.classes), np.arange(len(data.classes) - 1)

    def own_pairs(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        return values[np.arange(len(rows))[:, None], pairs_of(labels[rows, None], slots, classes)]

    scored, decisions = [np.zeros(0, np.intp)], [np.zeros((0, classes - 1))]
    for held, _, model in folds:
        scored.append(held)
        decisions.append(decide_rows(session, [model], held, own_pairs))
    rows = np.concatenate(scored)
    own = labels[rows, None]
    return fit_sigmoids(
        pairs_of(own, slots, classes).ravel(),
        np.concatenate(decisions).ravel(),
        (slots >= own).ravel(),
        data.weights[rows].repeat(classes - 1),
        classes * (classes - 1) // 2,
    )


def calibrate(
    session: KernelSession,
    formulation: Formulation,
    data: TrainingSet,
    model: Model,
    random: np.random.RandomState,
    share: float = SHARE,
    count: int = FOLDS,
) -> Model:
    """The model of this data, with sigmoids from `count` folds; `share` of the session's work."""
    folds = weighted_folds(data._replace(groups=_relatives(session, data.groups)), count, random)
    sets, sigmoids = _class_sets(len(data.classes)), np.zeros((2, len(model.intercepts)))
    warm = len(sets) == 1 and len(data.weights) > MAX_ROWS  # a small fit is quicker from nothing
    for chosen in sets:
        part = _only_classes(data, chosen)
        own = [held for fold in folds if len(held := fold[part.weights[fold] > 0])]
        models = leave_out(
            session, formulation, part, own, model if warm else None, share / len(sets)
        )
        lower, higher = (chosen[side] for side in np.triu_indices(len(chosen), 1))
        sigmoids[:, pair_number(lower, higher, len(data.classes))] = _sigmoids(
            session, part, models
        )
    return replace(model, probA=sigmoids[0], probB=sigmoids[1])
