"""The one-class SVM."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from widemargin.fitting.data import TrainingSet
from widemargin.fitting.formulations.base import Formulation
from widemargin.fitting.formulations.one_class import OneClass
from widemargin.svm.base import KernelSVM
from widemargin.svm.parameters import Gamma


class OneClassSVM(OutlierMixin, KernelSVM):
    """Novelty detection, with the interface of `sklearn.svm.OneClassSVM`.

    Other parameters and the attributes are those of `SVC`, with `offset_`, the score at the
    boundary. Where nu times the total weight is below 1, `tol` shrinks in proportion.

    Parameters
    ----------
    nu : float in (0, 1], default=0.5
        At most this share of the training weight is outside the boundary, and at least this
        share is on or outside it.

    Examples
    --------
    >>> import numpy as np
    >>> from widemargin import OneClassSVM
    >>> usual = np.random.default_rng(0).normal(size=(200, 2))
    >>> OneClassSVM(nu=0.05, gamma=0.1).fit(usual).predict([[0, 0], [5, 5]]).tolist()
    [1, -1]
    """

    nu: float

    def __init__(
        self,
        *,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        degree: int = 3,
        gamma: Gamma = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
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

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find a boundary around the rows of X. y is ignored."""
        return super().fit(X, y, sample_weight)

    def _training_data(self, X: Any, y: Any, weights: np.ndarray) -> TrainingSet:
        return TrainingSet(X, np.zeros(len(weights), np.intp), weights)

    def _formulation(self) -> Formulation:
        return OneClass(float(self.nu))

    @property
    def offset_(self) -> np.ndarray:
        return -self._model().intercepts

    def decision_function(self, X: Any) -> np.ndarray:
        """Positive inside the boundary, negative outside."""
        return self._decide(self._model(), X, np.ravel)

    def score_samples(self, X: Any) -> np.ndarray:
        """`decision_function` before the offset is taken away."""
        return self.decision_function(X) + self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """1 for a row strictly inside the boundary, and -1 for an outlier."""
        return np.where(self._decide(self._model(), X, np.ravel, signs_only=True) > 0, 1, -1)
