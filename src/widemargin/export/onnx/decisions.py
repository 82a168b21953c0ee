"""From kernel values to decision values, votes and probabilities, as `fitting.model.Model` goes.

A classifier's decision values are kept as a square for each row: entry (a, b) is positive if class
a beats class b, and entry (b, a) is its negative. The number of classes is then only a shape, so
one graph serves models that differ in it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.export.onnx.graph import Graph, Tensor
from widemargin.export.onnx.kernels import KernelValues
from widemargin.fitting.linear_views import as_vectors
from widemargin.fitting.model import Model
from widemargin.fitting.probability import _EDGE
from widemargin.kernels.linear import primal_weights

_OVERFLOW = "the kernel overflows on values far beyond the training data's"


def _by_weights(model: Model) -> Model:
    """A linear kernel's model with each w as a vector, if that is smaller or keeps more digits."""
    is_smaller = len(model.intercepts) <= len(model.support)
    if model.coef is None and not (model.function.record.is_linear and is_smaller):
        return model
    coef = primal_weights(model.vectors, model.weights()) if model.coef is None else model.coef
    counts, coefficients, vectors = as_vectors(coef, len(model.counts))
    return replace(model, counts=counts, coefficients=coefficients, vectors=vectors, coef=None)


def _with_vectors(model: Model, width: int) -> Model:
    """A precomputed kernel is a linear one, whose vectors each pick out a column.

    A model without vectors gets one of no weight, since runtimes differ on empty products.
    """
    if not len(model.support):
        counts, coefficients = np.zeros_like(model.counts), np.zeros((len(model.coefficients), 1))
        counts[0], support, vectors = 1, np.zeros(1, np.intp), np.zeros((1, width))
        model = replace(
            model, support=support, counts=counts, coefficients=coefficients, vectors=vectors
        )
    if model.function.kind != "precomputed":
        return model
    count = len(model.support)
    vectors = sp.csr_array((np.ones(count), model.support, np.arange(count + 1)), (count, width))
    return replace(model, function=replace(model.function, kind="linear"), vectors=vectors)


def _square(by_pair: np.ndarray, classes: int, sign: int) -> np.ndarray:
    upper = np.zeros((classes, classes))
    upper[np.triu_indices(classes, 1)] = by_pair
    return upper + sign * upper.T


def _against(model: Model) -> np.ndarray:
    """By vector and class: what a unit of its kernel value adds to its own class's lead."""
    classes = np.arange(len(model.counts))
    own = classes.repeat(model.counts)[:, None]
    weights = np.zeros((len(own), len(classes)))
    weights[own != classes] = model.coefficients[: len(classes) - 1].T.ravel()
    return weights * np.sign(classes - own)


def vote(
    g: Graph,
    models: Sequence[Model],
    which: Tensor | None,
    squares: Tensor,
    by_margin: bool = False,
) -> Tensor:
    """The place of the class that wins most pairs. `by_margin` is `break_ties`."""
    is_later = g.pick([np.tri(len(model.counts), k=-1, dtype=bool) for model in models], which)
    wins_ties = ~is_later if by_margin else is_later
    votes = ((squares > 0.0) | ((squares >= 0.0) & wins_ties)).astype(float).sum(2)
    if by_margin:
        margins = squares.sum(2)
        return (votes + margins / ((abs(margins) + 1.0) * 3.0)).argmax(1)
    ranks = [0 * model.counts if model.tie_ranks is None else model.tie_ranks for model in models]
    return (votes - g.pick([own / (len(own) + 1) for own in ranks], which)).argmax(1)


class Decisions:
    """Of `models[which]`. They share a kernel, and take rows of so many features."""

    def __init__(self, g: Graph, models: Sequence[Model], which: Tensor | None, width: int) -> None:
        self._g, self._which = g, which
        self._models = [_by_weights(_with_vectors(model, width)) for model in models]
        vectors = [model.vectors for model in self._models]
        self._kernel = KernelValues(g, self._models[0].function, vectors, which)
        self._classes = max(len(model.counts) for model in models)
        self.entries = max(self._kernel.entries, self._classes**2)

    def pick(self, part: Callable[[Model], Any]) -> Tensor:
        return self._g.pick([part(model) for model in self._models], self._which)

    def values(self, x: Tensor) -> Tensor:
        """By row, for a model with one output."""
        sums = self._kernel.values(x) @ self.pick(lambda model: model.coefficients[:1].T * 1.0)
        return self._g.finite(sums + self.pick(lambda model: model.intercepts), _OVERFLOW)[:, 0]

    def squares(self, x: Tensor) -> Tensor:
        """By row and two classes."""
        g = self._g
        if all(len(model.counts) == 2 for model in self._models):
            return self.values(x)[:, None, None] * _square(np.ones(1), 2, -1)
        K, weights = self._kernel.values(x), self.pick(_against)
        starts = self.pick(lambda model: np.append(0, model.counts.cumsum()).astype(np.int64))

        def of_class(own: Tensor) -> list[Tensor]:
            vectors = slice(starts[own], starts[own + 1])
            return [g.finite(K[:, vectors] @ weights[vectors], _OVERFLOW)]

        [leads] = g.loop(weights.length(1), of_class)
        intercepts = self.pick(lambda model: _square(model.intercepts, len(model.counts), -1))
        return leads.transpose(1, 0, 2) - leads.transpose(1, 2, 0) + intercepts

    def probabilities(self, squares: Tensor) -> Tensor:
        """By row and class, as `probability.couple`. Gauss-Jordan elimination solves its systems.

        They are positive definite, so no pivots are needed.
        """
        g = self._g
        slopes = self.pick(lambda model: _square(model.probA, len(model.counts), 1))
        offsets = self.pick(lambda model: _square(model.probB, len(model.counts), -1))
        present = self.pick(lambda model: model.has_weight[:, None] * 1.0)
        identity = self.pick(lambda model: np.eye(len(model.counts)))
        both, classes = present * present.transpose(1, 0), present.length()
        pairwise = 1.0 / (1.0 + g.Exp(g.Min(slopes * squares + offsets, 700.0)))
        r = g.Clip(pairwise, _EDGE, 1 - _EDGE) * (both * (1.0 - identity))
        diagonal = (r * r).sum(1, keepdims=True) + (1.0 - present.transpose(1, 0))
        Q = both - r * r.transpose(0, 2, 1) + identity * diagonal
        systems = g.Concat(Q, g.full(present, squares.length(), classes, 1), axis=2)

        def eliminate(k: Tensor, systems: Tensor) -> list[Tensor]:
            row = systems[:, k : k + 1]
            factors = systems[:, :, k : k + 1] - identity[:, k : k + 1]
            return [systems - factors * (row / row[:, :, k : k + 1])]

        p = g.Max(g.loop(classes, eliminate, systems)[0][:, :, -1], 0.0)
        return p / p.sum(1, keepdims=True)
