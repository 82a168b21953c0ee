"""What LIBSVM's model files hold beside the model, and how `svm-predict` reads one."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.fitting.linear_views import as_vectors, gives_weights
from widemargin.fitting.model import Model, Read
from widemargin.kernels.catalogue import KERNELS
from widemargin.kernels.layout import keep_columns
from widemargin.runtime.threads import ThreadPool

SVM_TYPES = ("c_svc", "nu_svc", "one_class", "epsilon_svr", "nu_svr")
KINDS = dict(sorted((kernel.libsvm[0], name) for name, kernel in KERNELS.items() if kernel.libsvm))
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


class LibsvmFile(NamedTuple):
    """In the model, column j of the vectors is index j, and classes are in the file's order.

    With a precomputed kernel, `support` holds the serial numbers, less one.
    """

    svm_type: str
    model: Model
    noise: np.ndarray = np.zeros(0)  # of regression: the scale of a Laplace distribution of errors
    marks: np.ndarray = np.zeros(0)  # of one-class

    @property
    def has_probabilities(self) -> bool:
        return bool(len(self.marks) or len(self.noise) or len(self.model.probB))

    def answers(self, decisions: np.ndarray) -> np.ndarray:
        """Predictions from decision values."""
        if self.svm_type == "one_class":
            return np.where(decisions[:, 0] > 0, 1.0, -1.0)
        classes = self.model.classes
        return classes[self.model.vote(decisions)] if len(classes) else decisions[:, 0]

    def _decide(self, X: sp.csr_array, read: Read) -> np.ndarray:
        model = self.model
        if model.function.kind == "precomputed":
            X = kernel_columns(X, model.support + 1)
            model = replace(model, support=np.arange(len(model.support)))
        with ThreadPool(None) as pool:
            return model.decide(X, read, pool)

    def predict(self, X: sp.csr_array) -> np.ndarray:
        if len(self.model.classes) == 1:
            return self.model.classes.repeat(X.shape[0])
        return self._decide(X, self.answers)

    def probabilities(self, X: sp.csr_array) -> tuple[np.ndarray, np.ndarray]:
        """Predictions, and the probability of each label; for one-class, of 1 and -1."""
        if self.svm_type != "one_class":
            table = self._decide(X, self.model.probabilities)
            return self.model.classes[table.argmax(axis=1)], table
        decisions = self._decide(X, np.asarray)
        inside = np.clip(self.marks.searchsorted(decisions[:, 0], "right") / MARKS, 0.001, 0.999)
        return self.answers(decisions), np.column_stack([inside, 1 - inside])


def without_coef(model: Model, tol: float) -> Model:
    """A file has no place for w. If the vectors do not sum to it, it takes their place."""
    if model.coef is None or gives_weights(model.vectors, model.weights(), model.coef, tol):
        return replace(model, coef=None)
    counts, coefficients, vectors = as_vectors(model.coef, len(model.counts))
    support = np.arange(vectors.shape[0])
    return replace(
        model, support=support, counts=counts, coefficients=coefficients, vectors=vectors, coef=None
    )
