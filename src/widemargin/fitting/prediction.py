"""Decision values in bounded memory."""

from collections.abc import Callable
from typing import Any

import numpy as np

from widemargin.cuda import card_expansion
from widemargin.kernels import make_expansion
from widemargin.kernels.base import Expansion, KernelFunction, Terms
from widemargin.kernels.supplied import count_rows, take
from widemargin.runtime.simd import WIDE_BYTES
from widemargin.runtime.team import Team

_PIECE_INPUTS = 1 << 22
_PIECE_OUTPUTS = 1 << 19


def expand(
    function: KernelFunction, vectors: Any, support: np.ndarray, weights: Terms, device: str
) -> Expansion:
    if device == "cpu":
        return make_expansion(function, vectors, support, weights)
    return card_expansion(function, vectors, support, weights, device)


def decide(
    expansion: Expansion,
    intercepts: np.ndarray,
    X: Any,
    read: Callable[[np.ndarray], np.ndarray],
    team: Team,
    signs_only: bool = False,
) -> np.ndarray:
    """`read` applied to the decision values, (rows, outputs), of one piece of X after another."""

    threshold = -intercepts[0] if signs_only and len(intercepts) == 1 else None

    def piece(part: Any) -> np.ndarray:
        decisions = expansion(part, team, threshold)
        decisions += intercepts
        if not np.isfinite(decisions).all():
            raise ValueError(
                "The kernel overflows on X, whose values are far beyond the training data's."
            )
        return read(decisions)

    n = count_rows(X)
    entries = getattr(X, "size", n)  # of a sparse matrix, those stored
    step = min(_PIECE_OUTPUTS // len(intercepts), _PIECE_INPUTS * n // (entries + 1))
    step = max(step, WIDE_BYTES // 8)  # fewer rows would not fill a vector
    if n <= step:
        return piece(X)
    return np.concatenate([piece(take(X, slice(i, i + step))) for i in range(0, n, step)])
