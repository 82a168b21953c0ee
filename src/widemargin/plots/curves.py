"""How well scores rank two classes, and whether probabilities mean what they say.

`is_positive` says which rows have the class that is looked for, and `scores` rise towards it.
"""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from widemargin.plots.axes import axes_or_new
from widemargin.tables.training.thresholds import Counts

_CHANCE: Any = {"color": "0.6", "linewidth": 1, "linestyle": "--"}
_MOST_BINS, _RARER_IN_A_BIN = 10, 10
_MARGIN = 0.02
_TINY = 1e-12  # keeps the quantiles defined if every probability is 0 or 1


def _counts(is_positive: Any, scores: Any, weights: Any) -> Counts:
    is_positive = np.asarray(is_positive, bool)
    if is_positive.all() or not is_positive.any():
        raise ValueError("a curve needs both positive and negative rows")
    return Counts.of(is_positive, np.asarray(scores, float), weights)


def _square(ax: Axes, across: str, up: str) -> Axes:
    limits = -_MARGIN, 1 + _MARGIN
    ax.set(xlabel=across, ylabel=up, xlim=limits, ylim=limits, aspect="equal")
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    return ax


def roc_curve(is_positive: Any, scores: Any, ax: Axes | None = None, weights: Any = None) -> Axes:
    """The share of positive rows that are found, against that of the others that are flagged.

    Parameters
    ----------
    is_positive : array of bool
        For each row, whether it is of the class to find.
    scores : array
        Higher where that class is likelier.
    ax : Axes or None, default=None
        Where to draw; by default, a new figure. It is returned.
    weights : array or None, default=None
        The rows' weights.

    Examples
    --------
    >>> from widemargin import plots
    >>> ax = plots.roc_curve([False, True, False, True], [0.1, 0.4, 0.5, 0.9])
    """
    ax, counts = axes_or_new(ax), _counts(is_positive, scores, weights)
    ax.plot([0, 1], [0, 1], **_CHANCE)
    ax.plot(np.append(0, counts.false_positive_rate), np.append(0, counts.recall))
    return _square(ax, "false positive rate", "recall")


def precision_recall_curve(
    is_positive: Any, scores: Any, ax: Axes | None = None, weights: Any = None
) -> Axes:
    """The share of flagged rows that are positive, against that of positive rows that are found.

    The parameters are those of `roc_curve`.

    Examples
    --------
    >>> from widemargin import plots
    >>> ax = plots.precision_recall_curve([False, True, False, True], [0.1, 0.4, 0.5, 0.9])
    """
    ax, counts = axes_or_new(ax), _counts(is_positive, scores, weights)
    ax.axhline(counts.precision[-1], **_CHANCE)
    precision = np.append(counts.precision[0], counts.precision)
    ax.plot(np.append(0, counts.recall), precision, drawstyle="steps-pre")
    return _square(ax, "recall", "precision")


def calibration_curve(
    is_positive: Any, probabilities: Any, ax: Axes | None = None, weights: Any = None
) -> Axes:
    """The share of rows that are positive, against the probability that they were given.

    Each point has about as much variance to explain as the others, so that the few rows in doubt
    are not lost among the many that are plain. A bar is two standard errors.

    Parameters
    ----------
    is_positive, ax, weights
        As in `roc_curve`.
    probabilities : array
        Of the positive class.

    Examples
    --------
    >>> import numpy as np
    >>> from widemargin import plots
    >>> probabilities, luck = np.random.default_rng(0).random((2, 500))
    >>> ax = plots.calibration_curve(luck < probabilities, probabilities)
    """
    ax, y, given = axes_or_new(ax), np.asarray(is_positive, bool), np.asarray(probabilities, float)
    weights = np.ones(len(y)) if weights is None else np.asarray(weights, float)
    variances = weights * given * (1 - given)
    count = np.clip(min(y.sum(), (~y).sum()) // _RARER_IN_A_BIN, 3, _MOST_BINS)
    edges = np.quantile(
        given, np.arange(1, count) / count, method="inverted_cdf", weights=variances + _TINY
    )
    bins = np.unique(edges.searchsorted(given), return_inverse=True)[1]
    total = np.bincount(bins, weights)
    said, seen = (np.bincount(bins, weights * values) / total for values in (given, y))
    errors = 2 * np.sqrt(np.bincount(bins, weights * variances)) / total
    ax.plot([0, 1], [0, 1], **_CHANCE)
    ax.errorbar(said, seen, errors, marker="o", markersize=4, elinewidth=0.8)
    return _square(ax, "probability given", "share that is positive")
