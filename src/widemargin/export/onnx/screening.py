"""Votes from float32 where that leaves no doubt, as `predict` takes them on a large batch.

With few features, nearly all of a Gaussian kernel's time goes to Exp, and ONNX Runtime's is ten
times as quick in float32. Rows that are near a boundary are then decided again, in float64.
"""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from widemargin.export.onnx.decisions import vote
from widemargin.export.onnx.graph import Graph, Tensor
from widemargin.fitting.model import Model

_MOST_FEATURES, _MOST_CLASSES = 64, 6  # with more, the products take most of the time
_MOST_NORM = 1e3  # squared, in widths of the kernel; beyond it, float32 keeps too few digits
_LEAST_EXPONENT = np.float32(-60)  # lower ones lead to subnormal numbers, which are slow
# A term's error is taken as this times its size and (8 + |u|^2 + |v|^2), which is 16 roundings of
# its exponent. The bound adds those up, as if they all had one sign.
_ERROR = 2.0**-20


def _centred(model: Model) -> tuple[np.ndarray, np.ndarray]:
    vectors = model.vectors.toarray() if sp.issparse(model.vectors) else model.vectors
    shift = np.median(vectors, axis=0)
    return shift, (vectors - shift) * np.sqrt(model.function.gamma)


def can_screen(model: Model) -> bool:
    if model.function.kind != "rbf" or not 2 <= len(model.counts) <= _MOST_CLASSES:
        return False
    is_narrow = len(model.support) > 0 and model.vectors.shape[1] <= _MOST_FEATURES
    return is_narrow and (_centred(model)[1] ** 2).sum(axis=1).max() < _MOST_NORM


def _rough_decisions(g: Graph, model: Model, x: Tensor) -> tuple[Tensor, Tensor]:
    """By row and pair; and by row, a bound on their errors."""
    shift, V = _centred(model)
    u, norms = (x - shift) * np.sqrt(model.function.gamma * 1.0), (V**2).sum(axis=1)
    own = (u * u).sum(1, keepdims=True)
    rows = g.Concat(u, -own, g.full(1.0, x.length(), 1), axis=1).astype(np.float32)
    exponents = rows @ np.c_[2 * V, np.ones(len(V)), -norms].T.astype(np.float32)
    weights = model.weights().matrix().toarray()
    sizes = abs(weights).max(axis=1)
    columns = np.c_[sizes, sizes * (8 + norms), weights].astype(np.float32)
    sums = (g.Exp(g.Max(exponents, _LEAST_EXPONENT)) @ columns).astype(float)
    floor = 2 * np.exp(float(_LEAST_EXPONENT)) * sizes.sum()
    errors = g.Max((sums[:, :1] * own + sums[:, 1:2]) * _ERROR, floor)
    return sums[:, 2:] + model.intercepts, errors


def screened(g: Graph, model: Model, x: Tensor, exact: Callable[[Tensor], Tensor]) -> Tensor:
    """The places of the classes. `exact` gives them in float64, for some rows of x."""
    classes, pairs = len(model.counts), np.arange(len(model.intercepts))
    spread, (low, high) = np.zeros((len(pairs), classes, classes)), np.triu_indices(classes, 1)
    spread[pairs, low, high], spread[pairs, high, low] = 1, -1

    def piece(rows: Tensor) -> list[Tensor]:
        decisions, errors = _rough_decisions(g, model, x[rows])
        squares = (decisions @ spread.reshape(len(pairs), -1)).reshape(-1, classes, classes)
        doubts = (~(abs(decisions) > errors)).astype(np.int64).sum(1)
        return [vote(g, [model], None, squares), doubts]

    winners, doubts = g.in_pieces(x.length(), len(model.support) / 2, piece)
    close = g.NonZero(doubts)[0]
    return g.branch(
        close.length() > 0, lambda: g.ScatterElements(winners, close, exact(x[close])), winners
    )
