"""How good predictions are, how sure that figure is, and what a constant would score.

Intervals hold 95%, and allow for the choice of the scored rows only. Each comes from the rows'
influence on the score, summed within groups of rows that are not independent.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from widemargin.tables.preparing.targets import CLASSIFICATION, OUTLIERS

_Z = 1.959964


class Score(NamedTuple):
    name: str
    value: float
    low: float
    high: float
    baseline: float  # of always predicting the commonest class, or the mean
    is_share: bool = False

    def formatted(self) -> list[str]:
        """The name, the value, the interval and the baseline."""

        def show(value: float) -> str:
            if self.is_share:
                return f"{value:.2%}"
            return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"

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
    centre, shrink = p + _Z**2 / (2 * n), 1 + _Z**2 / n
    half = _Z * math.sqrt(p * (1 - p) / n + (_Z / (2 * n)) ** 2)
    low, high = max(0, (centre - half) / shrink), min(1, (centre + half) / shrink)
    return Score(name, p, low, high, baseline, is_share=True)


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


def measure(
    task: str,
    y: np.ndarray | None,
    predicted: np.ndarray,
    groups: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> list[Score]:
    """The scores for a task, the chief one first. `groups` are numbered from 0."""
    groups = np.arange(len(predicted)) if groups is None else groups
    weights = np.ones(len(predicted)) if weights is None else weights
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


def by_class(y: np.ndarray, predicted: np.ndarray) -> pd.DataFrame:
    """For each class its rows, the share of them found, and the share of its predictions right."""
    right = pd.Series(predicted == y)
    found = right.groupby(y).agg(rows="size", recall="mean")
    return found.assign(precision=right.groupby(predicted).mean()).rename_axis("class")
