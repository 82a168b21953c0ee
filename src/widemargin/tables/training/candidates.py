"""Which kinds of model `train` tries on a table, and whether one exact SVM can take all its rows.

The choices follow the estimates of `runtime.costs`, so the same data gets the same model anywhere.
"""

import math

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.catalogue import describe
from widemargin.kernels.gram import Matrix
from widemargin.runtime import costs
from widemargin.tables.preparing.model import PreparedModel
from widemargin.tables.preparing.ranks import apply_ranks, fit_ranks
from widemargin.tuning.race import Candidate

_MOST_SCALES = 256  # more columns are pixels or embeddings, which are alike by nature
_WIDE = 100  # features, from which a linear model may well be the best
_RACE_ROWS = 500, 4000  # the least and the most for the first round
_RACE_SECONDS = 0.01  # for all the kernel values among those rows
_PASSES = 6  # over the kernel matrix, in a typical exact fit
LEAST_LOCAL_ROWS = 20_000  # with fewer, cells would save little
LONGEST_EXACT = 4.0  # seconds of one fit; a search, an estimate and probabilities take about ten


def _seconds_per_value(X: Matrix) -> float:
    sample = X[:: 1 + X.shape[0] // 1000]
    stored = sample.nnz if sp.issparse(X) else np.count_nonzero(sample)
    return costs.kernel_value(min(X.shape[1], costs.SPARSE_ENTRY * stored / sample.shape[0]))


def exact_seconds(X: Matrix) -> float:
    """Roughly how long one exact fit to these features takes, on one thread."""
    return _PASSES * X.shape[0] ** 2 * _seconds_per_value(X)


def race_rows(X: Matrix) -> int:
    """How many rows the first round can afford."""
    return int(np.clip(math.sqrt(_RACE_SECONDS / _seconds_per_value(X)), *_RACE_ROWS))


def scale_labels(model: PreparedModel) -> np.ndarray | None:
    """For each feature, the number of the scale that it would learn, if that is worth trying."""
    names, labels = model.scale_names()
    return labels if 1 < len(names) <= _MOST_SCALES else None


def choose_candidates(model: PreparedModel, X: Matrix, on_cuda: bool) -> list[Candidate]:
    """For the features X, which the model has made. The likeliest to win comes first."""
    linear, numbers = Candidate("linear", C=1.0), model.number_features()
    if model.is_text:
        return [linear]
    candidates = [Candidate("matern12", 8.0, 0.16), Candidate("rbf", 8.0, 0.5)]
    if len(numbers) <= _MOST_SCALES:

        def ranked(X: Matrix) -> Matrix:
            return apply_ranks(fit_ranks(X, numbers), X)

        candidates.insert(1, Candidate("laplacian", 8.0, 0.7, ranked if len(numbers) else None))
    candidates = [each for each in candidates if describe(each.kernel).on_cuda or not on_cuda]
    return candidates + [linear] * (X.shape[1] >= _WIDE)
