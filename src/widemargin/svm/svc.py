"""The kernel classifiers: three ways to say how soft the margin is."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

from widemargin.fitting.data import TrainingSet
from widemargin.fitting.formulations.base import Formulation
from widemargin.fitting.formulations.budget import BudgetMargin
from widemargin.fitting.formulations.hard_margin import HardMargin
from widemargin.fitting.formulations.margins import SoftMargin
from widemargin.fitting.formulations.nu_margin import NuMargin
from widemargin.fitting.model import Model
from widemargin.svm.classifier import KernelClassifier
from widemargin.svm.parameters import POSITIVE_OR_INFINITE, RULES, Gamma, Rule


class SVC(KernelClassifier):
    """Support vector classification, with the interface of `sklearn.svm.SVC`.

    Minimises `|w|^2 / 2 + C * sum(weight * hinge loss)` for each pair of classes.

    Attributes that are not listed below are as in scikit-learn: `classes_`, `class_weight_`,
    `coef_`, `dual_coef_`, `fit_status_`, `intercept_`, `n_features_in_`, `feature_names_in_`,
    `n_iter_`, `n_support_`, `probA_`, `probB_`, `shape_fit_`, `support_` and `support_vectors_`.

    Parameters
    ----------
    C : float, default=1.0
        The price of a margin error. Larger is harder. `inf` allows none, and raises
        `NotSeparableError` if the classes cannot be separated.
    kernel : str or callable, default="rbf"
        LIBSVM's "linear", "poly", "rbf", "sigmoid" or "precomputed"; the sharper "laplacian",
        "matern12", "matern32" or "matern52"; "chi2" or "intersection" for histograms, which must
        not be negative; "tanimoto" for fingerprints; or "cosine".
        A callable takes two sets of rows and returns the matrix of their kernel values.
    degree : int, default=3
        Of the polynomial kernel.
    gamma : {"scale", "auto"}, float or array of shape (n_features,), default="scale"
        "scale" is `1 / (n_features * X.var())`; for "laplacian" and "chi2", it is 1 over the
        rows' mean distance from their mean. "auto" is `1 / n_features`. With a value for each
        feature, a zero leaves that feature out.
    coef0 : float, default=0.0
        The constant in the polynomial and sigmoid kernels.
    shrinking : bool, default=True
        Whether to set aside rows that are unlikely to move. It changes only the speed.
    probability : bool, default=False
        Whether to fit Platt's sigmoids on five inner folds, for `predict_proba`.
    tol : float, default=1e-3
        The largest KKT violation that counts as converged.
    cache_size : float, default=200
        Megabytes for stored kernel values, over all class pairs and threads.
    class_weight : dict, "balanced" or None, default=None
        Multiplies C for each class.
    verbose : bool, default=False
        Whether to show a progress bar.
    max_iter : int, default=-1
        The most pair updates for each class pair, or -1 for no limit.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        One score for each class, or one for each pair.
    break_ties : bool, default=False
        Whether tied votes go to the larger summed margin rather than the first class.
    random_state : int, RandomState or None, default=None
        Draws the folds for `probability`. Nothing else is random.
    max_time : float or None, default=None
        Seconds for the whole fit. If they run out, the model is that of the largest sample of the
        rows that they allowed, with a warning.
    warm_start : bool, default=False
        Whether to start from the previous fit's solution.
    n_jobs : int or None, default=None
        Threads. None is every core that the process may use. The model does not depend on it.
    device : str, default="cpu"
        "cuda" or "cuda:N" trains and predicts on that GPU, and lets X be a PyTorch or CuPy array.
        Where there is no such GPU, a fitted model predicts on the CPU.

    Attributes
    ----------
    kkt_violation_ : float
        The largest KKT violation over all training rows and class pairs; NaN if not certified.
    duality_gap_ : float
        The primal objective minus the dual, or a bound on that; the largest over the class pairs.
    margin_ : float, or array with an entry for each class pair
        `1 / |w|`, the distance from the boundary to the edge of the margin.
    gamma_ : float or ndarray
        The value that `gamma` stood for.
    has_weight_ : array of bool
        For each class, whether any of its rows had weight. One without is never predicted.
    n_kernel_values_ : int
        How many kernel values the solver asked for.

    Examples
    --------
    >>> from widemargin import SVC
    >>> model = SVC(kernel="linear", C=10).fit([[0, 0], [2, 0]], ["no", "yes"])
    >>> model.predict([[1.5, 3]]).tolist(), round(model.margin_, 6)
    (['yes'], 1.0)
    """

    C: float
    _rules: ClassVar[dict[str, Rule]] = RULES | {"C": POSITIVE_OR_INFINITE}

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        degree: int = 3,
        gamma: Gamma = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._keep(locals())

    def _formulation(self) -> Formulation:
        return HardMargin() if math.isinf(self.C) else SoftMargin(float(self.C))


class NuSVC(KernelClassifier):
    """Nu-support vector classification, with the interface of `sklearn.svm.NuSVC`.

    Other parameters and the attributes are those of `SVC`. The certificate is in the units of the
    decision function.

    Parameters
    ----------
    nu : float in (0, 1], default=0.5
        In each pair of classes, at most this share of the weight makes margin errors, and at
        least this share is support vectors.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from widemargin import NuSVC
    >>> X, y = load_iris(return_X_y=True)
    >>> model = NuSVC(nu=0.2).fit(X, y == 2)
    >>> len(model.support_) >= 0.2 * len(X)
    True
    """

    nu: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        degree: int = 3,
        gamma: Gamma = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._keep(locals())

    def _formulation(self) -> Formulation:
        return NuMargin(float(self.nu))


class BudgetSVC(KernelClassifier):
    """The widest margin whose slacks sum to at most `budget`, as textbooks state the classifier.

    A row's slack is 0 outside the margin, 1 on the boundary and more on its wrong side, so at
    most `budget` rows are misclassified.

    Other parameters and attributes are those of `SVC`, but for `warm_start`.

    Parameters
    ----------
    budget : float, default=1.0
        The weighted sum of slacks allowed in each pair of classes. Larger is softer, the
        reverse of `SVC`'s C. One too small to meet raises `BudgetError`.

    Attributes
    ----------
    C_ : float, or array with an entry for each class pair
        The C at which `SVC` gives the same model; 0 if the budget allows w = 0.

    Examples
    --------
    >>> from widemargin import BudgetSVC
    >>> X, y = [[0], [1], [3], [4]], [0, 0, 1, 1]
    >>> round(BudgetSVC(budget=1, kernel="linear").fit(X, y).margin_, 1)  # 1.0 with no slack
    2.0
    """

    budget: float
    warm_start = False

    def __init__(
        self,
        *,
        budget: float = 1.0,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        degree: int = 3,
        gamma: Gamma = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        max_time: float | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._keep(locals())

    def _formulation(self) -> Formulation:
        return BudgetMargin(float(self.budget))

    def _record(self, model: Model, data: TrainingSet) -> None:
        super()._record(model, data)
        self.C_ = float(model.C[0]) if len(model.C) == 1 else model.C
