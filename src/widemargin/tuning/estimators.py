"""Estimators that choose their own C and kernel parameters by cross-validation."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from widemargin.cuda import to_host
from widemargin.fitting.data import TrainingSet
from widemargin.fitting.wild_targets import find_fill_values
from widemargin.kernels.catalogue import describe
from widemargin.svm.parameters import listed
from widemargin.svm.svc import SVC
from widemargin.svm.svr import SVR
from widemargin.tuning.base import SearchCV, if_best_has
from widemargin.tuning.wild_values import find_wild_targets


class SVCCV(ClassifierMixin, SearchCV):
    """An `SVC` tuned by cross-validation: `GridSearchCV` over it, with the work shared.

    Other parameters are those of `SVC`.

    Parameters
    ----------
    Cs, gammas : sequence or None, default=None
        The values to try. With None, the search finds its own: it tries a wide grid on a sample
        of the rows, and climbs from the best setting on ever larger ones.
    kernel, degree : as in `SVC`, or a list of values to try
    learn_scales : bool or array, default=False
        Whether to learn a gamma for each feature from the fitted models, and search again. Each
        fold learns from its own training rows. An array has a label for each feature, and those
        with one label, such as a category's indicators, share a gamma.
    cv : int, splitter or iterable of splits, default=5
        As in `GridSearchCV`. A number means stratified folds, unshuffled.
    scoring : str, callable or None, default=None
        One of scikit-learn's scorers. None is accuracy, which is also the quickest.
    refit : bool, default=True
        Whether to train `best_estimator_` on all the rows.
    max_time : float or None, default=None
        Seconds for the search and the refit together. The best setting so far is used.
    cache_size : float, default=1000
        Megabytes for stored kernel values. With many features, the whole kernel matrix is kept
        if it fits, at 8 bytes a value.
    random_state : int, RandomState or None, default=None
        Draws the samples of rows, and the folds for `probability`. With None, the samples are
        the same every time.

    Attributes
    ----------
    best_estimator_, best_params_, best_score_, best_index_, n_splits_
        As in `GridSearchCV`.
    cv_results_ : dict
        As in `GridSearchCV`. A setting given up on a sample has NaN for `mean_test_score`;
        `last_score` is its mean on the largest sample that it reached, of `last_n_rows` rows.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from widemargin import SVCCV
    >>> search = SVCCV().fit(*load_iris(return_X_y=True))
    >>> sorted(search.best_params_), bool(search.best_score_ > 0.95)
    (['C', 'gamma'], True)
    """

    _plain, _plain_metric = SVC, "accuracy"

    def __init__(
        self,
        Cs: Sequence[float] | None = None,
        gammas: Sequence[float | str] | None = None,
        *,
        kernel: str | Callable[[Any, Any], Any] | Sequence[str] = "rbf",
        degree: int | Sequence[int] = 3,
        coef0: float = 0.0,
        learn_scales: Any = False,
        cv: Any = 5,
        scoring: Any = None,
        refit: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        probability: bool = False,
        tol: float = 1e-3,
        max_time: float | None = None,
        cache_size: float = 1000,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        random_state: Any = None,
        device: str = "cpu",
    ) -> None:
        self._keep(locals())

    def _prepare(self, template: Any, data: TrainingSet) -> float:
        self.classes_ = data.classes
        return 1.0

    @if_best_has("decision_function")
    def decision_function(self, X: Any) -> np.ndarray:
        """As `best_estimator_` does."""
        return self._best().decision_function(X)

    @if_best_has("predict_proba")
    def predict_proba(self, X: Any) -> np.ndarray:
        """As `best_estimator_` does."""
        return self._best().predict_proba(X)

    @if_best_has("predict_log_proba")
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """As `best_estimator_` does."""
        return self._best().predict_log_proba(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The score of `best_estimator_`, by `scoring`."""
        return self._score(X, y, sample_weight)


class SVRCV(RegressorMixin, SearchCV):
    """An `SVR` tuned by cross-validation. See `SVCCV`; `scoring=None` is R squared.

    C, `epsilon` and `tol` are in the units of y. When the search finds its own values of C, it
    measures C, `tol` and the default `epsilon` in standard deviations of y instead, and
    `best_params_` has all three. Fill values, such as a few of 1e20, count neither in that
    deviation nor in the default score. A far target that `widemargin train` would keep, because it
    recurs or the features predict it, is data here too.

    Parameters
    ----------
    epsilon : float or None, default=None
        As in `SVR`. None is 0.1.
    all_rows : bool, default=False
        Whether targets that look like fill values count like any other.
    random_state : int, RandomState or None, default=None
        Draws the samples of rows. None draws the same ones every time.

    Examples
    --------
    >>> import numpy as np
    >>> from widemargin import SVRCV
    >>> X = np.random.default_rng(0).uniform(0, 6, (60, 1))
    >>> SVRCV(Cs=[1], gammas=[0.001, 1]).fit(X, np.sin(X[:, 0])).best_params_["gamma"]
    1.0
    """

    all_rows: bool
    epsilon: float | None
    _plain, _plain_metric = SVR, "r2"
    _from_y = "epsilon", "tol"

    def __init__(
        self,
        Cs: Sequence[float] | None = None,
        gammas: Sequence[float | str] | None = None,
        *,
        kernel: str | Callable[[Any, Any], Any] | Sequence[str] = "rbf",
        degree: int | Sequence[int] = 3,
        coef0: float = 0.0,
        epsilon: float | None = None,
        learn_scales: Any = False,
        all_rows: bool = False,
        cv: Any = 5,
        scoring: Any = None,
        refit: bool = True,
        tol: float = 1e-3,
        max_time: float | None = None,
        cache_size: float = 1000,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        random_state: Any = None,
        device: str = "cpu",
    ) -> None:
        self._keep(locals())

    def _fill_values(self, data: TrainingSet) -> np.ndarray:
        if (
            self.all_rows
            or self.Cs is not None
            or not (far := find_fill_values(data.targets)).any()
        ):
            return super()._fill_values(data)
        has_features = all(describe(kind).formula for kind in listed(self.kernel))
        features = (lambda: to_host(data.X)) if has_features else None
        return far & find_wild_targets(data.targets, features)

    def _prepare(self, template: Any, data: TrainingSet) -> float:
        unit = (float(data.targets[data.weights > 0].std()) or 1.0) if self.Cs is None else 1.0
        epsilon = 0.1 * unit if self.epsilon is None else self.epsilon
        template.set_params(epsilon=epsilon, tol=self.tol * unit)
        return unit / 4

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The score of `best_estimator_`, by `scoring`."""
        return self._score(X, y, sample_weight)
