"""Labelled points, as the constraints that a separating linear model meets.

Weights have a row for each *output*: one for two classes, and otherwise one for each class.
A *constraint* asks that an example's class outscore one rival. It reads z.w > 0, where z is the
outer product of a *code* with the example: the code is y = 1 or -1 for two classes, and
e_own - e_rival for more. Constraint number i x outputs + c is example i against class c.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg
from scipy.special import logsumexp
from sklearn.utils import check_array

from widemargin.kernels.gram import Matrix
from widemargin.kernels.layout import check_indices
from widemargin.svm.inputs import check_targets, encode_classes

MAX_ENTRIES = 10**8  # of the scores, examples x outputs; and of the weights, outputs x features
_ALWAYS_DENSE = 2**20  # entries
_SIZES = 1e-50, 1e50  # of the largest feature value; fourth powers must stay in range
_BLOCK = 2**15  # entries; temporaries of this size stay in the cache


def with_constant(X: Matrix) -> Matrix:
    """X with a last column of ones, whose weight is an intercept that counts in the norm."""
    ones = np.ones((np.shape(X)[0], 1))
    return sp.hstack([X, ones], format="csr") if sp.issparse(X) else np.hstack([X, ones])


def check_points(X: Any, constant: bool = False) -> Matrix:
    """A float64 copy of X, which stays sparse only where that pays."""
    X = check_array(X, accept_sparse="csr", dtype=np.float64, order="C", copy=True, input_name="X")
    if sp.issparse(X):
        X = sp.csr_array(X)
        check_indices(X)
        X.sum_duplicates()
        if X.shape[0] * X.shape[1] <= max(_ALWAYS_DENSE, 4 * X.nnz):
            X = X.toarray()
    largest = max(X.max(), -X.min())
    if largest and not _SIZES[0] <= largest <= _SIZES[1]:
        raise ValueError(
            f"The largest value in X has size {largest:.3g}, and must be between {_SIZES[0]:g} "
            f"and {_SIZES[1]:g}. Scale the features."
        )
    return with_constant(X) if constant else X


def longest_row(X: Matrix, p: float = 2) -> float:
    """The largest lp norm of a row, or 1 if all are zero.

    Unless p is 1, 2 or infinite, this is a close bound from those, which saves many powers.
    """
    if p not in (1, 2, math.inf):
        far = abs(2 / p - 1)
        return longest_row(X, 1 if p < 2 else math.inf) ** far * longest_row(X) ** (1 - far)
    if sp.issparse(X):
        return float(scipy.sparse.linalg.norm(X, p, axis=1).max()) or 1.0
    blocks = np.array_split(X, min(len(X), 1 + X.size // _BLOCK))
    return float(max(np.linalg.norm(block, p, axis=1).max() for block in blocks)) or 1.0


@dataclass(frozen=True, eq=False)
class Points:
    X: Matrix
    labels: np.ndarray  # places in `classes`
    classes: np.ndarray
    constant: bool = False  # whether the last column was added, to carry an intercept

    @classmethod
    def of(cls, X: Any, y: Any, constant: bool = False) -> Self:
        if y is None:
            raise ValueError("y is needed: a class for each row of X.")
        X = check_points(X, constant)
        classes, labels = encode_classes(check_targets(None, y, X.shape[0]))
        task = cls(X, labels, classes, constant)
        if task.outputs * max(X.shape) > MAX_ENTRIES:
            raise ValueError(
                f"{X.shape[0]:,} rows, {X.shape[1]:,} features and {len(classes):,} classes are "
                f"too many: the scores and the weights may each have {MAX_ENTRIES:,} entries."
            )
        return task

    def held_out(self, X: Any, y: Any) -> Self:
        """Other points of the same classes."""
        X = check_points(X, self.constant)
        if X.shape[1] != self.X.shape[1]:
            raise ValueError(
                f"The held-out data has {X.shape[1] - self.constant} features, "
                f"but the training data has {self.X.shape[1] - self.constant}."
            )
        places = {label: place for place, label in enumerate(self.classes.tolist())}
        labels = check_targets(None, y, X.shape[0]).tolist()
        if unknown := [label for label in labels if label not in places]:
            raise ValueError(f"The held-out class {unknown[0]!r} is not in the training data.")
        return replace(self, X=X, labels=np.array([places[label] for label in labels]))

    @property
    def outputs(self) -> int:
        return 1 if len(self.classes) == 2 else len(self.classes)

    @property
    def signs(self) -> np.ndarray:
        """-1 and 1 for two classes, and otherwise the labels."""
        return 2 * self.labels - 1 if self.outputs == 1 else self.labels

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the weights as users see them: a vector for two classes."""
        return self.X.shape[1:] if self.outputs == 1 else (self.outputs, self.X.shape[1])

    def margins(self, weights: np.ndarray, intercepts: np.ndarray | float = 0.0) -> np.ndarray:
        """z.w by example and rival; infinite where the rival is the example's own class."""
        scores = self.X @ weights.reshape(self.outputs, -1).T + intercepts
        if self.outputs == 1:
            return scores * (2.0 * self.labels[:, None] - 1)
        own = np.arange(len(scores)), self.labels
        margins = scores[own][:, None] - scores
        margins[own] = np.inf
        return margins

    def log_odds(self, weights: np.ndarray) -> np.ndarray:
        """By example, the log of the odds against its own class, from which each loss follows."""
        margins = self.margins(weights)
        return -margins[:, 0] if self.outputs == 1 else logsumexp(-margins, axis=1)

    def codes(self, constraints: np.ndarray) -> np.ndarray:
        examples, rivals = np.divmod(constraints, self.outputs)
        if self.outputs == 1:
            return 2.0 * self.labels[examples, None] - 1
        identity = np.eye(self.outputs)
        return identity[self.labels[examples]] - identity[rivals]

    def rows(self, constraints: np.ndarray) -> Matrix:
        """z for each of these constraints, laid out as the flattened weights are."""
        points, codes = self.X[constraints // self.outputs], self.codes(constraints)
        if self.outputs == 1 and not sp.issparse(points):
            return points * codes
        points = sp.csr_array(points)
        return sp.hstack([sp.diags_array(code) @ points for code in codes.T], format="csr")

    def coefficients(self, constraints: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        """By example and output, c such that c'X is the sum of amount x z."""
        total = np.zeros((len(self.labels), self.outputs))
        np.add.at(total, constraints // self.outputs, amounts[:, None] * self.codes(constraints))
        return total
