"""Between LIBSVM's model files and the estimators."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.io.columns import from_indices
from widemargin.io.files import StrPath
from widemargin.libsvm.model import KINDS, LibsvmFile, without_coef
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

    The file does not keep C, nu or a certificate, so neither does the estimator.

    Parameters
    ----------
    path : str or path
    zero_based : bool or None, default=None
        Whether column 0 of X is index 0, and not 1. By default, whether any support vector has
        index 0.

    Examples
    --------
    >>> from widemargin import SVC, load_libsvm, save_libsvm
    >>> save_libsvm(SVC().fit([[0], [1]], [-1, 1]), "svc.model")
    >>> int(load_libsvm("svc.model").predict([[0.9]])[0])
    1
    """
    svm_type, model, noise, marks = read_model(path)
    function, labels, first = model.function, model.classes, 1
    if len(labels) == 1:
        raise ValueError(f"{path} has only one class, so it is not a classifier.")
    estimator: Any = _ESTIMATORS[svm_type](
        kernel=function.kind, gamma=function.gamma, degree=function.degree, coef0=function.coef0
    )
    if len(labels):
        whole = (labels % 1 == 0).all() and abs(labels).max() < 2**53
        model = replace(model, classes=labels.astype(np.int64) if whole else labels)
        model, estimator.probability = model.reordered(labels.argsort()), bool(len(model.probB))
    else:  # only svm-predict uses these, but they are kept for `save_libsvm`
        estimator.file_probabilities_ = noise, marks
    if function.kind == "precomputed":
        estimator.n_features_in_ = int(model.support.max(initial=0)) + 1
    else:
        has_zero = bool((model.vectors.indices == 0).any())
        if has_zero and zero_based is False:
            raise ValueError(f"{path} has index 0, so its features are not numbered from 1.")
        first, rows = 0 if zero_based or has_zero else 1, np.arange(len(model.support))
        model = replace(model, support=rows, vectors=from_indices(model.vectors, first))
        estimator.n_features_in_ = model.vectors.shape[1]
    estimator._adopt(model)
    estimator.first_index_ = first
    return estimator


def _indexed(rows: Any, first: int) -> sp.csr_array:
    rows = sp.csr_array(rows)
    return sp.csr_array((rows.data, rows.indices + first, rows.indptr), np.add(rows.shape, (0, 1)))


def save_libsvm(estimator: Any, path: StrPath) -> None:
    """Write a kernel estimator as a LIBSVM model file, unless that would change its answers.

    Column 0 of X becomes index 1, or what it was in the file that the estimator came from.

    Parameters
    ----------
    estimator : fitted kernel estimator
        With one of LIBSVM's kernels and one gamma. Its classes must be integers.
    path : str or path

    Examples
    --------
    >>> from pathlib import Path
    >>> from widemargin import SVC, save_libsvm
    >>> save_libsvm(SVC().fit([[0], [1]], [-1, 1]), "svc.model")
    >>> Path("svc.model").read_text().splitlines()[:2]
    ['svm_type c_svc', 'kernel_type rbf']
    """
    if type(estimator) not in _TYPES:
        kinds = ", ".join(kind.__name__ for kind in _TYPES)
        raise TypeError(f"A LIBSVM model file holds only {kinds}; not {type(estimator).__name__}.")
    if estimator.kernel not in KINDS.values():
        raise TypeError(f"LIBSVM has no kernel {estimator.kernel!r}, so its files cannot hold one.")
    if np.ndim(getattr(estimator, "gamma_", 0)):
        raise ValueError(
            "A LIBSVM model file holds one gamma, not one for each feature. Multiply the columns "
            "by the square roots of theirs, and fit with gamma=1."
        )
    model = without_coef(estimator._model(), estimator.tol)
    labels = model.classes
    if labels.dtype.kind not in "biuf" or (abs(labels * 1.0) >= 2**31).any():
        raise ValueError("A LIBSVM model file holds only classes that are 32-bit integers.")
    if len(labels) > 2 and estimator.break_ties:
        raise ValueError("A LIBSVM model file cannot break ties by margin; set break_ties=False.")
    if len(model.probB) and not model.has_weight.all():
        raise ValueError("A LIBSVM model file cannot give a class with no weight no probability.")
    vectors = None
    if model.function.kind != "precomputed":
        vectors = _indexed(model.vectors, getattr(estimator, "first_index_", 1))
    model = replace(model, vectors=vectors, classes=labels * 1.0)
    if model.tie_ranks is not None:
        model = model.reordered(model.tie_ranks.argsort())
    extras = getattr(estimator, "file_probabilities_", ())
    write_model(LibsvmFile(_TYPES[type(estimator)], model, *extras), path)
