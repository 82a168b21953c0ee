"""A whole model as LIBSVM's files: a range file for `svm-scale -r`, and a model for `svm-predict`.

The ranges take the scaling of the features, and any gamma by feature. The model takes the scale of
a regression's target, so `svm-predict` answers in its own unit.
"""

import copy
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import preprocessing
from sklearn.base import is_classifier, is_regressor
from sklearn.pipeline import Pipeline

from widemargin.export.parts import file_scales, steps
from widemargin.export.refusal import ExportError
from widemargin.fitting.linear_views import as_vectors
from widemargin.fitting.model import Model
from widemargin.kernels.function import KernelFunction
from widemargin.libsvm.estimators import save_libsvm
from widemargin.libsvm.model import without_coef
from widemargin.libsvm.scaling import Ranges, write_ranges
from widemargin.local.base import LocalSVM
from widemargin.svm.base import KernelSVM
from widemargin.svm.linear.base import LinearSVM
from widemargin.svm.svc import SVC
from widemargin.svm.svr import SVR
from widemargin.tables.preparing.file_model import FileModel

_AFFINE = (
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
)


def _refusal(what: str) -> ExportError:
    return ExportError(f"LIBSVM's files cannot hold {what}. Export this model to ONNX.")


def _as_kernel_estimator(linear: Any) -> Any:
    """The class with the highest score wins every pair, if a pair's w is the difference of two."""
    if not np.all(getattr(linear, "has_weight_", True)):
        raise _refusal("a LinearSVC that has a class with no weight")
    coef = sp.csr_array(linear.coef_ if sp.issparse(linear.coef_) else np.atleast_2d(linear.coef_))
    intercepts = np.broadcast_to(linear.intercept_, coef.shape[0]) * 1.0
    classes = np.asarray(getattr(linear, "classes_", ()))
    if len(classes) == 2:
        coef, intercepts = -coef, -intercepts
    elif len(classes):
        low, high = np.triu_indices(len(classes), 1)
        coef, intercepts = coef[low] - coef[high], intercepts[low] - intercepts[high]
    counts, coefficients, vectors = as_vectors(coef, max(1, len(classes)))
    function, support = KernelFunction("linear"), np.arange(vectors.shape[0])
    model = Model(function, support, counts, coefficients, intercepts, vectors, classes=classes)
    estimator: Any = (SVC if is_classifier(linear) else SVR)(kernel="linear")
    estimator._adopt(model)
    vars(estimator).update(n_features_in_=coef.shape[1], first_index_=_first_index(linear))
    return estimator


def _first_index(estimator: Any) -> int:
    return getattr(estimator, "first_index_", 1)


def _changed(estimator: Any, change: Callable[[Model], dict[str, Any]]) -> Any:
    """A copy, with new values for some fields of its model."""
    model, estimator = without_coef(estimator._model(), estimator.tol), copy.copy(estimator)
    estimator._adopt(replace(model, **change(model)))
    vars(estimator).pop("exact_coef_", None)
    return estimator


def _with_one_gamma(model: Model) -> dict[str, Any]:
    vectors = sp.csr_array(sp.csr_array(model.vectors) * model.function.column_scales())
    return {"function": replace(model.function, gamma=1.0), "vectors": vectors}


def _finish(prepared: FileModel, model: Model) -> dict[str, Any]:
    """What `prepared` does to its estimator's answers, as far as a file can."""
    if len(prepared.wild_columns_):
        raise _refusal("the limits at which wild values are clipped")
    if prepared.ranks_:
        raise _refusal("the ranks that replace this model's features")
    if prepared.threshold_ is not None:
        raise _refusal("a threshold on the probability")
    if is_regressor(prepared):
        mean, deviation = prepared.target_scale_
        intercepts = model.intercepts * deviation + mean
        return {"coefficients": model.coefficients * deviation, "intercepts": intercepts}
    weights = getattr(prepared, "class_weight_", None)
    are_changed = prepared.power_ != 1 or (weights is not None and np.ptp(weights) > 0)
    return dict.fromkeys(("probA", "probB"), np.zeros(0)) if are_changed else {}


def _unpack(model: Any) -> tuple[Any, np.ndarray | None]:
    """An estimator that `save_libsvm` takes; and by column, the inputs that it sees as 0 and 1.

    Those are None if it sees the inputs as they are, and equal in a column that it ignores.
    """
    if hasattr(model, "best_estimator_"):
        return _unpack(model.best_estimator_)
    if isinstance(model, LinearSVM):
        return _as_kernel_estimator(model), None
    if isinstance(model, KernelSVM) and not isinstance(model, LocalSVM):
        if not (function := model._model().function).record.libsvm:
            raise _refusal(f"the kernel {model.kernel!r}")
        if not function.by_feature:
            return model, None
        scales = function.column_scales()
        return _changed(model, _with_one_gamma), np.outer(
            [0, 1], 1 / np.where(scales, scales, np.inf)
        )
    if not isinstance(model, Pipeline | FileModel):
        raise _refusal(f"a {type(model).__name__}")
    *scalers, last = steps(model) if isinstance(model, Pipeline) else [model.estimator_]
    estimator, inner = _unpack(last)
    ends = np.outer([0.0, 1.0], np.ones(estimator.n_features_in_)) if inner is None else inner
    for step in reversed(scalers):
        if type(step) not in _AFFINE or getattr(step, "clip", False):
            raise _refusal(f"a {step!r}")
        ends = step.inverse_transform(ends)
    if not isinstance(model, FileModel):
        return estimator, ends if scalers else inner
    estimator = _changed(estimator, partial(_finish, model))
    estimator.first_index_, (offsets, factors) = model.first_index, file_scales(model)
    ends = offsets + ends / np.where(factors, factors, np.inf)
    return estimator, ends if model.scales_features else inner


def export_libsvm(model: Any, path: Path, range_path: Path) -> bool:
    """Write the model file, and the range file if the model needs one. Returns whether it does."""
    estimator, ends = _unpack(model)
    if ends is not None and (_first_index(estimator) == 0 or estimator.kernel == "precomputed"):
        raise _refusal("ranges for index 0, which svm-scale does not read")
    save_libsvm(estimator, path)
    if hasattr(model, "predict_proba") and not len(estimator.probA_):
        warnings.warn("LIBSVM cannot give this model's probabilities; ONNX can.", stacklevel=2)
    if ends is not None:
        used = np.flatnonzero(ends[1] > ends[0])
        write_ranges(Ranges((0.0, 1.0), used + 1, ends[0, used], ends[1, used], None), range_path)
    return ends is not None
