"""Between our fitted estimators and scikit-learn's.

This is the one file that knows scikit-learn's private names. They may change in any release, so
every conversion checks that the two estimators give the same answers.
"""

import copy
import inspect
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
import sklearn
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline
from sklearn.svm import _classes as theirs  # `patch_sklearn` leaves these alone
from sklearn.utils.validation import check_is_fitted

from widemargin import svm as ours
from widemargin.export.refusal import ExportError
from widemargin.fitting.model import Model
from widemargin.kernels.function import KernelFunction
from widemargin.kernels.supplied import count_rows, take
from widemargin.libsvm.model import without_coef

_LINEAR = "LinearSVC", "LinearSVR"
_NAMES = "SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", *_LINEAR
_KERNELS = "linear", "poly", "rbf", "sigmoid", "precomputed"
_SHARED = "classes_ class_weight_ feature_names_in_ fit_status_ n_features_in_ n_iter_ shape_fit_"
_CHECKED_ROWS = 16
_AGREEMENT = 1e-3  # of the largest value; this looks for a changed layout, and not for rounding


def _same_parameters(source: Any, kind: type) -> Any:
    """An estimator of that kind, with the parameters and public attributes that the two share."""
    known, given = inspect.signature(kind).parameters, source.get_params(deep=False)
    result = kind(
        **{name: given[name] for name in known if name in given and name != "probability"}
    )
    names = _SHARED.split() + ["coef_", "intercept_"] * (kind.__name__ in _LINEAR)
    vars(result).update({name: vars(source)[name] for name in names if name in vars(source)})
    return copy.deepcopy(result)


def _trial_rows(estimator: Any) -> Any:
    """Rows that one of our estimators takes, like those that it was trained on if it kept any."""
    vectors = estimator._model().vectors if hasattr(estimator, "kernel") else None
    if vectors is not None and count_rows(vectors) and getattr(vectors, "size", 1):
        return take(vectors, np.linspace(0, count_rows(vectors) - 1, _CHECKED_ROWS, dtype=int))
    width = getattr(estimator, "n_features_in_", None) or np.shape(estimator.coef_)[-1]
    return np.random.default_rng(0).random((2, width))


def _check_agreement(own: Any, other: Any) -> None:
    own, other = copy.copy(own), copy.copy(other)
    for estimator in (own, other):
        vars(estimator).pop("feature_names_in_", None)
    X = _trial_rows(own)
    X = _narrow(X) if sp.issparse(X) else X
    method = "decision_function" if hasattr(own, "decision_function") else "predict"
    expected = getattr(own, method)(X)
    try:
        error = abs(getattr(other, method)(X) - expected).max()
    except (AttributeError, TypeError) as cause:
        raise _changed(own) from cause
    if not error <= _AGREEMENT * max(1, abs(expected).max()):
        raise _changed(own)


def _changed(estimator: Any) -> ExportError:
    return ExportError(
        f"This {type(estimator).__name__} does not give the same answers in scikit-learn "
        f"{sklearn.__version__}, so it was not converted."
    )


def _narrow(X: Any) -> sp.csr_matrix:
    """With the 32-bit indices that LIBSVM needs."""
    return sp.csr_matrix((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape)


def _refuse_differences(estimator: Any) -> None:
    name, kernel = type(estimator).__name__, getattr(estimator, "kernel", "linear")
    if not (callable(kernel) or kernel in _KERNELS):
        raise ExportError(f"scikit-learn's {name} has no kernel {kernel!r}; use to_onnx.")
    if np.ndim(getattr(estimator, "gamma_", 0)):
        raise ExportError(f"scikit-learn's {name} has no gamma for each feature; use to_onnx.")
    ranks = getattr(estimator, "tie_ranks_", np.zeros(0))
    if len(ranks) > 2 and (np.diff(ranks) < 0).any():
        raise ExportError(f"This {name} settles ties in its file's order; scikit-learn cannot.")
    only_votes = name not in _LINEAR and not getattr(estimator, "probability", False)
    if not (only_votes or np.all(getattr(estimator, "has_weight_", True))):
        raise ExportError(f"scikit-learn's {name} cannot rule out a class that has no weight.")


def _fill_kernel_estimator(result: Any, estimator: Any) -> None:
    """LIBSVM's side of the estimator. Its private arrays have `Model`'s signs."""
    model, sign = without_coef(estimator._model(), estimator.tol), estimator._sign
    has_vectors = model.function.record.formula is not None
    vectors = model.vectors.copy() if has_vectors else np.empty((0, 0))
    coefficients = np.array(model.coefficients, np.float64, order="C")
    if is_sparse := sp.issparse(vectors):  # LIBSVM reads the values, so zeros must be stored
        vectors, values = _narrow(vectors), coefficients
        coefficients = sp.csr_matrix(np.ones(values.shape))
        coefficients.data = values.ravel()
    counts = model.counts.astype(np.int32)
    vars(result).update(
        support_=model.support.astype(np.int32),
        support_vectors_=vectors if is_sparse else np.ascontiguousarray(vectors, np.float64),
        dual_coef_=sign * coefficients,
        intercept_=sign * model.intercepts,
        _dual_coef_=coefficients,
        _intercept_=model.intercepts.copy(),
        _n_support=counts if is_classifier(result) else counts.repeat(2),
        _gamma=float(model.function.gamma),
        _probA=model.probA.copy(),
        _probB=model.probB.copy(),
        _sparse=is_sparse,
        _effective_probability=bool(len(model.probA)),
    )
    vars(result).setdefault("fit_status_", 0)
    vars(result).setdefault(
        "shape_fit_", (len(model.support), estimator.__dict__.get("n_features_in_"))
    )
    vars(result).setdefault("class_weight_", np.ones(len(counts) * is_classifier(result)))
    if len(model.probA):
        result.probability = True
    if hasattr(estimator, "offset_"):
        result.offset_ = estimator.offset_
    if callable(estimator.kernel):
        result._BaseLibSVM__Xfit = model.vectors


def _convert(model: Any, convert: Callable[[Any], Any]) -> Any:
    """A pipeline keeps its other steps, and a search gives its best estimator."""
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        steps = [*copy.deepcopy(model.steps[:-1]), (name, _convert(last, convert))]
        return copy.copy(model).set_params(steps=steps)
    check_is_fitted(model)
    if hasattr(model, "best_estimator_"):
        return _convert(model.best_estimator_, convert)
    return convert(model)


def _to_sklearn(estimator: Any) -> Any:
    names = {getattr(ours, name): name for name in _NAMES} | {ours.BudgetSVC: "SVC"}
    if (name := names.get(type(estimator))) is None:
        raise ExportError(
            f"sklearn.svm has nothing like a {type(estimator).__name__}; use to_onnx."
        )
    _refuse_differences(estimator)
    result = _same_parameters(estimator, getattr(theirs, name))
    if np.ndim(C := getattr(estimator, "C_", 0.0)) == 0 and C:  # a budget's own price
        result.C = C
    if name in _LINEAR and hasattr(estimator, "predict_proba"):
        warnings.warn(
            "scikit-learn's LinearSVC has no probabilities; to_onnx keeps them.", stacklevel=4
        )
    if name not in _LINEAR:
        _fill_kernel_estimator(result, estimator)
    _check_agreement(estimator, result)
    return result


def _kernel_model(estimator: Any) -> Model:
    coefficients = estimator._dual_coef_
    model = Model(
        KernelFunction(estimator.kernel, estimator._gamma, estimator.degree, estimator.coef0),
        estimator.support_,
        estimator.n_support_,
        coefficients.toarray() if sp.issparse(coefficients) else coefficients,
        estimator._intercept_,
        getattr(estimator, "_BaseLibSVM__Xfit", estimator.support_vectors_),
    )
    if is_classifier(estimator):
        classes, present = estimator.classes_, np.ones(len(estimator.classes_), bool)
        sigmoids = {"probA": estimator._probA, "probB": estimator._probB}
        model = replace(model, classes=classes, has_weight=present, **sigmoids)
    return copy.deepcopy(model)


def _from_sklearn(estimator: Any) -> Any:
    name = type(estimator).__name__
    if name not in _NAMES or type(estimator) is not getattr(theirs, name):
        kind = f"{type(estimator).__module__}.{name}"
        raise TypeError(f"from_sklearn takes the estimators of sklearn.svm, and not a {kind}.")
    result = _same_parameters(estimator, getattr(ours, name))
    if name not in _LINEAR:
        result._adopt(model := _kernel_model(estimator))
        if len(model.probA):
            result.probability = True
    _check_agreement(result, estimator)
    return result


def to_sklearn(model: Any) -> Any:
    """A fitted estimator of `sklearn.svm` with the same answers, for tools that take no other.

    Raises `ExportError` if scikit-learn has no such model.

    Parameters
    ----------
    model : fitted estimator
        A pipeline gives a pipeline, and a search its best estimator.

    Examples
    --------
    >>> import sklearn.svm
    >>> from widemargin import SVC, to_sklearn
    >>> theirs = to_sklearn(SVC().fit([[0], [1]], ["no", "yes"]))
    >>> type(theirs) is sklearn.svm.SVC, theirs.predict([[0.9]]).tolist()
    (True, ['yes'])
    """
    return _convert(model, _to_sklearn)


def from_sklearn(model: Any) -> Any:
    """Our estimator with the answers of a fitted one of `sklearn.svm`, which it gives sooner.

    The result has no certificate.

    Parameters
    ----------
    model : fitted estimator
        A pipeline gives a pipeline, and a search its best estimator.

    Examples
    --------
    >>> import sklearn.svm
    >>> from widemargin import from_sklearn
    >>> from_sklearn(sklearn.svm.SVC().fit([[0], [1]], ["no", "yes"])).predict([[0.9]]).tolist()
    ['yes']
    """
    return _convert(model, _from_sklearn)
