"""The counts at every threshold on a score, and the threshold that a scorer likes best."""

import re
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np


class Counts(NamedTuple):
    """The weight of rows that are called positive, as the threshold falls past each score."""

    scores: np.ndarray  # different ones, the highest first
    hits: np.ndarray
    false_alarms: np.ndarray

    @classmethod
    def of(cls, is_positive: np.ndarray, scores: np.ndarray, weights: np.ndarray | None) -> Self:
        levels, places = np.unique(-scores, return_inverse=True)
        weights = np.ones(len(scores)) if weights is None else weights
        sides = (np.bincount(places, weights * side) for side in (is_positive, ~is_positive))
        return cls(-levels, *map(np.cumsum, sides))

    @property
    def misses(self) -> np.ndarray:
        return self.hits[-1] - self.hits

    @property
    def rejections(self) -> np.ndarray:
        return self.false_alarms[-1] - self.false_alarms

    @property
    def recall(self) -> np.ndarray:
        return self.hits / self.hits[-1]

    @property
    def precision(self) -> np.ndarray:
        return self.hits / (self.hits + self.false_alarms)

    @property
    def false_positive_rate(self) -> np.ndarray:
        return self.false_alarms / self.false_alarms[-1]


def _f_score(counts: Counts, beta: float) -> np.ndarray:
    errors = (beta**2 * counts.misses + counts.false_alarms) / (1 + beta**2)
    return counts.hits / (counts.hits + errors)


def _matthews(counts: Counts) -> np.ndarray:
    called, passed = counts.hits + counts.false_alarms, counts.misses + counts.rejections
    spread = np.sqrt(called * passed * counts.hits[-1] * counts.false_alarms[-1])
    agreement = counts.hits * counts.rejections - counts.false_alarms * counts.misses
    return agreement / np.where(spread > 0, spread, 1)


def _subject_to(gain: np.ndarray, floored: np.ndarray, floor: float) -> np.ndarray:
    """`gain` where the floor is met. Elsewhere it is negative, and the nearest miss is best."""
    return np.where(floored >= floor, gain, floored - floor)


SCORERS: dict[str, Callable[[Counts], np.ndarray]] = {
    "f1": lambda counts: _f_score(counts, 1),
    "f2": lambda counts: _f_score(counts, 2),
    "f0.5": lambda counts: _f_score(counts, 0.5),
    "jaccard": lambda counts: _f_score(counts, 1),  # they rise together
    "accuracy": lambda counts: counts.hits + counts.rejections,
    "balanced_accuracy": lambda counts: counts.recall - counts.false_positive_rate,
    "matthews_corrcoef": _matthews,
}
_FLOOR = re.compile(r"(recall|precision)=(0?\.\d*[1-9]\d*|1(?:\.0*)?)")


def read_rule(text: str) -> float | str:
    """A probability; or the name of a scorer, or a floor such as "recall=0.9"."""
    if (rule := text.lower().replace(" ", "")) in SCORERS or _FLOOR.fullmatch(rule):
        return rule
    if re.fullmatch(r"\d*\.?\d+(e-\d+)?", rule) and 0 < float(rule) < 1:
        return float(rule)
    raise ValueError(
        f"--threshold {text!r} is not a probability between 0 and 1, a floor such as recall=0.9 "
        f"or precision=0.9, or one of {', '.join(SCORERS)}"
    )


def choose_threshold(rule: str, counts: Counts) -> float:
    """The best probability from which to call a row positive: halfway between two of the rows."""
    if floor := _FLOOR.fullmatch(rule):
        pair = counts.precision, counts.recall
        gain, floored = pair if floor[1] == "recall" else pair[::-1]
        merits = _subject_to(gain, floored, float(floor[2]))
    else:
        merits = SCORERS[rule](counts)
    best = int(merits.argmax())
    return float(np.append(counts.scores, 0)[best : best + 2].mean())
