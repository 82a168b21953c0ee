"""Regression targets that lie far from the others, as fill values such as 1e20 do.

Outside the tube the loss is linear, so the optimum does not depend on how far outside a target
lies. Its size does swamp every sum that it enters. So such targets are clipped, and a solution is
accepted once its predictions are seen to stay short of the clipped values.
"""

from collections.abc import Iterator

import numpy as np

_WILD = 1e3  # typical deviations from the median; a fit seldom reaches a target this far out
_MOST_FILL_VALUES = 3
_LEAST_VALUES = 3  # that must remain, to give a scale
_GAP = 100  # times the farthest ordinary target's distance from the middle
_RARE = 0.05  # of the rows; a commoner fill value must lie beyond the wider gap
_ABSURD_GAP = 1e9


def middle(y: np.ndarray) -> float:
    """The lower median, which is one of the values."""
    return float(np.partition(y, (len(y) - 1) // 2)[(len(y) - 1) // 2])


def _reach(y: np.ndarray, centre: float) -> float:
    """How far from the centre a target may lie without being wild."""
    deviations = abs(y - centre)
    # Where most targets are equal, the next value shows the scale, unless it is the wild one.
    nearest = deviations.min(where=deviations > 0, initial=max(abs(centre), 1.0))
    return _WILD * (middle(deviations) or float(nearest))


def find_fill_values(y: np.ndarray) -> np.ndarray:
    """A mask of the targets that stand for no measurement: a few values beyond a wide empty gap.

    Clipping is checked, so it may try any far target. This is taken on trust, so it is strict: far
    targets that vary, or that are common and of a plausible size, are data.
    """
    values, counts = np.unique(y, return_counts=True)
    distances = abs(values - values[(len(values) - 1) // 2])
    order = distances.argsort()
    for kept in range(max(len(values) - _MOST_FILL_VALUES, _LEAST_VALUES), len(values)):
        gap, far = distances[order[kept]] / distances[order[kept - 1]], order[kept:]
        if gap > (_GAP if counts[far].sum() <= max(1, _RARE * len(y)) else _ABSURD_GAP):
            return np.isin(y, values[far])
    return np.zeros(len(y), bool)


def clipped_targets(y: np.ndarray) -> Iterator[np.ndarray]:
    """y with its wild values clipped, then ever more loosely, and at last y itself."""
    centre = middle(y)
    reach, farthest = _reach(y, centre), abs(y - centre).max()
    while reach < farthest:
        yield np.clip(y, centre - reach, centre + reach)
        reach *= _WILD
    yield y
