"""Kernel functions on blocks of rows. This is where a kernel and its data meet a method."""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.base import Expansion, Gram, KernelFunction, Matrix, Terms
from widemargin.kernels.fused import FusedExpansion, FusedGram
from widemargin.kernels.linear import LinearExpansion, LinearGram
from widemargin.kernels.supplied import (
    FunctionExpansion,
    FunctionGram,
    StoredExpansion,
    StoredGram,
    call,
    count_rows,
)

# Beyond this gamma |x - median|^2, distances from dot products keep under nine digits.
_MAX_SPREAD = 1e7
_MAX_MAGNITUDE = 1e140  # squares of sums of kernel values must stay finite


class OverflowingKernelError(ValueError):
    """Kernel values are too large for float64 to work with."""


def _rbf_by_differences(gamma: float, A: Matrix, B: Matrix) -> np.ndarray:
    from scipy.spatial.distance import cdist

    if sp.issparse(A) or sp.issparse(B):
        A, B = sp.csr_array(A), sp.csr_array(B)
        used = np.union1d(A.indices, B.indices)
        A, B = A[:, used].toarray(), B[:, used].toarray()
    with np.errstate(over="ignore"):
        return np.exp(-gamma * cdist(A, B, "sqeuclidean"))


def _too_spread(function: KernelFunction, magnitudes: np.ndarray) -> bool:
    return function.kind == "rbf" and not magnitudes.max(initial=0) <= _MAX_SPREAD


def needs_care(function: KernelFunction, magnitudes: np.ndarray) -> bool:
    """Whether values from dot products would overflow, or keep too few digits."""
    return _too_spread(function, magnitudes) or not magnitudes.max(initial=0) <= _MAX_MAGNITUDE


def make_gram(function: KernelFunction, X: Any, memory: float) -> Gram:
    """The Gram matrix of X. A callable's is computed once if it fits in `memory` bytes."""
    if callable(function.kind):
        if 8 * count_rows(X) ** 2 <= memory:
            return StoredGram(call(function.kind, X, X))
        return FunctionGram(function.kind, X)
    fused = LinearGram if function.kind == "linear" else FusedGram
    gram = StoredGram(X) if function.kind == "precomputed" else fused(function, X)
    if _too_spread(function, gram.magnitudes):
        return FunctionGram(partial(_rbf_by_differences, function.gamma), X)
    if not gram.magnitudes.max() <= _MAX_MAGNITUDE:
        raise OverflowingKernelError(
            f"The {function.kind} kernel overflows on this data. Scale the features, for example "
            "with StandardScaler"
            + (", or lower degree or gamma." if function.kind == "poly" else ".")
        )
    return gram


def make_expansion(
    function: KernelFunction, vectors: Any, support: np.ndarray, weights: Terms
) -> Expansion:
    """X -> K(X, vectors) @ weights, where `vectors` are the training rows numbered `support`."""
    if callable(function.kind):
        return FunctionExpansion(function.kind, vectors, weights.matrix())
    if function.kind == "precomputed":
        return StoredExpansion(support, weights.matrix())
    if function.kind == "linear":
        return LinearExpansion.of(function, vectors, weights)
    expansion = FusedExpansion(function, vectors, weights)
    if _too_spread(function, expansion.magnitudes):
        exact = partial(_rbf_by_differences, function.gamma)
        return FunctionExpansion(exact, vectors, weights.matrix())
    return expansion
