"""Choosing the `Gram` and the `Expansion` for a kernel and its data."""

from functools import partial
from typing import Any

import numpy as np

from widemargin.kernels.differences import careful_gram, careful_values
from widemargin.kernels.function import KernelFunction
from widemargin.kernels.fused import FusedExpansion, FusedGram
from widemargin.kernels.gram import Expansion, Gram, SparseWeights
from widemargin.kernels.linear import CosineExpansion, LinearExpansion, LinearGram, primal_weights
from widemargin.kernels.narrow import NarrowExpansion, NarrowGram
from widemargin.kernels.supplied import (
    FunctionExpansion,
    FunctionGram,
    StoredExpansion,
    StoredGram,
    call,
    count_rows,
    is_pairwise,
)

# Beyond this magnitude, the values of a kernel that decays keep under nine digits.
_MAX_SPREAD = 1e7
_MAX_MAGNITUDE = 1e140  # squares of sums of kernel values must stay finite
_MANY_VECTORS = 4096  # with fewer, a row's values cost less than finding those to skip


class OverflowingKernelError(ValueError):
    """Kernel values are too large for float64 to work with."""


def _too_spread(function: KernelFunction, magnitudes: np.ndarray) -> bool:
    return function.record.decays and not magnitudes.max(initial=0) <= _MAX_SPREAD


def needs_care(function: KernelFunction, magnitudes: np.ndarray) -> bool:
    """Whether values from dot products would overflow, or keep too few digits."""
    return _too_spread(function, magnitudes) or not magnitudes.max(initial=0) <= _MAX_MAGNITUDE


def make_gram(function: KernelFunction, X: Any, memory: float) -> Gram:
    """The Gram matrix of X. A callable's is stored if it fits in `memory` bytes, or must be."""
    if callable(function.kind):
        if 8 * count_rows(X) ** 2 <= memory or not is_pairwise(function.kind, X):
            return StoredGram(call(function.kind, X, X))
        return FunctionGram(function.kind, X)
    fused = LinearGram if function.record.is_linear or function.record.unit_rows else FusedGram
    gram = StoredGram(X) if function.kind == "precomputed" else fused(function, X)
    if _too_spread(function, gram.magnitudes):
        return careful_gram(function, X, gram)
    if not gram.magnitudes.max() <= _MAX_MAGNITUDE:
        raise OverflowingKernelError(
            f"The {function.kind} kernel overflows on this data. Scale the features, for example "
            "with StandardScaler"
            + (", or lower degree or gamma." if "degree" in function.record.parameters else ".")
        )
    return NarrowGram.if_it_pays(function, X, gram) if function.record.decays else gram


def make_expansion(
    function: KernelFunction, vectors: Any, support: np.ndarray, weights: SparseWeights
) -> Expansion:
    """X -> K(X, vectors) @ weights, where `vectors` are the training rows numbered `support`.

    For a callable, `vectors` are all the training rows, as it has them in scikit-learn.
    """
    if callable(function.kind):
        return FunctionExpansion(function.kind, vectors, support, weights.matrix())
    if function.kind == "precomputed":
        return StoredExpansion(support, weights.matrix())
    if function.record.is_linear:
        return LinearExpansion(primal_weights(vectors, weights))
    if function.record.unit_rows:
        return CosineExpansion(vectors, weights)
    may_skip = function.record.decays and len(support) >= _MANY_VECTORS
    expansion = (NarrowExpansion if may_skip else FusedExpansion)(function, vectors, weights)
    if _too_spread(function, expansion.magnitudes):
        exact = partial(careful_values, function)
        return FunctionExpansion(exact, vectors, np.arange(len(support)), weights.matrix())
    return expansion
