"""The fitted kernel model, whatever made it and whichever interface shows it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin import cuda
from widemargin.fitting.probability import couple
from widemargin.fitting.slots import in_doubt, output_weights, pair_number, tally
from widemargin.kernels.function import KernelFunction
from widemargin.kernels.gram import Estimating, Expansion, Matrix, SparseWeights
from widemargin.kernels.layout import with_width
from widemargin.kernels.linear import LinearExpansion
from widemargin.kernels.supplied import count_rows, take
from widemargin.runtime.simd import WIDE_BYTES
from widemargin.runtime.threads import ThreadPool

Read = Callable[[np.ndarray], np.ndarray]  # from decision values, (rows, outputs), to results

_PIECE_INPUTS = 1 << 22
_PIECE_OUTPUTS = 1 << 19
_LEAST_ROWS = WIDE_BYTES // 8  # fewer would not fill a vector
_SHARED_ROWS = 1024  # in a piece; threads take smaller pieces whole
_empty = repeat(np.zeros(0)).__next__  # one array serves as every default


def decide(
    expansion: Expansion,
    intercepts: np.ndarray,
    X: Any,
    read: Read,
    pool: ThreadPool,
    signs_only: bool = False,
) -> np.ndarray:
    """`read` applied to the decision values of one bounded piece of X after another.

    With `signs_only`, they need only give the same vote as the exact ones.
    """

    def values(part: Any) -> np.ndarray:
        if not (signs_only and isinstance(expansion, Estimating)):
            return expansion(part, pool) + intercepts
        sums, errors = expansion.estimate(part, pool)
        sums += intercepts
        if errors is not None and len(rows := in_doubt(sums, errors)):
            sums[rows] = expansion(take(part, rows), pool) + intercepts
        return sums

    def piece(part: Any) -> np.ndarray:
        decisions = values(part)
        if not np.isfinite(decisions).all():
            raise ValueError(
                "The kernel overflows on X, whose values are far beyond the training data's."
            )
        return read(decisions)

    n = count_rows(X)
    entries = getattr(X, "size", n)  # of a sparse matrix, those stored
    by_outputs, by_inputs = _PIECE_OUTPUTS // len(intercepts), _PIECE_INPUTS * n // (entries + 1)
    step = max(1, min(by_outputs, by_inputs) // _LEAST_ROWS) * _LEAST_ROWS
    if n <= step:
        return piece(X)
    # With many outputs, a piece has too few rows to share, and reading it is much of the work.
    at_once = pool.size if by_outputs < _SHARED_ROWS and isinstance(expansion, Estimating) else 1
    parts = pool.map(lambda i: piece(take(X, slice(i, i + step))), range(0, n, step), at_once)
    return np.concatenate(parts)


@dataclass(eq=False)
class Model:
    """Decision values K(X, vectors) @ coefficients + intercepts, with one output a class pair.

    It is never changed once made. The layout is LIBSVM's; see `slots`. Regression and one-class
    have one "class" and one output.
    """

    function: KernelFunction
    support: np.ndarray  # training rows, by class
    counts: np.ndarray  # of support vectors, by class
    coefficients: np.ndarray  # by slot and support vector
    intercepts: np.ndarray
    vectors: Any = None  # see `on`
    coef: Matrix | None = None  # w by output, where a sum over the vectors would lose digits
    device: str = "cpu"

    # Of a classifier
    classes: np.ndarray = field(default_factory=_empty)
    has_weight: np.ndarray = field(default_factory=_empty)  # by class
    tie_ranks: np.ndarray | None = None  # by class; ties go to the least, or else to the first
    probA: np.ndarray = field(default_factory=_empty)  # Platt's sigmoids, by pair
    probB: np.ndarray = field(default_factory=_empty)

    # Of the fit, by output
    report: np.ndarray = field(default_factory=_empty)
    C: np.ndarray = field(default_factory=_empty)  # of the C-SVC that has this solution
    kernel_values: int = 0

    def on(self, X: Any) -> "Model":
        """With the vectors from the training rows X. A callable kernel gets them all."""
        if self.function.record.formula:
            return replace(self, vectors=X[self.support].astype(np.float64, copy=False))
        all_rows = callable(self.function.kind)
        return replace(self, vectors=take(X, np.arange(count_rows(X)))) if all_rows else self

    def weights(self) -> SparseWeights:
        return output_weights(self.coefficients, self.counts)

    @cached_property
    def expansion(self) -> Expansion:
        if self.coef is not None:
            return LinearExpansion(self.coef)
        return cuda.expansion_on(
            self.device, self.function, self.vectors, self.support, self.weights()
        )

    def decide(self, X: Any, read: Read, pool: ThreadPool, signs_only: bool = False) -> np.ndarray:
        """See `decide`. If X and the vectors differ in width, the missing features are zeros."""
        if self.function.kind == "precomputed" and X.shape[1] <= self.support.max(initial=-1):
            raise ValueError(f"X needs a column for training row {self.support.max()}.")
        if not self.function.record.formula or X.shape[1] == self.vectors.shape[1]:
            return decide(self.expansion, self.intercepts, X, read, pool, signs_only)
        model, width = self, max(X.shape[1], self.vectors.shape[1])
        if width > self.vectors.shape[1]:
            coef = None if self.coef is None else with_width(sp.csr_array(self.coef), width)
            model = replace(self, vectors=with_width(sp.csr_array(self.vectors), width), coef=coef)
        return model.decide(with_width(sp.csr_array(X), width), read, pool, signs_only)

    def vote(self, decisions: np.ndarray) -> np.ndarray:
        """By row, the place in `classes` of the one that wins most pairs."""
        if len(self.counts) == 2:
            return (decisions[:, 0] <= 0).astype(np.intp)
        votes, _ = tally(decisions, len(self.counts))
        if self.tie_ranks is not None:
            votes -= self.tie_ranks / (len(self.counts) + 1)
        return votes.argmax(axis=1)

    def probabilities(self, decisions: np.ndarray) -> np.ndarray:
        """By row and class."""
        return couple(decisions, self.probA, self.probB, self.has_weight)

    def reordered(self, old: np.ndarray) -> "Model":
        """The same classifier, in which class c is the one that was `old[c]`. It has no report."""
        classes = len(self.counts)
        rows = old.argsort().repeat(self.counts).argsort(kind="stable")
        own, slots = np.arange(classes).repeat(self.counts[old]), np.arange(classes - 1)[:, None]
        other = old[slots + (slots >= own)]
        signs = np.where(slots >= own, 1, -1) * np.where(other > old[own], 1, -1)
        low, high = (old[side] for side in np.triu_indices(classes, 1))
        pairs, flips = pair_number(low, high, classes), np.where(low < high, 1, -1)
        calibrated = slice(None if len(self.probA) and len(self.probB) else 0)
        return Model(
            self.function,
            self.support[rows],
            self.counts[old],
            signs * self.coefficients[other - (other > old[own]), rows],
            flips * self.intercepts[pairs],
            None if self.vectors is None else self.vectors[rows],
            classes=self.classes[old],
            has_weight=self.has_weight[old],
            tie_ranks=old if self.tie_ranks is None else self.tie_ranks[old],
            probA=self.probA[pairs[calibrated]],
            probB=flips[calibrated] * self.probB[pairs[calibrated]],
        )
