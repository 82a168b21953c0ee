"""Fitting any formulation: cutting the work into parts, solving them, and gathering models."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from widemargin.fitting.data import TrainingSet
from widemargin.fitting.formulations.base import Formulation, Subproblems
from widemargin.fitting.kernel_session import KernelSession
from widemargin.fitting.model import Model
from widemargin.fitting.subproblems import ClassRuns, Solved, Weighting
from widemargin.kernels.class_squares import ClassSquares, PairGram
from widemargin.solvers import direct
from widemargin.solvers.solver import Solver, largest_block

_SHARED_ROWS = 0.8 * direct.MAX_SHARED_ROWS  # of a fold; all the folds together have more


class _Batch(NamedTuple):
    """What the solver gets at once: the pairs between two runs of classes, in some weightings."""

    runs: ClassRuns
    weightings: range
    rows: int


def _runs(sizes: list[int], most: int) -> list[range]:
    """Runs of classes, such that any two have at most `most` rows, unless one class is larger."""
    if sum(sizes) <= most:
        return [range(len(sizes))]
    runs, first, rows = [], 0, 0
    for label, size in enumerate(sizes):
        if label > first and rows + size > most // 2:
            runs.append(range(first, label))
            first, rows = label, 0
        rows += size
    return [*runs, range(first, len(sizes))]


def _batches(session: KernelSession, weightings: Sequence[Weighting]) -> list[_Batch]:
    """Small pairs, and small folds, go together, so that they share a tile and a compiled call."""
    alone = [range(index, index + 1) for index in range(len(weightings))]
    sizes = np.maximum.reduce([each.counts for each in weightings]).tolist()
    if len(sizes) == 1:
        return [
            _Batch((range(1), range(1)), one, int(weightings[one[0]].counts[0])) for one in alone
        ]
    most, shared, device = direct.MAX_ROWS, _SHARED_ROWS, session.gram.accelerator
    if device and 2 * max(sizes) <= device.max_variables:
        each = device.batch_variables // (len(sizes) * len(weightings))
        most = shared = max(device.max_variables, each)
    elif (
        2 * max(sizes)
        <= most
        < sum(sizes)
        <= min(direct.MAX_SHARED_ROWS, largest_block(session.memory))
    ):
        most = sum(sizes)  # small pairs would spend their time in Python, on tiles that overlap
    runs, batches = _runs(sizes, most), []
    for a, b in ((a, b) for i, a in enumerate(runs) for b in runs[i:] if a.start + 1 < b.stop):
        rows = sum(sizes[label] for label in {*a, *b})
        sets = alone if rows > shared else [range(len(weightings))]
        batches += [_Batch((a, b), some, rows) for some in sets]
    return batches


def _solve_batch(
    path: Sequence[Formulation],
    weightings: Sequence[Weighting],
    squares: ClassSquares | None,
    solver: Solver,
    batch: _Batch,
) -> list[list[Solved]]:
    """By step of the path, and then by weighting."""
    posed = [weightings[index].pose(batch.runs) for index in batch.weightings]
    data = Subproblems.join([each.data for each in posed])
    if squares is not None and len(data.rows) <= solver.limits.max_block:
        solver = replace(solver, gram=PairGram(solver.gram, squares))

    def step(formulation: Formulation, solver: Solver) -> list[Solved]:
        fitted = formulation(solver, data)
        return [each.solved(fitted, data, place) for place, each in enumerate(posed)]

    return solver.follow_path([partial(step, formulation) for formulation in path])


def fit_models(
    session: KernelSession,
    path: Sequence[Formulation],
    folds: Sequence[TrainingSet],
    start: Model | None = None,
    share: float = 1.0,
) -> list[list[Model]]:
    """A model for each of the `folds`, and then for each formulation of the `path`.

    The folds differ only in their weights. A path is one formulation, or several whose C rises;
    it is cut short if time runs out. This is `share` of the session's work.
    """
    gram, classes = session.gram, len(folds[0].class_weights)
    start = start if start is not None and len(start.counts) == classes else None
    weightings = [Weighting(gram, data, start) for data in folds]
    batches, squares = _batches(session, weightings), None
    if classes > 1:
        room = largest_block(session.memory), session.memory / 2
        squares = ClassSquares.if_they_pay(gram, folds[0].labels, len(folds), *room)
    held = 0 if squares is None else squares.nbytes
    task = partial(_solve_batch, path, weightings, squares)
    results = session.solve(task, batches, [batch.rows for batch in batches], share, held)

    by_fold: list[list[list[Solved]]] = [[] for _ in folds]
    for batch, steps in zip(batches, results, strict=True):
        for place, index in enumerate(batch.weightings):
            by_fold[index].append([step[place] for step in steps])
    models = [
        [session.finish(weighting, parts) for parts in zip(*solved, strict=False)]
        for weighting, solved in zip(weightings, by_fold, strict=True)
    ]
    if held:  # the first model pays for the squares: half their values, of eight bytes each
        models[0][0] = replace(models[0][0], kernel_values=models[0][0].kernel_values + held // 16)
    return models


def fit_model(
    session: KernelSession,
    kind: Formulation,
    data: TrainingSet,
    start: Model | None = None,
    share: float = 1.0,
) -> Model:
    """One model for a user, or the error that says why there is none."""
    [[model]] = fit_models(session, [kind], [data], start, share)
    kind.verify(model.report)
    return model
