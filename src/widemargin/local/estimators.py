"""`LocalSVC` and `LocalSVR`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from widemargin.fitting.model import Model
from widemargin.fitting.slots import pair_number
from widemargin.kernels.gram import Matrix
from widemargin.local.base import LocalSVM
from widemargin.local.blockwise import blockwise
from widemargin.runtime.threads import ThreadPool
from widemargin.svm.classifier import KernelClassifier, calibrated, one_vs_rest
from widemargin.svm.parameters import Gamma
from widemargin.svm.svc import SVC
from widemargin.svm.svr import SVR, KernelRegressor

# Of a class that a cell saw over one that it did not. Such rows are surer than those at the edge of
# another cell's margin, where a rare class still lies, and must rank beyond them.
_UNSEEN_MARGIN = 2.0
UNSEEN_SHARE = 1e-4  # of the probability, for the classes that a cell never saw: one row in a cell


class LocalSVC(LocalSVM, KernelClassifier):
    """An `SVC` for each cell of the data, for hundreds of thousands of rows and more.

    A tree of hyperplanes splits the rows into cells. Each cell's SVM is trained on its rows and on
    the nearest ones outside, and answers for the new rows that fall in it. This is not the model
    that `SVC` gives, though it is usually about as accurate.

    Other parameters are those of `SVC`, without `kernel="precomputed"`. `cache_size` and `max_iter`
    hold for each cell.

    `classes_`, `class_weight_`, `has_weight_`, `gamma_`, `fit_status_` and `n_kernel_values_` are
    as in `SVC`. `n_iter_` is the most steps that any problem took.

    Parameters
    ----------
    cell_size : int or "auto", default="auto"
        The most rows in a cell. "auto" is from 1,000 to 20,000, by the data's intrinsic
        dimension; data that is not much larger than that makes one cell.
    overlap : float, default=1.0
        How many outside rows a cell is also trained on, as a multiple of its own.

    Attributes
    ----------
    kkt_violation_, duality_gap_ : float
        The largest over the cells, each on the rows that it was trained on.
    n_cells_, cell_size_ : int
    support_, support_vectors_
        The rows that support any cell.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from widemargin import LocalSVC
    >>> X, y = make_moons(20_000, noise=0.1, random_state=0)
    >>> model = LocalSVC(C=10).fit(X, y)
    >>> model.n_cells_ > 10, model.score(X, y) > 0.99
    (True, True)
    """

    C: float
    _formulation = SVC._formulation
    _folds = 3  # a cell has rows enough for a sigmoid, and five would cost twice as much
    predict = blockwise(KernelClassifier.predict)

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        degree: int = 3,
        gamma: Gamma = "scale",
        coef0: float = 0.0,
        cell_size: int | str = "auto",
        overlap: float = 1.0,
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

    def _by_pair(self, model: Model, X: Matrix, pool: ThreadPool) -> np.ndarray:
        count, ranks = len(self.classes_), self.has_weight_.astype(np.float64)
        ranks[model.classes[model.has_weight]] += 1
        lower, higher = np.triu_indices(count, 1)
        decisions = np.tile(_UNSEEN_MARGIN * np.sign(ranks[lower] - ranks[higher]), (X.shape[0], 1))
        if model.has_weight.all():
            lower, higher = (model.classes[side] for side in np.triu_indices(len(model.classes), 1))
            decisions[:, pair_number(lower, higher, count)] = model.decide(X, np.asarray, pool)
        return -decisions[:, 0] if count == 2 else decisions

    def _by_class(self, model: Model, X: Matrix, pool: ThreadPool) -> np.ndarray:
        """A class that the cell saw has also won against each that it did not. Those score -1."""
        count, seen = len(self.classes_), model.classes[model.has_weight]
        scores = np.full((X.shape[0], count), -1.0)
        if len(seen) == 1:
            scores[:, seen] = count  # surer than the winner in any other cell
        else:
            own = model.decide(X, partial(one_vs_rest, len(seen)), pool)
            scores[:, seen] = own + (count - len(seen))
        return scores

    @blockwise
    def decision_function(self, X: Any) -> np.ndarray:
        """Scores by row: one for two classes, else one a class or, for "ovo", one a pair."""
        check_is_fitted(self)
        if len(self.classes_) == 2 or self.decision_function_shape == "ovo":
            return self._by_cell(X, self._by_pair)
        return self._by_cell(X, self._by_class)

    def _winners(self, X: Any) -> np.ndarray:
        def vote(model: Model, X: Matrix, pool: ThreadPool) -> np.ndarray:
            return model.classes[model.decide(X, model.vote, pool, signs_only=True)]

        return self._by_cell(X, vote)

    @blockwise
    def _probabilities(self, X: Any) -> np.ndarray:
        def couple(model: Model, X: Matrix, pool: ThreadPool) -> np.ndarray:
            unseen, result = self.has_weight_.copy(), np.zeros((X.shape[0], len(self.classes_)))
            unseen[model.classes[model.has_weight]] = False
            result[:, model.classes] = calibrated(model).decide(X, model.probabilities, pool)
            if unseen.any():
                result *= 1 - UNSEEN_SHARE
                result[:, unseen] = UNSEEN_SHARE / unseen.sum()
            return result

        return self._by_cell(X, couple)


class LocalSVR(LocalSVM, KernelRegressor):
    """An `SVR` for each cell of the data.

    `cell_size` and `overlap` are as in `LocalSVC`, and the other parameters as in `SVR` and `SVC`.
    Predictions can jump at the boundary between two cells. A larger `overlap` makes that less.

    Examples
    --------
    >>> import numpy as np
    >>> from widemargin import LocalSVR
    >>> X = np.linspace(0, 20, 1000)[:, None]
    >>> model = LocalSVR(gamma=1, cell_size=200).fit(X, np.sin(X[:, 0]))
    >>> model.n_cells_ >= 5, model.score(X, np.sin(X[:, 0])) > 0.95
    (True, True)
    """

    epsilon: float
    _formulation = SVR._formulation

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
        cell_size: int | str = "auto",
        overlap: float = 1.0,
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

    @blockwise
    def predict(self, X: Any) -> np.ndarray:
        """The value that the SVM of its cell gives each row."""
        return self._by_cell(X, lambda model, X, pool: model.decide(X, np.ravel, pool))
