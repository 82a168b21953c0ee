"""Support vector regression."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin

from widemargin.fitting.data import TrainingSet
from widemargin.fitting.formulations.base import Formulation
from widemargin.fitting.formulations.regression import EpsilonTube, NuTube
from widemargin.fitting.model import Model
from widemargin.svm.base import KernelSVM
from widemargin.svm.inputs import check_quantities
from widemargin.svm.parameters import POSITIVE_OR_INFINITE, RULES, Gamma, Rule


class KernelRegressor(RegressorMixin, KernelSVM):
    """What the kernel regressors share."""

    C: float

    def _training_data(self, X: Any, y: Any, weights: np.ndarray) -> TrainingSet:
        return TrainingSet(X, check_quantities(self, y, len(weights)), weights)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R squared of `predict`."""
        return super().score(X, self._on_host(y), self._on_host(sample_weight))

    def predict(self, X: Any) -> np.ndarray:
        """The predicted value for each row."""
        return self._decide(self._model(), X, np.ravel)


class SVR(KernelRegressor):
    """Epsilon-support vector regression, with the interface of `sklearn.svm.SVR`.

    Minimises `|w|^2 / 2 + C * sum(weight * max(0, |error| - epsilon))`.

    Other parameters and the attributes are those of `SVC`. `tol` is in the units of y.

    Parameters
    ----------
    C : float, default=1.0
        The price of an error beyond the tube. `inf` allows none.
    epsilon : float, default=0.1
        Errors up to this size are free.

    Examples
    --------
    >>> from widemargin import SVR
    >>> model = SVR(kernel="linear", C=10, epsilon=0.01).fit([[0], [1], [2]], [1, 3, 5])
    >>> model.predict([[3]]).round(1).tolist()
    [7.0]
    """

    epsilon: float
    _rules: ClassVar[dict[str, Rule]] = RULES | {"C": POSITIVE_OR_INFINITE}

    def __init__(
        self,
        *,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        degree: int = 3,
        gamma: Gamma = "scale",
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

    def _formulation(self) -> Formulation:
        return EpsilonTube(float(self.C), float(self.epsilon))


class NuSVR(KernelRegressor):
    """Nu-support vector regression, with the interface of `sklearn.svm.NuSVR`.

    As `SVR`, but the tube's half-width is learned, and kept as `epsilon_`.

    Other parameters and the attributes are those of `SVC`. `tol` is in the units of y.

    Parameters
    ----------
    nu : float in (0, 1], default=0.5
        At most this share of the weight lies outside the tube, and at least this share on or
        outside it.
    C : float, default=1.0
        The price of an error beyond the tube.

    Examples
    --------
    >>> import numpy as np
    >>> from widemargin import NuSVR
    >>> X = np.linspace(0, 6, 100)[:, None]
    >>> y = np.sin(X[:, 0]) + np.tile([-0.2, 0.2], 50)
    >>> round(float(NuSVR(nu=0.2).fit(X, y).epsilon_), 1)  # the size of the noise
    0.2
    """

    nu: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        degree: int = 3,
        gamma: Gamma = "scale",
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

    def _formulation(self) -> Formulation:
        return NuTube(float(self.C), float(self.nu))

    def _record(self, model: Model, data: TrainingSet) -> None:
        super()._record(model, data)
        self.epsilon_ = NuTube.epsilon(model.report[0])
