"""Learning a scale for each feature from a fitted model.

A kernel of distance treats every feature alike. Refitting with each feature stretched by how
steeply the model depends on it spends the distance on those that matter. This is the diagonal of
a recursive feature machine (Radhakrishnan et al.), but with slopes between the values of two rows
in place of derivatives. Those suit categories and kinked kernels too, and give better models.
"""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from widemargin.fitting.model import Model
from widemargin.kernels.function import KernelFunction
from widemargin.kernels.gram import Matrix
from widemargin.runtime.threads import ThreadPool

PAIRS = 512  # of rows; a flag that one row in a hundred has then differs in about ten
_PROBES = 4096  # changed rows that the model is asked about, shared among the columns
_LEAST_PROBES, _MOST_PROBES = 16, 200  # for one column
_MOST_COLUMNS = 1000  # the others, which vary least, share one scale
_PIECE_ENTRIES = 1 << 21
_FLOOR = 1e-3  # of the greatest spread; a feature with no scale at all could never regain one


def _pairs(X: Matrix) -> tuple[Matrix, Matrix]:
    """Some rows, and the step from each to another."""
    rows = np.random.default_rng(0).permutation(X.shape[0])[:PAIRS]
    first, second = (X[each].astype(np.float64) for each in (rows, np.roll(rows, 1)))
    if sp.issparse(X):
        first, second = sp.csr_array(first), sp.csr_array(second)
    return first, second - first


def spreads(X: Matrix, power: int) -> np.ndarray:
    """By feature, the mean of |x - z| ** power over pairs of rows."""
    return (abs(_pairs(X)[1]) ** power).mean(axis=0)


def _number_columns(columns: np.ndarray | None, steps: Matrix) -> np.ndarray:
    """From 0 to at most `_MOST_COLUMNS`."""
    own = np.arange(steps.shape[1]) if columns is None else columns
    own = np.unique(own, return_inverse=True)[1]
    order = (-np.bincount(own, (steps**2).sum(axis=0))).argsort(kind="stable")
    return np.minimum(order.argsort(), _MOST_COLUMNS)[own]


def _within(steps: Matrix, columns: np.ndarray, chosen: np.ndarray) -> Matrix:
    """Each row's step in its `chosen` column alone."""
    if not sp.issparse(steps):
        return steps * (columns == chosen[:, None])
    steps.data *= columns[steps.indices] == chosen.repeat(np.diff(steps.indptr))
    return steps


def measure_relevance(
    model: Model, X: Matrix, pool: ThreadPool, columns: np.ndarray | None = None
) -> np.ndarray:
    """By feature, the root mean square slope of the decision values, among rows like X's.

    One column of a row is given another row's value. `columns` has a label for each feature, and
    those with one label, such as a category's indicators, change together. A feature that was not
    seen to vary gets NaN. The model must have its vectors.
    """
    starts, steps = _pairs(X)
    columns, (rows, features) = _number_columns(columns, steps), steps.nonzero()
    count = columns.max() + 1
    changed, rows = np.divmod(np.unique(columns[features] * PAIRS + rows), PAIRS)
    each = np.clip(_PROBES // count, _LEAST_PROBES, _MOST_PROBES)
    probes = np.flatnonzero(np.arange(len(rows)) - changed.searchsorted(changed) < each)

    before, (rises, runs) = model.decide(starts, np.asarray, pool), np.zeros((2, count))
    size = max(1, _PIECE_ENTRIES // (starts.size // starts.shape[0] + before.shape[1]))
    for piece in (probes[first : first + size] for first in range(0, len(probes), size)):
        own = _within(steps[rows[piece]], columns, changed[piece])
        change = model.decide(starts[rows[piece]] + own, np.asarray, pool) - before[rows[piece]]
        rises += np.bincount(changed[piece], (change**2).sum(axis=1), count)
        runs += np.bincount(changed[piece], (own**2).sum(axis=1), count)
    return np.sqrt(rises / np.where(runs > 0, runs, np.nan))[columns]


def pool_relevance(measured: Sequence[np.ndarray]) -> np.ndarray:
    """One relevance from those of several models, such as the models of folds or of cells."""
    counts = np.isfinite(measured).sum(axis=0)
    return np.sqrt(np.nansum(np.square(measured), axis=0) / np.where(counts, counts, np.nan))


def next_gamma(function: KernelFunction, relevance: np.ndarray, X: Matrix) -> np.ndarray:
    """A gamma by feature that scales each by its relevance.

    The rows of X stay as far apart on average as they were under `function`.
    """
    power = function.record.power
    spread = spreads(X, power)
    known = np.isfinite(relevance)
    if not relevance[known] @ spread[known] > 0:  # a constant model teaches nothing
        return np.broadcast_to(function.gamma, spread.shape).astype(np.float64)
    gamma = np.where(known, relevance, np.median(relevance[known])) ** power
    least = _FLOOR**power * (gamma * spread).max() / spread.max()
    gamma = np.maximum(gamma, least)
    return gamma * (function.gamma * spread).sum() / (gamma @ spread)
