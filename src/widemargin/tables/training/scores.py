"""How good predictions are, how sure that figure is, and what a constant would score.

Intervals hold 95%, and allow for the choice of the scored rows only. Each comes from the rows'
influence on the score, summed within groups of rows that are not independent.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from widemargin.tables.cells import shown
from widemargin.tables.preparing.targets import CLASSIFICATION, OUTLIERS
from widemargin.tables.training.thresholds import Counts

_Z = 1.959964
_TINY = 1e-20  # a variance that is only rounding
# A row of the rarer class tells at most as much about AUC as three tell about a share, as it does
# for random scores. Near 1, DeLong's variance alone is too small whenever few rows are misplaced.
_AUC_GAIN = 3


def format_number(value: float, is_share: bool) -> str:
    if is_share:
        return f"{value:.2%}"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"


class Score(NamedTuple):
    name: str
    value: float
    low: float
    high: float
    baseline: float  # of always predicting the commonest class, or the mean
    is_share: bool = False

    def formatted(self) -> list[str]:
        """The name, the value, the interval and the baseline."""
        show = partial(format_number, is_share=self.is_share)
        baseline = "" if math.isnan(self.baseline) else show(self.baseline)
        return [self.name, show(self.value), f"{show(self.low)} to {show(self.high)}", baseline]

    def __str__(self) -> str:
        name, value, interval, baseline = self.formatted()
        return f"{name}: {value} (95% interval {interval}{baseline and f'; baseline {baseline}'})"


class HeldOut(NamedTuple):
    """A fitted model, some rows that it did not see, and what it makes of them."""

    model: Any
    rows: np.ndarray
    predicted: np.ndarray
    margins: np.ndarray


class Estimate(NamedTuple):
    method: str  # which rows were scored, in words
    scores: list[Score]
    parts: Sequence[HeldOut] = ()  # from which the scores come; a model file has none

    def beats_baseline(self) -> bool:
        """Whether R squared, or either accuracy, is clearly above that of a constant."""
        chief = self.scores[: 1 + self.scores[0].is_share]
        return not all(score.low <= score.baseline for score in chief)


def pack_estimates(estimates: list[Estimate]) -> dict[str, Any]:
    """As plain data for a model's `summary_`: the usual estimate, and any on the latest rows."""
    packed = [{"method": e.method, "scores": [*map(tuple, e.scores)]} for e in estimates]
    usual, *latest = packed or [{"method": "", "scores": []}]
    return usual | dict(zip(["latest"], latest, strict=False))


def unpack_estimates(summary: dict[str, Any]) -> list[Estimate]:
    parts = (part for part in (summary, summary.get("latest", {})) if part.get("scores"))
    return [Estimate(part["method"], [*map(Score._make, part["scores"])]) for part in parts]


def _variance(influence: np.ndarray, groups: np.ndarray) -> float:
    return float(np.square(np.bincount(groups, influence)).sum())


def _wilson(p: float, n: float) -> tuple[float, float]:
    centre, shrink = p + _Z**2 / (2 * n), 1 + _Z**2 / n
    half = _Z * math.sqrt(max(0, p * (1 - p)) / n + (_Z / (2 * n)) ** 2)
    return max(0, (centre - half) / shrink), min(1, (centre + half) / shrink)


def _share(
    name: str,
    hits: np.ndarray,
    strata: np.ndarray,
    groups: np.ndarray,
    weights: np.ndarray,
    baseline: float,
) -> Score:
    """The mean over strata of the share of hits, with Wilson's interval."""
    sizes = np.bincount(strata, weights)
    shares = np.bincount(strata, hits * weights) / sizes
    weights = weights / (len(sizes) * sizes[strata])
    p, variance = float(shares.mean()), _variance(weights * (hits - shares[strata]), groups)
    if variance:  # n is as many independent rows as would be this informative
        n = min(p * (1 - p) / variance, 1 / _variance(weights, np.arange(len(hits))))
    else:
        n = 1 / _variance(weights, groups)
    return Score(name, p, *_wilson(p, n), baseline, is_share=True)


def _regression(
    y: np.ndarray, predicted: np.ndarray, groups: np.ndarray, weights: np.ndarray
) -> list[Score]:
    def mean(losses: np.ndarray) -> float:
        return float(np.average(losses, weights=weights))

    def relative(losses: np.ndarray) -> np.ndarray:
        return weights * (losses - mean(losses)) / (weights @ losses or 1)

    def interval(value: float, influence: np.ndarray) -> np.ndarray:
        """The value and its limits, which are symmetric in its logarithm."""
        return value * np.exp(np.array([0, -_Z, _Z]) * math.sqrt(_variance(influence, groups)))

    errors, spreads = np.abs(predicted - y), np.abs(y - mean(y))
    squares, variances = errors**2, spreads**2
    root = np.sqrt(interval(mean(squares), relative(squares))).tolist()
    absolute = interval(mean(errors), relative(errors)).tolist()
    scores = [
        Score("Root mean squared error", root[0], root[1], root[2], math.sqrt(mean(variances))),
        Score("Mean absolute error", absolute[0], absolute[1], absolute[2], mean(spreads)),
    ]
    if np.ptp(y):
        unexplained = mean(squares) / mean(variances)
        value, high, low = 1 - interval(unexplained, relative(squares) - relative(variances))
        scores.insert(0, Score("R squared", float(value), float(low), float(high), 0.0))
    return scores


def _or_alike(
    rows: int, groups: np.ndarray | None, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    return np.arange(rows) if groups is None else groups, np.ones(
        rows
    ) if weights is None else weights


def measure(
    task: str,
    y: np.ndarray | None,
    predicted: np.ndarray,
    groups: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> list[Score]:
    """The scores for a task, the chief one first. `groups` are numbered from 0."""
    groups, weights = _or_alike(len(predicted), groups, weights)
    together = np.zeros(len(predicted), np.intp)
    if task == OUTLIERS or y is None:
        return [_share("Outliers", predicted < 0, together, groups, weights, math.nan)]
    if task != CLASSIFICATION:
        return _regression(y, predicted, groups, weights)
    labels = pd.factorize(y)[0]
    sizes = np.bincount(labels, weights)
    return [
        _share(
            "Accuracy", predicted == y, together, groups, weights, float(sizes.max() / sizes.sum())
        ),
        _share("Balanced accuracy", predicted == y, labels, groups, weights, 1 / len(sizes)),
    ]


def measure_calls(
    y: np.ndarray,
    predicted: np.ndarray,
    positive: Any,
    groups: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> list[Score]:
    """The precision, recall and F1 of one class, as far as they are defined."""
    groups, weights = _or_alike(len(y), groups, weights)
    actual, called = y == positive, predicted == positive
    scores = []
    for name, rows in ("Precision", called), ("Recall", actual), ("F1", actual | called):
        if rows.any():
            hits, together = (actual & called)[rows], np.zeros(rows.sum(), np.intp)
            title = f"{name} of {shown(positive)}"
            score = _share(title, hits, together, groups[rows], weights[rows], math.nan)
            if name == "F1":  # from Jaccard's index, which is a share of rows
                value, low, high = (2 * x / (1 + x) for x in score[1:4])
                score = score._replace(value=value, low=low, high=high)
            scores.append(score)
    return scores


def measure_ranking(
    y: np.ndarray,
    scores: np.ndarray,
    positive: Any,
    groups: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> list[Score]:
    """AUC, with DeLong's variance, and average precision; or nothing, if y has only one class."""
    groups, weights = _or_alike(len(y), groups, weights)
    if (actual := y == positive).all() or not actual.any():
        return []
    counts = Counts.of(actual, scores, weights)
    places = (-counts.scores).searchsorted(-scores)
    found, raised = (np.append(0, x) for x in (counts.recall, counts.false_positive_rate))
    # Each row's share of the other class with which it is in the right order. A tie counts half.
    ordered = (
        np.where(actual, 2 - raised[places] - raised[places + 1], found[places] + found[places + 1])
        / 2
    )
    shares = weights / np.where(actual, counts.hits[-1], counts.false_alarms[-1])
    auc, precision = float(shares @ (ordered * actual)), float(np.diff(found) @ counts.precision)

    def interval(value: float, influence: np.ndarray, most: float) -> tuple[float, float]:
        variance = _variance(influence, groups)
        return _wilson(
            value, min(value * (1 - value) / variance, most) if variance > _TINY else fewer
        )

    # A row also changes the precision at every positive row from its own place down.
    steps = np.diff(found) / (counts.hits + counts.false_alarms)
    gains, losses = (
        (steps * x)[::-1].cumsum()[::-1][places] for x in (1 - counts.precision, counts.precision)
    )
    own = shares * (counts.precision[places] - precision)
    influence = np.where(actual, own + weights * gains, -weights * losses)
    fewer = min(1 / _variance(shares * side, groups) for side in (actual, ~actual))
    return [
        Score("AUC", auc, *interval(auc, shares * (ordered - auc), _AUC_GAIN * fewer), 0.5),
        Score(
            f"Average precision of {shown(positive)}",
            precision,
            *interval(precision, influence, len(y)),
            float(np.average(actual, weights=weights)),
        ),
    ]


def by_class(y: np.ndarray, predicted: np.ndarray) -> pd.DataFrame:
    """For each class its rows, the share of them found, and the share of its predictions right."""
    right = pd.Series(predicted == y)
    found = right.groupby(y).agg(rows="size", recall="mean")
    return found.assign(precision=right.groupby(predicted).mean()).rename_axis("class")
