"""Checking X, y and weights.

Plain, valid arrays pass at once: on small data, scikit-learn's general checks would take longer
than the fit. Everything else goes through them, and gets their errors.
"""

import sys
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from widemargin.fitting.data import TrainingSet, number_classes
from widemargin.kernels.catalogue import describe
from widemargin.kernels.gram import Matrix
from widemargin.kernels.layout import check_indices
from widemargin.kernels.preparation import check_domain

_FLOATS = [np.dtype(np.float64), np.dtype(np.float32)]
_CHUNK_ENTRIES = 1 << 16
_TINY = 1e-300


def _is_plain(X: Any) -> bool:
    if type(X) is not np.ndarray or X.ndim != 2 or X.dtype not in _FLOATS or not X.size:
        return False
    return bool(np.isfinite(X if X.size <= _CHUNK_ENTRIES else np.einsum("ij->", X)).all())


def _is_plain_csr(X: Any) -> bool:
    is_csr = type(X) in (sp.csr_array, sp.csr_matrix) and X.ndim == 2 and all(X.shape)
    return is_csr and X.dtype in _FLOATS and bool(np.isfinite(X.data).all())


def _is_frame_of_floats(X: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and type(X) is pandas.DataFrame and {*X.dtypes.values} <= {*_FLOATS}


def _canonical(X: Matrix) -> Matrix:
    """The caller's matrix is left as it was."""
    X = type(X)((X.data, X.indices, X.indptr), shape=X.shape)
    check_indices(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def check_features(estimator: Any, X: Any, reset: bool) -> Matrix:
    """X as a kernel takes it. With `reset`, note its width and names; otherwise check them."""
    if (_is_plain(X) or _is_plain_csr(X)) and not hasattr(estimator, "feature_names_in_"):
        if reset:
            estimator.n_features_in_ = X.shape[1]
        if X.shape[1] == estimator.n_features_in_:
            return np.ascontiguousarray(X) if type(X) is np.ndarray else _canonical(X)
    if not reset and hasattr(estimator, "first_index_"):  # from a file that has no fixed width
        X = check_array(X, accept_sparse="csr", dtype=_FLOATS, order="C", input_name="X")
        return _canonical(X) if sp.issparse(X) else X
    if _is_frame_of_floats(X) and _is_plain(values := X.to_numpy()):
        validate_data(estimator, X, reset=reset, skip_check_array=True)
        return np.ascontiguousarray(values)
    X = validate_data(estimator, X, reset=reset, accept_sparse="csr", dtype=_FLOATS, order="C")
    return _canonical(X) if sp.issparse(X) else X


def check_tensor(estimator: Any, X: Any, reset: bool) -> Any:
    """As `check_features`, for an array that stays on its device."""
    from widemargin.cuda.rows import TensorRows

    rows = TensorRows.checked(X)
    validate_data(estimator, np.empty((1, rows.shape[1])), reset=reset, skip_check_array=True)
    return rows


def check_targets(estimator: Any, y: Any, count: int) -> np.ndarray:
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None."
        )
    kind = y.dtype.kind if type(y) is np.ndarray and y.ndim == 1 else "?"
    if not (kind in "biuU" or (kind == "f" and np.isfinite(y).all())):
        y = column_or_1d(y, warn=True)
        if len(y):
            check_array(y, ensure_2d=False, dtype=None, input_name="y", estimator=estimator)
    if len(y) != count:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {count} rows "
            f"and y has {len(y)}."
        )
    return y


def check_quantities(estimator: Any, y: Any, count: int) -> np.ndarray:
    y = np.asarray(check_targets(estimator, y, count), np.float64)
    if not np.abs(y).max() < 1e100:
        raise ValueError("y must be finite, and below 1e100 in size.")
    return y


def encode_classes(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    kind = y.dtype.kind
    if not (kind in "biuU" or (kind == "f" and (y == np.rint(y)).all())):
        check_classification_targets(y)
    return number_classes(y)


def check_weights(weights: Any, count: int) -> np.ndarray:
    if weights is None:
        return np.ones(count)
    weights = np.full(count, weights) if np.isscalar(weights) else weights
    weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (count,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {count} rows.")
    if weights.max() <= 0:
        raise ValueError("Invalid input - all samples have zero or negative weights.")
    if weights.min() < 0:
        row = int(weights.argmin())
        raise ValueError(f"sample_weight must not be negative, but row {row} has {weights[row]}.")
    return np.ascontiguousarray(weights)


def check_groups(groups: Any, count: int) -> np.ndarray | None:
    """A number for each row, shared by those with equal values in `groups`."""
    if groups is None:
        return None
    groups = np.asarray(groups)
    if groups.shape != (count,):
        raise ValueError(f"groups has shape {groups.shape}, but X has {count} rows.")
    return np.unique(groups.astype(str) if groups.dtype == object else groups, return_inverse=True)[
        1
    ]


def weigh_classes(
    class_weight: Any, classes: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    if class_weight is None:
        return np.ones(len(classes))
    if class_weight == "balanced":
        totals = np.bincount(classes.searchsorted(y), weights, len(classes))
        return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
    factors = compute_class_weight(class_weight, classes=classes, y=y)
    if not ((factors >= 0) & (factors < np.inf)).all():
        raise ValueError(f"class_weight must be finite and not negative; got {class_weight!r}.")
    return factors


def class_data(estimator: Any, X: Any, y: Any, weights: np.ndarray, by_weight: bool) -> TrainingSet:
    """`by_weight` says whether "balanced" classes are so in weight, or in rows."""
    y = check_targets(estimator, y, len(weights))
    classes, labels = encode_classes(y)
    factors = weigh_classes(estimator.class_weight, classes, y, weights if by_weight else None)
    data = TrainingSet(X, labels, weights, None, classes, factors)
    if np.count_nonzero(data.class_totals()) < 2:
        raise ValueError(
            "Fewer than two classes have any weight: a classifier needs more than one class."
        )
    return data


def _squared_deviations(X: Matrix) -> float:
    """Of all the entries, from their mean."""
    if hasattr(X, "squared_deviations"):  # it is on a GPU
        return X.squared_deviations()
    stored, size = X.data if sp.issparse(X) else X.reshape(-1), X.shape[0] * X.shape[1]
    with np.errstate(over="ignore", invalid="ignore"):
        mean = stored.sum(dtype=np.float64) / size
        squares = (size - len(stored)) * mean**2
        for start in range(0, len(stored), _CHUNK_ENTRIES):  # `var` would copy the data
            deviations = stored[start : start + _CHUNK_ENTRIES] - mean
            squares += np.einsum("i,i", deviations, deviations)
    return squares


def _separations_from_mean(X: Matrix, chi2: bool) -> float:
    """The sum of the rows' L1 or chi-squared distances from their mean."""

    def total(values: np.ndarray, means: np.ndarray) -> float:
        gaps = abs(values - means)
        return (gaps * (gaps / (values + means + _TINY)) if chi2 else gaps).sum()

    n = X.shape[0]
    with np.errstate(over="ignore", invalid="ignore"):
        if not sp.issparse(X):
            means = X.mean(axis=0, dtype=np.float64)
            pieces = np.array_split(X, X.size // _CHUNK_ENTRIES + 1)
            return sum(total(piece, means) for piece in pieces)
        _, columns, counts = np.unique(X.indices, return_inverse=True, return_counts=True)
        means = np.bincount(columns, X.data) / n
        return total(X.data, means[columns]) + ((n - counts) * abs(means)).sum()


def resolve_gamma(gamma: Any, X: Matrix, kernel: Any = "rbf") -> Any:
    """A number, or an array with one for each feature.

    "scale" is the inverse of a typical row's separation from the middle of the data.
    """
    if isinstance(gamma, list | tuple | np.ndarray):
        if len(gamma) != X.shape[1]:
            raise ValueError(f"gamma has {len(gamma)} values, but X has {X.shape[1]} features.")
        return np.array(gamma, np.float64)
    if not isinstance(gamma, str):
        return float(gamma)
    if gamma == "auto":
        return 1 / X.shape[1]
    check_domain(kernel, X)
    record = describe(kernel)
    squared = record.power == 2
    spread = _squared_deviations(X) if squared else _separations_from_mean(X, record.non_negative)
    if not np.isfinite(spread):
        raise ValueError("The variance of X overflows. Scale the features.")
    return float(X.shape[0] / spread) if spread > _TINY else 1.0
