"""A model as LIBSVM's files hold it, and its predictions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.fitting.prediction import decide
from widemargin.fitting.probability import couple
from widemargin.fitting.slots import output_weights, pair_number, tally
from widemargin.fitting.weights import as_vectors, gives_weights
from widemargin.io.columns import with_width
from widemargin.io.scanner import MAX_INDEX
from widemargin.kernels import make_expansion
from widemargin.kernels.base import KernelFunction
from widemargin.kernels.layout import keep_columns
from widemargin.runtime.team import Team

SVM_TYPES = ("c_svc", "nu_svc", "one_class", "epsilon_svr", "nu_svr")
KERNELS = ("linear", "poly", "rbf", "sigmoid", "precomputed")
MARKS = 10  # one-class decision values that cut the training rows into tenths


def serial_numbers(X: sp.csr_array, most: float) -> np.ndarray:
    """With a precomputed kernel, index 0 says which index holds the values against a row."""
    serials = keep_columns(X, np.zeros(1, np.intp)).toarray().ravel()
    for row in np.flatnonzero((serials < 1) | (serials > most) | (serials % 1 != 0))[:1]:
        raise ValueError(
            f"Wrong input format: row {row + 1} must begin 0:sample_serial_number, with a number "
            f"from 1 to {most:.0f}."
        )
    return serials.astype(np.intp)


def kernel_columns(X: sp.csr_array, serials: np.ndarray) -> np.ndarray:
    """The kernel values against these rows. LIBSVM's format has every value, even zeros."""
    distinct, places = np.unique(serials, return_inverse=True)
    lasts = np.append(0, X.indices)[X.indptr[1:]] * (np.diff(X.indptr) > 0)
    short = np.flatnonzero(lasts < distinct.max(initial=0))
    # Some writers do leave zeros out, so a short row is suspect only among rows with no gaps.
    if len(short) == len(lasts) or (len(short) and (np.diff(X.indptr) >= lasts).all()):
        raise ValueError(
            f"data row {short[0] + 1} has kernel values up to index {lasts[short[0]]}, but they "
            f"are needed up to index {distinct.max()}; write zeros out"
        )
    return keep_columns(X, distinct).toarray().take(places, axis=1)


def choose(svm_type: str, labels: np.ndarray, decisions: np.ndarray) -> np.ndarray:
    """Predictions from decision values."""
    if svm_type == "one_class":
        return np.where(decisions[:, 0] > 0, 1.0, -1.0)
    return (
        labels[tally(decisions, len(labels))[0].argmax(axis=1)] if len(labels) else decisions[:, 0]
    )


class LibsvmModel(NamedTuple):
    """The arrays that do not apply to a kind of model are empty."""

    svm_type: str
    function: KernelFunction
    labels: np.ndarray
    counts: np.ndarray  # support vectors by class, or just their number
    coefficients: np.ndarray  # by slot and support vector
    rho: np.ndarray
    vectors: sp.csr_array  # column j holds index j
    probA: np.ndarray
    probB: np.ndarray
    marks: np.ndarray

    @property
    def has_probabilities(self) -> bool:
        return bool(
            len(self.marks) or (len(self.probA) and (len(self.probB) or not len(self.labels)))
        )

    def _decide(self, X: sp.csr_array, read: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        width, rows = max(X.shape[1], self.vectors.shape[1]), np.arange(self.vectors.shape[0])
        if self.function.kind == "precomputed":
            X = kernel_columns(X, serial_numbers(self.vectors, MAX_INDEX))
        else:
            X = with_width(X, width)
        weights = output_weights(self.coefficients, self.counts)
        expansion = make_expansion(self.function, with_width(self.vectors, width), rows, weights)
        with Team(None) as team:
            return decide(expansion, -self.rho, X, read, team)

    def predict(self, X: sp.csr_array) -> np.ndarray:
        if len(self.labels) == 1:
            return self.labels.repeat(X.shape[0])
        return self._decide(X, lambda decisions: choose(self.svm_type, self.labels, decisions))

    def probabilities(self, X: sp.csr_array) -> tuple[np.ndarray, np.ndarray]:
        """Predictions, and the probability of each label; for one-class, of 1 and -1."""
        if self.svm_type == "one_class":
            decisions = self._decide(X, np.asarray)
            inside = np.clip(
                self.marks.searchsorted(decisions[:, 0], "right") / MARKS, 0.001, 0.999
            )
            return choose(self.svm_type, self.labels, decisions), np.column_stack(
                [inside, 1 - inside]
            )
        present = np.ones(len(self.labels), bool)
        table = self._decide(X, lambda values: couple(values, self.probA, self.probB, present))
        return self.labels[table.argmax(axis=1)], table

    def holding(self, coef: sp.csr_array, tol: float) -> "LibsvmModel":
        """A linear model whose w is `coef`. If the vectors do not sum to it, it replaces them."""
        if gives_weights(self.vectors, output_weights(self.coefficients, self.counts), coef, tol):
            return self
        counts, coefficients, vectors = as_vectors(coef, len(self.counts))
        return self._replace(counts=counts, coefficients=coefficients, vectors=vectors)

    def reordered(self, old: np.ndarray) -> "LibsvmModel":
        """The same classifier, in which class c is the one that was `old[c]`."""
        classes = len(self.labels)
        rows = old.argsort().repeat(self.counts).argsort(kind="stable")
        own, slots = np.arange(classes).repeat(self.counts[old]), np.arange(classes - 1)[:, None]
        other = old[slots + (slots >= own)]
        signs = np.where(slots >= own, 1, -1) * np.where(other > old[own], 1, -1)
        low, high = (old[side] for side in np.triu_indices(classes, 1))
        pairs, flips = pair_number(low, high, classes), np.where(low < high, 1, -1)
        return self._replace(
            labels=self.labels[old],
            counts=self.counts[old],
            coefficients=signs * self.coefficients[other - (other > old[own]), rows],
            rho=flips * self.rho[pairs],
            vectors=self.vectors[rows],
            probA=self.probA[pairs] if self.has_probabilities else self.probA[:0],
            probB=flips * self.probB[pairs] if self.has_probabilities else self.probB[:0],
        )
