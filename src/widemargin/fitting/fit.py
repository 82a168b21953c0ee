"""Fitting any formulation: cutting the work into parts, solving them, and gathering models."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from widemargin.fitting.data import TrainingSet
from widemargin.fitting.fold_examples import ClassRanges, FoldExamples, PairSolutions
from widemargin.fitting.formulations.base import Formulation, Subproblems
from widemargin.fitting.kernel_session import KernelSession
from widemargin.fitting.model import Model
from widemargin.kernels.class_squares import ClassSquares, PairGram
from widemargin.runtime import costs
from widemargin.solvers import direct
from widemargin.solvers.problem import FLOAT32_SIDE
from widemargin.solvers.solver import Solver, largest_block

_SHARED_ROWS = 0.8 * direct.MAX_SHARED_ROWS  # of a fold; all the folds together have more
_COSTLY_ROWS = 1024  # in a batch whose squares are shared: a larger one costs no more values


class _Batch(NamedTuple):
    """What the solver gets at once: the pairs between two spans of classes, in some folds."""

    spans: ClassRanges
    folds: range
    rows: int


def _class_ranges(sizes: list[int], most: int) -> list[range]:
    """Ranges of classes, such that any two have at most `most` rows, unless one class is larger."""
    if sum(sizes) <= most:
        return [range(len(sizes))]
    spans, first, rows = [], 0, 0
    for label, size in enumerate(sizes):
        if label > first and rows + size > most // 2:
            spans.append(range(first, label))
            first, rows = label, 0
        rows += size
    return [*spans, range(first, len(sizes))]


def _batch_rows(session: KernelSession, sizes: list[int], folds: int) -> tuple[int, float]:
    """The most rows in a batch of several pairs, and in one that takes all the folds at once."""
    largest_pair, total, device = 2 * max(sizes), sum(sizes), session.gram.accelerator
    if device:
        rows = max(direct.MAX_ROWS, device.batch_variables // (len(sizes) * folds))
        return rows, rows
    one_tile = total <= min(direct.MAX_SHARED_ROWS, largest_block(session.memory))
    if one_tile and largest_pair <= direct.MAX_ROWS:  # or they would spend their time in Python
        return max(total, direct.MAX_ROWS), _SHARED_ROWS
    if largest_pair <= _COSTLY_ROWS and session.gram.storing_pays(costs.WORTH_COPYING):
        return min(_COSTLY_ROWS, largest_block(session.memory)), _SHARED_ROWS
    return direct.MAX_ROWS, _SHARED_ROWS


def _batches(session: KernelSession, folds: Sequence[FoldExamples]) -> list[_Batch]:
    """Small pairs, and small folds, go together, so that they share a tile and a compiled call."""
    singly = [range(index, index + 1) for index in range(len(folds))]
    sizes = np.maximum.reduce([fold.counts for fold in folds]).tolist()
    if len(sizes) == 1:  # no classes, so no pairs
        return [_Batch((range(1), range(1)), one, int(folds[one[0]].counts[0])) for one in singly]
    (most, most_for_folds), batches = _batch_rows(session, sizes, len(folds)), []
    for a, b in combinations_with_replacement(_class_ranges(sizes, most), 2):
        classes = {*a, *b}
        if len(classes) > 1:
            rows = sum(sizes[label] for label in classes)
            together = singly if rows > most_for_folds else [range(len(folds))]
            batches += [_Batch((a, b), some, rows) for some in together]
    return batches


def _solve_batch(
    path: Sequence[Formulation],
    folds: Sequence[FoldExamples],
    squares: ClassSquares | None,
    solver: Solver,
    batch: _Batch,
) -> list[list[PairSolutions]]:
    """By step of the path, and then by fold."""
    posed = [folds[index].subproblems(batch.spans) for index in batch.folds]
    data = Subproblems.join([each.data for each in posed])
    if squares is not None and len(data.rows) <= FLOAT32_SIDE * solver.limits.max_block:
        solver = replace(solver, gram=PairGram(solver.gram, squares))

    def step(formulation: Formulation, solver: Solver) -> list[PairSolutions]:
        fitted = formulation(solver, data)
        return [each.solved(fitted, data, place) for place, each in enumerate(posed)]

    return solver.follow_path([partial(step, formulation) for formulation in path])


def fit_models(
    session: KernelSession,
    path: Sequence[Formulation],
    sets: Sequence[TrainingSet],
    start: Model | None = None,
    share: float = 1.0,
) -> list[list[Model]]:
    """result[i][j] is the model of `sets[i]` under `path[j]`.

    The sets are folds: they differ only in their weights. A path is one formulation, or several
    whose C rises; it is cut short if time runs out. This is `share` of the session's work.
    """
    gram, classes = session.gram, len(sets[0].class_weights)
    start = start if start is not None and len(start.counts) == classes else None
    folds = [FoldExamples(gram, data, start) for data in sets]
    batches, squares = _batches(session, folds), None
    if classes > 1:
        room = int(FLOAT32_SIDE * largest_block(session.memory)), session.memory / 2
        firsts = np.unique([span.start for batch in batches for span in batch.spans])
        spans = firsts[1:].searchsorted(sets[0].labels, "right")
        squares = ClassSquares.if_they_pay(gram, spans, len(folds), *room)
    held = 0 if squares is None else squares.nbytes
    task = partial(_solve_batch, path, folds, squares)
    results = session.solve(task, batches, [batch.rows for batch in batches], share, held)

    by_fold: list[list[list[PairSolutions]]] = [[] for _ in folds]
    for batch, steps in zip(batches, results, strict=True):
        for place, index in enumerate(batch.folds):
            by_fold[index].append([step[place] for step in steps])
    models = [
        [session.finish(fold, parts) for parts in zip(*solved, strict=False)]
        for fold, solved in zip(folds, by_fold, strict=True)
    ]
    if squares is not None:  # the first model pays for the squares: half their values
        models[0][0] = replace(
            models[0][0], kernel_values=models[0][0].kernel_values + squares.size // 2
        )
    return models


def fit_model(
    session: KernelSession,
    formulation: Formulation,
    data: TrainingSet,
    start: Model | None = None,
    share: float = 1.0,
) -> Model:
    """One model for a user, or the error that says why there is none."""
    [[model]] = fit_models(session, [formulation], [data], start, share)
    formulation.verify(model.report)
    return model
