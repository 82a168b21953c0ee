"""Cross-validation on one Gram matrix: a fold is the same rows, with some weights at zero."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import scipy.sparse as sp

from widemargin import cuda
from widemargin.fitting.data import TrainingSet
from widemargin.fitting.fit import fit_models
from widemargin.fitting.folds import deal_folds
from widemargin.fitting.formulations.base import Formulation
from widemargin.fitting.kernel_session import KernelSession
from widemargin.fitting.model import Model, decide
from widemargin.kernels.gram import Expansion, SparseWeights
from widemargin.kernels.supplied import take
from widemargin.runtime import costs
from widemargin.solvers.direct import MAX_SHARED_ROWS

_MOST_TOGETHER = 16  # folds
_FEW_OUTPUTS = 50  # for which dense weights cost nothing
_PIECE_ENTRIES = 1 << 22


def weighted_folds(
    data: TrainingSet, count: int, random: np.random.RandomState
) -> list[np.ndarray]:
    """The rows of each fold. Rows with no weight are in none."""
    rows = np.flatnonzero(data.weights)
    groups = rows if data.groups is None else data.groups[rows]
    folds = deal_folds(data.labels[rows], groups, count, random)
    return [rows[folds == fold] for fold in range(folds.max() + 1)]


def together(folds: int, rows: int, classes: int, roomy: bool) -> list[range]:
    """The folds to solve as one batch: many if `roomy`, or where class pairs can share a tile."""
    size = _MOST_TOGETHER if roomy or 2 * rows <= max(2, classes) * MAX_SHARED_ROWS else 1
    return [range(first, min(first + size, folds)) for first in range(0, folds, size)]


def leave_out(
    session: KernelSession,
    formulation: Formulation,
    data: TrainingSet,
    folds: Sequence[np.ndarray],
    start: Model | None = None,
    share: float = 1.0,
) -> Iterator[tuple[np.ndarray, TrainingSet, Model]]:
    """Each fold's rows, the data without them, and the model of that data.

    Folds are skipped if they leave nothing to train on, or once time has run out.
    """
    n, roomy = len(data.weights), session.gram.accelerator is not None
    for group in together(len(folds), n, len(data.classes), roomy):
        if group.start and session.out_of_time():
            return
        splits = []
        for held in folds[group.start : group.stop]:
            rest = data._replace(weights=data.weights.copy())
            rest.weights[held] = 0
            splits += [(held, rest)] if rest.costs.any() else []
        if splits:
            own = share * len(splits) / len(folds)
            paths = fit_models(session, [formulation], [rest for _, rest in splits], start, own)
            yield from ((*split, model) for split, [model] in zip(splits, paths, strict=True))


def _entries(models: Sequence[Model]) -> tuple[np.ndarray, ...]:
    """The row, output and value of every weight, with the models' outputs side by side."""
    parts = []
    for number, model in enumerate(models):
        values, outputs, starts, width = model.weights()
        rows = model.support.repeat(starts[1:] - starts[:-1])
        parts.append((rows, number * width + outputs, values))
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def _joint_expansion(session: KernelSession, models: Sequence[Model]) -> Expansion:
    """A support vector that several models share is evaluated once."""
    if any(model.coef is not None for model in models):
        each = [model.on(session.X).expansion for model in models]
        return lambda X, pool: np.hstack([one(X, pool) for one in each])
    rows, outputs, values = _entries(models)
    used, width = np.bincount(rows) > 0, len(models) * len(models[0].intercepts)
    support = np.flatnonzero(used)
    joined = sp.csr_array((values, (used.cumsum()[rows] - 1, outputs)), (len(support), width))
    places = joined.indices.astype(np.intp), joined.indptr.astype(np.intp)
    vectors = session.X[support] if session.function.record.formula else session.X
    weights = SparseWeights(joined.data, *places, width)
    return cuda.expansion_on(session.settings.device, session.function, vectors, support, weights)


def decide_rows(
    session: KernelSession,
    models: Sequence[Model],
    rows: np.ndarray,
    read: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> np.ndarray:
    """`read(rows, their decision values)` for training rows, a bounded piece at a time.

    The outputs of the models are side by side.
    """
    gram, X, pool, n = session.gram, session.X, session.pool, len(session.gram.magnitudes)
    intercepts = np.concatenate([model.intercepts for model in models])
    tiny = gram.product_seconds(n, n) < costs.WHOLE_MATRIX and len(intercepts) <= _FEW_OUTPUTS
    if tiny and not (gram.design or gram.accelerator):  # whose tiles are centred, or far away
        weights, (own, outputs, values) = np.zeros((n, len(intercepts))), _entries(models)
        weights[own, outputs] = values
        tile = gram.tile(np.arange(n), np.float64, pool)[rows, :n]
        return read(rows, np.einsum("ij,jk", tile, weights) + intercepts)
    expansion = _joint_expansion(session, models)
    width = len(intercepts) + getattr(X, "size", 0) // n
    parts = np.array_split(rows, min(len(rows), len(rows) * width // _PIECE_ENTRIES + 1))
    return np.concatenate(
        [
            read(part, decide(expansion, intercepts, take(X, part), np.asarray, pool))
            for part in parts
        ]
    )
