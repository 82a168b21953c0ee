"""Cross-validation on one Gram matrix: a fold is the same rows, with some weights at zero."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from widemargin.fitting.folds import deal_folds
from widemargin.fitting.kernel_training import KernelTraining, Model
from widemargin.solvers.card import Card
from widemargin.solvers.direct import MAX_SHARED_ROWS

# For each weighting of the rows, the models along a path of formulations.
FitFolds = Callable[[Sequence[np.ndarray]], list[list[Model]]]

_MOST_TOGETHER = 16


def weighted_folds(
    labels: np.ndarray,
    weights: np.ndarray,
    groups: np.ndarray,
    count: int,
    random: np.random.RandomState,
) -> list[np.ndarray]:
    """The rows of each fold. Rows with no weight are in none."""
    rows = np.flatnonzero(weights)
    folds = deal_folds(labels[rows], groups[rows], count, random)
    return [rows[folds == fold] for fold in range(folds.max() + 1)]


def together(folds: int, rows: int, classes: int, roomy: bool) -> list[range]:
    """The folds to solve as one batch: many if `roomy`, or where class pairs can share a tile."""
    size = _MOST_TOGETHER if roomy or 2 * rows <= max(2, classes) * MAX_SHARED_ROWS else 1
    return [range(first, min(first + size, folds)) for first in range(0, folds, size)]


def leave_out(
    training: KernelTraining,
    fit: FitFolds,
    weights: np.ndarray,
    folds: Sequence[np.ndarray],
    classes: int,
) -> Iterator[tuple[np.ndarray, np.ndarray, Model]]:
    """Each fold's rows, the weights without them, and the model of those weights.

    Folds are skipped if they leave nothing to train on, or once time has run out.
    """
    for group in together(len(folds), len(weights), classes, isinstance(training.gram, Card)):
        if group.start and training.out_of_time():
            return
        others = np.tile(weights, (len(group), 1))
        for rest, fold in zip(others, group, strict=True):
            rest[folds[fold]] = 0
        usable = np.flatnonzero(others.any(axis=1))
        paths = fit(list(others[usable])) if len(usable) else []
        for place, [model] in zip(usable, paths, strict=True):
            yield folds[group[place]], others[place], model
