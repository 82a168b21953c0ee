"""The decision values of training rows, under several models at once."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy.sparse as sp

from widemargin.fitting.kernel_training import KernelTraining, Model
from widemargin.fitting.prediction import decide, expand
from widemargin.fitting.slots import output_weights
from widemargin.kernels.base import Expansion, Terms
from widemargin.kernels.fused import FusedGram
from widemargin.kernels.linear import LinearExpansion
from widemargin.kernels.supplied import take

_TINY_SECONDS, _TINY_OUTPUTS = 2e-5, 50  # all of K is then quicker than setting up an expansion


def _entries(models: Sequence[Model]) -> tuple[np.ndarray, ...]:
    """The row, output and value of every weight, with the models' outputs side by side."""
    parts = []
    for number, model in enumerate(models):
        values, outputs, starts, width = output_weights(model.coefficients, model.counts)
        rows = model.support.repeat(starts[1:] - starts[:-1])
        parts.append((rows, number * width + outputs, values))
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def _expansion(training: KernelTraining, models: Sequence[Model]) -> Expansion:
    """A support vector that several models share is evaluated once."""
    if len(models) == 1 and models[0].coef is not None:
        return LinearExpansion(models[0].coef)
    if any(model.coef is not None for model in models):
        each = [_expansion(training, [model]) for model in models]
        return lambda X, team, threshold=None: np.hstack([one(X, team) for one in each])
    rows, outputs, values = _entries(models)
    used, width = np.bincount(rows) > 0, len(models) * len(models[0].intercepts)
    support = np.flatnonzero(used)
    joined = sp.csr_array((values, (used.cumsum()[rows] - 1, outputs)), (len(support), width))
    weights = Terms(
        joined.data, joined.indices.astype(np.intp), joined.indptr.astype(np.intp), width
    )
    kind = training.function.kind
    vectors = training.X if callable(kind) or kind == "precomputed" else take(training.X, support)
    return expand(training.function, vectors, support, weights, training.settings.device)


def decide_rows(
    training: KernelTraining,
    models: Sequence[Model],
    rows: np.ndarray,
    read: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> np.ndarray:
    """`read(rows, their decision values)`, a bounded piece at a time."""
    gram, X, team, n = training.gram, training.X, training.team, len(training.gram.magnitudes)
    intercepts = np.concatenate([model.intercepts for model in models])
    tiny = gram.product_seconds(n, n) < _TINY_SECONDS and len(intercepts) <= _TINY_OUTPUTS
    if tiny and type(gram) is FusedGram:
        weights, (own, outputs, values) = np.zeros((n, len(intercepts))), _entries(models)
        weights[own, outputs] = values
        tile = gram.tile(np.arange(n), np.float64, team)[rows, :n]
        return read(rows, np.einsum("ij,jk", tile, weights) + intercepts)
    expansion, width = _expansion(training, models), len(intercepts) + getattr(X, "size", 0) // n
    parts = np.array_split(rows, min(len(rows), len(rows) * width // 2**22 + 1))
    return np.concatenate(
        [
            read(part, decide(expansion, intercepts, take(X, part), np.asarray, team))
            for part in parts
        ]
    )
