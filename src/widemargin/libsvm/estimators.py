"""Between LIBSVM's model files and the estimators."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

from widemargin.io.columns import from_indices, with_width
from widemargin.io.files import StrPath
from widemargin.libsvm.model import KERNELS, LibsvmModel, serial_numbers
from widemargin.libsvm.model_text import read_model, write_model
from widemargin.svm.one_class import OneClassSVM
from widemargin.svm.svc import SVC, BudgetSVC, NuSVC
from widemargin.svm.svr import SVR, NuSVR

_ESTIMATORS = {
    "c_svc": SVC,
    "nu_svc": NuSVC,
    "one_class": OneClassSVM,
    "epsilon_svr": SVR,
    "nu_svr": NuSVR,
}
_TYPES = {kind: name for name, kind in _ESTIMATORS.items()} | {BudgetSVC: "c_svc"}


def load_libsvm(path: StrPath, *, zero_based: bool | None = None) -> Any:
    """An estimator that predicts as a LIBSVM model file does, on rows of any width.

    Index 1 is column 0 of X, unless `zero_based`; by default, that is whether any support vector
    has index 0. The file does not keep C, nu or a certificate, so neither does the estimator.
    """
    model = read_model(path)
    function, classes, total = model.function, len(model.labels), model.vectors.shape[0]
    if classes == 1:
        raise ValueError(f"{path} has only one class, so it is not a classifier.")
    estimator: Any = _ESTIMATORS[model.svm_type](
        kernel=function.kind, gamma=function.gamma, degree=function.degree, coef0=function.coef0
    )
    if classes:
        estimator.tie_ranks_, model = (
            model.labels.argsort(),
            model.reordered(model.labels.argsort()),
        )
        whole = (model.labels % 1 == 0).all() and abs(model.labels).max() < 2**53
        estimator.classes_ = model.labels.astype(np.int64) if whole else model.labels
        estimator.has_weight_, estimator.probability = (
            np.ones(classes, bool),
            model.has_probabilities,
        )
        estimator.probA_, estimator.probB_ = model.probA, model.probB
    sign = -1 if classes == 2 else 1
    estimator.dual_coef_, estimator.intercept_ = sign * model.coefficients, -sign * model.rho
    estimator.n_support_, estimator.gamma_ = model.counts.astype(np.int32), function.gamma
    if not classes:  # only svm-predict uses these, but they are kept for `save_libsvm`
        estimator.file_probabilities_ = model.probA, model.marks
    estimator.first_index_ = 1
    if function.kind == "precomputed":
        estimator.support_ = serial_numbers(model.vectors, 2**31 - 1) - 1
        estimator.support_vectors_ = np.empty((0, 0))
        estimator.n_features_in_ = int(estimator.support_.max(initial=0)) + 1
        return estimator
    has_zero = bool((model.vectors.indices == 0).any())
    if has_zero and zero_based is False:
        raise ValueError(f"{path} has index 0, so its features are not numbered from 1.")
    estimator.support_ = np.arange(total, dtype=np.int32)  # the file does not say which rows
    estimator.first_index_ = 0 if zero_based or has_zero else 1
    estimator.support_vectors_ = from_indices(model.vectors, estimator.first_index_)
    estimator.n_features_in_ = estimator.support_vectors_.shape[1]
    return estimator


def save_libsvm(estimator: Any, path: StrPath) -> None:
    """Write a kernel estimator as a LIBSVM model file.

    Column 0 of X becomes index 1, or what it was in the file that the estimator came from.
    """
    if type(estimator) not in _TYPES or estimator.kernel not in KERNELS:
        raise TypeError("A LIBSVM model file holds only a kernel estimator with a built-in kernel.")
    check_is_fitted(estimator)
    labels, nothing = getattr(estimator, "classes_", np.zeros(0)), np.zeros(0)
    if labels.dtype.kind not in "biuf" or (abs(labels * 1.0) >= 2**31).any():
        raise ValueError("A LIBSVM model file holds only classes that are 32-bit integers.")
    if len(labels) > 2 and estimator.break_ties:
        raise ValueError("A LIBSVM model file cannot break ties by margin; set break_ties=False.")
    if len(labels) and estimator.probability and not estimator.has_weight_.all():
        raise ValueError("A LIBSVM model file cannot give a class with no weight no probability.")

    def indexed(rows: Any) -> sp.csr_array:
        rows = with_width(sp.csr_array(rows), estimator.n_features_in_ + 1)
        rows.indices = rows.indices + getattr(estimator, "first_index_", 1)
        return rows

    if estimator.kernel == "precomputed":
        vectors = sp.csr_array(estimator.support_[:, None] + 1.0)
    else:
        vectors = indexed(vars(estimator)["support_vectors_"])
    sign, coef = -1 if len(labels) == 2 else 1, estimator._exact_coef()
    A, marks = getattr(estimator, "file_probabilities_", (nothing, nothing))
    model = LibsvmModel(
        _TYPES[type(estimator)],
        estimator._function(),
        labels * 1.0,
        estimator.n_support_,
        sign * estimator._dense_dual_coef(),
        -sign * estimator.intercept_,
        vectors,
        getattr(estimator, "probA_", A),
        getattr(estimator, "probB_", nothing),
        marks,
    )
    if coef is not None:
        model = model.holding(indexed(sign * coef), estimator.tol)
    if hasattr(estimator, "tie_ranks_"):
        model = model.reordered(estimator.tie_ranks_.argsort())
    write_model(model, path)
