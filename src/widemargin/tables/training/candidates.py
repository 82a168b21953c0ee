"""Which kinds of model `train` tries on a table, and whether one exact SVM can take all its rows.

The choices follow the estimates of `runtime.costs`, so the same data gets the same model anywhere.
"""

import math
from functools import partial

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.catalogue import describe
from widemargin.kernels.gram import Matrix
from widemargin.local.sizing import choose_cell_size
from widemargin.runtime import costs
from widemargin.tables.preparing.model import PreparedModel
from widemargin.tables.preparing.ranks import apply_ranks, fit_ranks
from widemargin.tuning.entrant import Candidate

_LINEAR = Candidate("linear", C=1.0)  # for text, embeddings and many categories
_LAPLACIAN = Candidate("laplacian", C=8.0, separation=0.7)  # for steps along single columns
_MATERN = Candidate("matern12", C=8.0, separation=0.16)  # for sharp boundaries in any direction
_RBF = Candidate("rbf", C=8.0, separation=0.5)  # for smooth ones

_MOST_SCALES = 256  # more columns are pixels or embeddings, which are alike by nature
_WIDE = 100  # features, from which a linear model may well be the best
_OVERWIDE = 4  # features for each row, from which the rows are first turned into their own span
_JITTER = 1e-12  # of the trace; it lets equal rows be factorised
_RACE_ROWS = 500, 4000  # the least and the most for the first round
_RACE_SECONDS = 0.01  # for all the kernel values among those rows
_PASSES = 6  # over the kernel matrix, in a typical exact fit
LEAST_LOCAL_ROWS = 20_000  # with fewer, cells would save little
_LEAST_CELLS = 8  # each sees twice its rows, so these would halve the kernel values
LONGEST_EXACT = 4.0  # seconds of one fit; a search, an estimate and probabilities take about ten


def _seconds_per_value(X: Matrix) -> float:
    sample = X[:: 1 + X.shape[0] // 1000]
    stored = sample.nnz if sp.issparse(X) else np.count_nonzero(sample)
    return costs.kernel_value(min(X.shape[1], costs.SPARSE_ENTRY * stored / sample.shape[0]))


def exact_seconds(X: Matrix) -> float:
    """Roughly how long one exact fit to these features takes, on one thread."""
    return _PASSES * X.shape[0] ** 2 * _seconds_per_value(X)


def cells_pay(X: Matrix) -> bool:
    """Whether a local model would be much quicker. In many dimensions its cells must be large."""
    return X.shape[0] > _LEAST_CELLS * choose_cell_size(X, np.arange(X.shape[0]), None, 1.0)


def in_own_span(X: Matrix) -> Matrix:
    """Rows with the same inner products, and so the same distances, on fewer features if that pays.

    A few hundred samples of 50,000 genes then race as quickly as a small table.
    """
    if sp.issparse(X) or X.shape[1] < _OVERWIDE * X.shape[0]:
        return X
    products = X @ X.T
    return np.linalg.cholesky(products + _JITTER * products.trace() * np.eye(len(X)))


def race_rows(X: Matrix) -> int:
    """How many rows the first round can afford."""
    return int(np.clip(math.sqrt(_RACE_SECONDS / _seconds_per_value(X)), *_RACE_ROWS))


def scale_labels(model: PreparedModel) -> np.ndarray | None:
    """For each feature, the number of the scale that it would learn, if that is worth trying."""
    names, labels = model.scale_names()
    return labels if 1 < len(names) <= _MOST_SCALES else None


def choose_candidates(model: PreparedModel, X: Matrix, on_cuda: bool) -> list[Candidate]:
    """For the features X, which the model has made. If time is short, the first ones run."""
    if model.is_text:
        return [_LINEAR]
    candidates, numbers = [_LINEAR] * (X.shape[1] >= _WIDE), model.number_features()
    if len(numbers) <= _MOST_SCALES:
        ranks = fit_ranks(X, numbers)
        candidates.append(
            _LAPLACIAN._replace(prepare=partial(apply_ranks, ranks) if ranks else None)
        )
    candidates += [_MATERN, _RBF]
    return [c for c in candidates if c is _LINEAR or describe(c.kernel).on_cuda or not on_cuda]
