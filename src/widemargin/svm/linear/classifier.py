"""Linear support vector classification."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import ClassifierMixin
from sklearn.utils import check_X_y
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from widemargin.fitting.data import TrainingSet
from widemargin.fitting.time_limit import TimeLimit
from widemargin.kernels.design import Design
from widemargin.runtime.threads import ThreadPool
from widemargin.solvers.linear.crammer_singer import JointLoss
from widemargin.solvers.linear.lagrangian import GapTracker
from widemargin.solvers.linear.lasso import solve_l1
from widemargin.svm.inputs import class_data
from widemargin.svm.linear import calibration
from widemargin.svm.linear.base import Job, LinearSVM
from widemargin.svm.parameters import LINEAR_SVC_RULES, Rule, check_values


class LinearSVC(ClassifierMixin, LinearSVM):
    """Linear support vector classification, with the interface of `sklearn.svm.LinearSVC`.

    Attributes that are not listed below are as in scikit-learn: `classes_`, `coef_`, `intercept_`,
    `n_features_in_`, `feature_names_in_` and `n_iter_`.

    Parameters
    ----------
    penalty : {"l2", "l1"}, default="l2"
        `|w|^2 / 2`, or `sum(|w|)`, which leaves many weights at zero.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
        The l1 penalty takes the squared hinge only.
    dual : "auto" or bool, default="auto"
        Has no effect: the method is chosen from the data.
    tol : float, default=1e-4
        The largest duality gap, as a share of the objective, that counts as converged.
    C : float, default=1.0
        The price of a unit of loss.
    multi_class : {"ovr", "crammer_singer"}, default="ovr"
        Each class against the rest, or one joint problem, which ignores `penalty` and `loss`.
    fit_intercept : bool, default=True
        Whether to add a constant feature.
    intercept_scaling : float, default=1
        That feature's value. The larger it is, the less the intercept is penalised.
    class_weight : dict, "balanced" or None, default=None
        Multiplies C for each class. With three or more and "ovr", only in its own problem.
    probability : bool, default=False
        Whether to fit `predict_proba`, by cross-validation. It takes up to five more fits.
    verbose : int, default=0
        Whether to show a progress bar.
    random_state : int, RandomState or None, default=None
        Has no effect: the same data always gives the same model.
    max_iter : int, default=1000
        The most passes over the data for each problem.
    max_time, n_jobs
        As in `SVC`.

    Attributes
    ----------
    duality_gap_ : float
        The objective is within this of the optimum; the largest over the problems.
    relative_gap_ : float
        The same, as a share of the objective.
    probA_, probB_ : float
        With `probability`, the slope and the offset that turn scores into logits.

    Examples
    --------
    >>> from widemargin import LinearSVC
    >>> model = LinearSVC().fit([[0, 1], [1, 0]], ["no", "yes"])
    >>> model.predict([[3, 1]]).tolist(), bool(model.relative_gap_ <= model.tol)
    (['yes'], True)
    """

    penalty: str
    multi_class: str
    class_weight: Any
    probability: bool
    _rules: ClassVar[dict[str, Rule]] = LINEAR_SVC_RULES

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: str | bool = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: dict[Any, float] | str | None = None,
        probability: bool = False,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        max_time: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Train on the rows of X. A row's `sample_weight` multiplies its loss.

        With `probability`, rows that have the same value in `groups` stay in one inner fold.
        """
        return self._fit(X, y, sample_weight, groups)

    def _fit_rows(self, data: TrainingSet, limit: TimeLimit) -> bool:
        finished = super()._fit_rows(data, limit)
        if self.probability:
            plain = copy.copy(self).set_params(probability=False, verbose=0)
            self.probA_, self.probB_ = calibration.calibrate(plain, data, limit)
        return finished

    def _training_data(self, X: Any, y: Any, weights: np.ndarray) -> TrainingSet:
        if (self.penalty, self.loss, self.multi_class) == ("l1", "hinge", "ovr"):
            raise ValueError(
                "Unsupported set of arguments: penalty='l1' needs the squared hinge, "
                "not loss='hinge'."
            )
        data = class_data(self, X, y, weights, by_weight=True)
        self.classes_, self.has_weight_ = data.classes, data.class_totals() > 0
        return data

    def _jobs(self, design: Design, data: TrainingSet) -> Sequence[Job]:
        labels = data.targets
        weights = data.weights
        factors = data.class_weights
        classes = len(data.classes)
        constant = float(self.intercept_scaling) if self.fit_intercept else 0.0

        def kept(costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return costs.nonzero()[0], self.C * costs[costs > 0]

        def joint(pool: ThreadPool, tracker: GapTracker) -> None:
            rows, costs = kept(data.costs)
            JointLoss(design, rows, labels[rows], costs, classes, constant**2, pool).solve(tracker)

        def one_class(label: int, pool: ThreadPool, tracker: GapTracker) -> None:
            own = labels == label
            rows, costs = kept(weights * np.where(own | (classes == 2), factors[labels], 1.0))
            signs = np.where(own[rows], 1.0, -1.0)
            if self.penalty == "l1":
                solve_l1(design, rows, signs, costs, constant, pool, tracker)
            else:
                bounds = np.minimum(signs * costs, 0), np.maximum(signs * costs, 0)
                self._l2_job(design, rows, signs, *bounds)(pool, tracker)

        if self.multi_class == "crammer_singer":
            return [joint]
        return [partial(one_class, label) for label in (range(classes) if classes > 2 else [1])]

    def _finish(self) -> None:
        if self.multi_class == "ovr" and self.penalty == "l1":
            self.intercept_ = self.intercept_ * self.intercept_scaling
        if len(self.coef_) == 2:  # the joint problem has a row for each of two classes
            self.coef_ = np.diff(self.coef_, axis=0)
            self.intercept_ = np.diff(self.intercept_) if self.fit_intercept else 0.0

    def decision_function(self, X: Any) -> np.ndarray:
        """Scores by row: one for two classes, else one a class."""
        scores = self._scores(X)
        return scores.ravel() if scores.shape[-1] == 1 else scores

    def predict(self, X: Any) -> np.ndarray:
        """The class with the highest score."""
        scores = self.decision_function(X)
        if scores.ndim == 1:
            return np.asarray(self.classes_).take(scores > 0)
        return np.asarray(self.classes_).take(
            np.where(getattr(self, "has_weight_", True), scores, -np.inf).argmax(axis=1)
        )

    @available_if(lambda self: self.probability)
    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`: a sigmoid of the score, or a softmax of them."""
        check_is_fitted(self, "probA_")
        scores = self.decision_function(X)
        return calibration.probabilities(scores, self.probA_, self.probB_, self.has_weight_)

    def densify(self) -> Self:
        """Store `coef_` as an array."""
        check_is_fitted(self)
        self.coef_ = self.coef_.toarray() if sp.issparse(self.coef_) else self.coef_
        return self

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix."""
        check_is_fitted(self)
        self.coef_ = sp.csr_matrix(self.coef_)
        return self


def l1_min_c(
    X: Any,
    y: Any,
    *,
    loss: str = "squared_hinge",
    fit_intercept: bool = True,
    intercept_scaling: float = 1.0,
) -> float:
    """The C at or below which an l1-penalised model is all zeros, as `sklearn.svm.l1_min_c`.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
    y : array of shape (n_samples,)
        The classes.
    loss : {"squared_hinge", "log"}, default="squared_hinge"
        The first for `LinearSVC`, the second for logistic regression.
    fit_intercept, intercept_scaling
        As in `LinearSVC`.

    Examples
    --------
    >>> from widemargin import l1_min_c
    >>> l1_min_c([[-1], [1]], [0, 1])
    0.25
    """
    slopes = {"squared_hinge": 2.0, "log": 0.5}  # of each loss, at a margin of zero
    if loss not in slopes:
        raise ValueError(
            f"The 'loss' parameter of l1_min_c must be 'squared_hinge' or 'log'. Got {loss!r}."
        )
    check_values(
        "l1_min_c",
        {"fit_intercept": fit_intercept, "intercept_scaling": intercept_scaling},
        LINEAR_SVC_RULES,
    )
    X, y = check_X_y(X, y, accept_sparse="csr", dtype=np.float64)
    signs = np.where(y == np.unique(y)[:, None], 1.0, -1.0)
    steepest = max(
        np.abs(signs @ X).max(), fit_intercept * intercept_scaling * np.abs(signs.sum(axis=1)).max()
    )
    if not steepest:
        raise ValueError(
            "Ill-posed l1_min_c calculation: l1 will always select zero coefficients for this data"
        )
    return float(1 / (slopes[loss] * steepest))
