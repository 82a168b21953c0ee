"""A `Model` as scikit-learn's attributes, and back.

The attributes are what a fitted estimator keeps, saves and lets its user edit. Predictions come
from a model that is built from them, and built again whenever they change.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from widemargin import cuda
from widemargin.fitting.data import TrainingSet
from widemargin.fitting.linear_views import mend_vectors
from widemargin.fitting.model import Model, Read
from widemargin.kernels.catalogue import describe
from widemargin.kernels.function import KernelFunction
from widemargin.kernels.gram import Matrix
from widemargin.kernels.linear import primal_weights
from widemargin.runtime.threads import ThreadPool
from widemargin.solvers.report import GAP, NORM, REPORT_COLUMNS, STEPS, VIOLATION
from widemargin.svm.edits import LENT, Editable, checksum
from widemargin.svm.estimator import Estimator
from widemargin.svm.inputs import check_features, check_tensor
from widemargin.svm.parameters import check_values

# What a fit leaves, beside the names that end in an underscore.
_PRIVATE = {"_cache", "_training_rows", "_vectors", "_unfinished", LENT}


class KernelAttributes(Estimator):
    """The fitted side of a kernel estimator.

    Code here reads the `Editable` arrays from `__dict__`, so that only a user's reading marks them.
    """

    kernel: Any
    degree: int
    coef0: float
    device: str
    dual_coef_: Any = Editable()
    intercept_: Any = Editable()
    support_vectors_: Any = Editable()

    @property
    def _sign(self) -> int:
        """With two classes, what is public is negated so that positive means `classes_[1]`."""
        return -1 if len(self.n_support_) == 2 else 1

    def _forget(self) -> None:
        own = self.__dict__
        self.__dict__ = {
            name: own[name] for name in own if name[-1] != "_" and name not in _PRIVATE
        }

    def _adopt(self, model: Model) -> None:
        """Set every attribute that predictions need, from a model that has its vectors."""
        self.support_ = model.support.astype(np.int32)
        self.n_support_ = model.counts.astype(np.int32)
        self.gamma_, own = model.function.gamma, self.__dict__
        own["dual_coef_"] = model.coefficients if self._sign > 0 else -model.coefficients
        own["intercept_"], own["_cache"] = self._sign * model.intercepts, {}
        own["support_vectors_"] = (
            model.vectors if model.function.record.formula else np.empty((0, 0))
        )
        if callable(self.kernel):
            self._training_rows = model.vectors

    def _record(self, model: Model, data: TrainingSet) -> None:
        """Become the model of a fit to this data."""
        X, report, own = data.X, model.report, self.__dict__
        self._adopt(model.on(X))
        if sp.issparse(own["support_vectors_"]):  # with its zeros stored, as scikit-learn has it
            height, width = shape = model.coefficients.shape
            layout = np.tile(np.arange(width), height), np.arange(height + 1) * width
            own["dual_coef_"] = type(X)((own["dual_coef_"].ravel(), *layout), shape)
        if model.coef is not None:
            centred = model.function.centred
            own["support_vectors_"] = mend_vectors(
                own["support_vectors_"], model.weights(), model.coef, centred, self.tol
            )
            self.exact_coef_, self.exact_source_ = self._sign * model.coef, self._source_checksum()
        steps, worst = np.minimum(report[:, STEPS], 2**31 - 1).astype(np.int32), report.max(axis=0)
        self.n_iter_ = steps if len(model.counts) > 1 else int(steps[0])
        self.shape_fit_ = X.shape if hasattr(X, "shape") else (len(X),)
        self.kkt_violation_, self.duality_gap_ = float(worst[VIOLATION]), float(worst[GAP])
        with np.errstate(divide="ignore"):
            margins = 1 / np.sqrt(np.maximum(report[:, NORM], 0.0) + 0.0)
        self.margin_ = float(margins[0]) if len(margins) == 1 else margins
        self.n_kernel_values_ = model.kernel_values

    def _source_checksum(self) -> int:
        return checksum(self.__dict__["dual_coef_"], self.__dict__["support_vectors_"])

    def _exact_coef(self) -> Matrix | None:
        """The w that a linear kernel kept, unless the arrays that it stands for were edited."""
        if hasattr(self, "normals_"):  # its name and shape in the first release's files
            return self.normals_.T
        kept = hasattr(self, "exact_coef_") and self.exact_source_ == self._source_checksum()
        return self.exact_coef_ if kept else None

    def _is_consistent(self) -> bool:
        """Compiled code checks no bounds, so attributes that were edited or loaded must agree."""
        try:
            count, classes, own = len(self.support_), len(self.n_support_), self.__dict__
            stored = describe(self.kernel).formula is not None
            return bool(
                self.n_support_.sum() == count
                and own["dual_coef_"].shape == (max(1, classes - 1), count)
                and own["intercept_"].shape == (max(1, classes * (classes - 1) // 2),)
                and getattr(self, "classes_", np.zeros(1)).shape == (classes,)
                and (not stored or own["support_vectors_"].shape == (count, self.n_features_in_))
                and (not np.ndim(self.gamma_) or np.shape(self.gamma_) == (self.n_features_in_,))
                and np.all(np.greater_equal(self.gamma_, 0))
            )
        except (TypeError, AttributeError, KeyError):
            return False

    def _function(self, sums_to_zero: bool = True) -> KernelFunction:
        return KernelFunction(self.kernel, self.gamma_, self.degree, self.coef0, sums_to_zero)

    def _bare_model(self, **fields: Any) -> Model:
        """The coefficients, with any more `fields`."""
        dual_coef = self.__dict__["dual_coef_"]
        intercept = self.__dict__["intercept_"]
        sign = self._sign
        dual_coef = dual_coef.toarray() if sp.issparse(dual_coef) else dual_coef
        coefficients = dual_coef if sign > 0 else -dual_coef
        return Model(
            self._function(),
            self.support_,
            self.n_support_,
            coefficients,
            sign * intercept,
            **fields,
        )

    def _model_fields(self) -> dict[str, Any]:
        """What else predictions need."""
        coef = self._exact_coef()
        vectors = self.__dict__.get(
            "_training_rows" if callable(self.kernel) else "support_vectors_"
        )
        return {
            "vectors": vectors,
            "coef": None if coef is None else self._sign * coef,
            "device": self.device,
        }

    def _model(self) -> Model:
        """The model that the attributes now describe."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        own = self.__dict__
        lent = [own[name] for name in own.get(LENT, ()) if name in own]
        gamma = np.asarray(self.gamma_).tobytes()
        key = self.device, gamma, self.degree, self.coef0, lent and checksum(*lent)
        cache = own.setdefault("_cache", {})
        if cache.get("key") != key:
            check_values(type(self).__name__, own, self._rules)
            if not self._is_consistent():
                raise ValueError(
                    f"The internal representation of {type(self).__name__} was altered"
                )
            model = self._bare_model(**self._model_fields())
            if "_vectors" in own:  # the first release's pickles hold a callable's support alone
                model = replace(
                    model, vectors=own["_vectors"], support=np.arange(len(model.support))
                )
            cache.update(model=model, key=key)
        return cache["model"]

    def _start(self) -> Model:
        """For a warm start: the furthest that the last fit came on all rows, or else its model."""
        if unfinished := getattr(self, "_unfinished", None):
            return unfinished
        report = np.zeros((len(self.__dict__["intercept_"]), REPORT_COLUMNS))
        report[:, NORM] = np.atleast_1d(getattr(self, "margin_", 1.0)) ** -2.0
        return self._bare_model(report=report)

    def _on_host(self, values: Any) -> Any:
        return values if self.device == "cpu" else cuda.to_host(values)

    def _check_input(self, X: Any, reset: bool) -> Any:
        if callable(self.kernel):  # it may take anything, such as a list of strings
            return X.tocsr() if sp.issparse(X) else X
        if self.kernel == "precomputed" and sp.issparse(X):
            raise TypeError("Sparse precomputed kernels are not supported.")
        if self.device != "cpu" and describe(self.kernel).on_cuda and cuda.is_tensor(X):
            return check_tensor(self, X, reset)
        X = check_features(self, self._on_host(X), reset)
        if self.kernel == "precomputed" and reset and X.shape[0] != X.shape[1]:
            raise ValueError(
                "Precomputed matrix must be a square matrix. "
                f"Input is a {X.shape[0]}x{X.shape[1]} matrix."
            )
        return X

    def _decide(self, model: Model, X: Any, read: Read, signs_only: bool = False) -> np.ndarray:
        """See `Model.decide`. The decision values are the model's, without `_sign`."""
        X = self._check_input(X, reset=False)
        with ThreadPool(self.n_jobs) as pool:
            return model.decide(X, read, pool, signs_only)

    @property
    def coef_(self) -> Matrix:
        """The weight of each feature, for the linear kernel."""
        if self.kernel != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        model = self._model()
        coef = primal_weights(model.vectors, model.weights()) if model.coef is None else model.coef
        coef = self._sign * (type(model.vectors)(coef) if sp.issparse(model.vectors) else coef)
        (coef.data if sp.issparse(coef) else coef).flags.writeable = False
        return coef

    def __sklearn_is_fitted__(self) -> bool:
        return "dual_coef_" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_cache"}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags
