"""Support vector regression."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin

from widemargin.fitting.kernel_training import KernelTraining, Model, Start
from widemargin.fitting.single import epsilon_tube, fit_single, nu_tube
from widemargin.solvers.problem import EPSILON
from widemargin.svm.base import KernelSVM
from widemargin.svm.inputs import Rows, check_quantities
from widemargin.svm.parameters import POSITIVE_OR_INFINITE, RULES, Rule


class _KernelRegressor(RegressorMixin, KernelSVM):
    C: float

    def _check_targets(self, y: Any, weights: np.ndarray) -> np.ndarray:
        return check_quantities(self, y, len(weights))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R squared of `predict`."""
        return super().score(X, self._on_host(y), self._on_host(sample_weight))

    def predict(self, X: Any) -> np.ndarray:
        """The predicted value for each row."""
        return self._decide(X, np.ravel)


class SVR(_KernelRegressor):
    """Epsilon-support vector regression, with the interface of `sklearn.svm.SVR`.

    Minimises `|w|^2 / 2 + C * sum(weight * max(0, |error| - epsilon))`.

    Parameters
    ----------
    C : float, default=1.0
        The price of an error beyond the tube. `inf` allows none.
    epsilon : float, default=0.1
        Errors up to this size are free.

    The other parameters and the attributes are those of `SVC`. `tol` is in the units of y.
    """

    epsilon: float
    _rules: ClassVar[dict[str, Rule]] = RULES | {"C": POSITIVE_OR_INFINITE}

    def __init__(
        self,
        *,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._keep(locals())

    def _train(self, training: KernelTraining, data: Rows, start: Start | None) -> Model:
        solve = partial(epsilon_tube, C=float(self.C), epsilon=float(self.epsilon))
        return fit_single(training, [solve], data.targets, [data.weights], start)[0][0]


class NuSVR(_KernelRegressor):
    """Nu-support vector regression, with the interface of `sklearn.svm.NuSVR`.

    As `SVR`, but the tube's half-width is learned, and kept as `epsilon_`.

    Parameters
    ----------
    nu : float in (0, 1], default=0.5
        At most this share of the weight lies outside the tube, and at least this share on or
        outside it.
    C : float, default=1.0
        The price of an error beyond the tube.

    The other parameters and the attributes are those of `SVC`. `tol` is in the units of y.
    """

    nu: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._keep(locals())

    def _train(self, training: KernelTraining, data: Rows, start: Start | None) -> Model:
        solve = partial(nu_tube, C=float(self.C), nu=float(self.nu))
        [[model]] = fit_single(training, [solve], data.targets, [data.weights], start)
        self.epsilon_ = float(model.report[0, EPSILON])
        return model
