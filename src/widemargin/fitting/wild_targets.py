"""Regression targets that lie far from the others, as fill values such as 1e20 do.

Outside the tube the loss is linear, so the optimum does not depend on how far outside a target
lies. Its size does swamp every sum that it enters. So such targets are clipped, and a solution is
accepted once its predictions are seen to stay short of the clipped values.
"""

from collections.abc import Iterator

import numpy as np

_WILD = 1e3  # typical deviations from the median; a fit seldom reaches a target this far out


def middle(y: np.ndarray) -> float:
    """The lower median, which is one of the values."""
    return float(np.partition(y, (len(y) - 1) // 2)[(len(y) - 1) // 2])


def _reach(y: np.ndarray, centre: float) -> float:
    """How far from the centre a target may lie without being wild."""
    deviations = abs(y - centre)
    # Where most targets are equal, the next value shows the scale, unless it is the wild one.
    nearest = deviations.min(where=deviations > 0, initial=max(abs(centre), 1.0))
    return _WILD * (middle(deviations) or float(nearest))


def is_tame(y: np.ndarray) -> np.ndarray:
    """A mask of the targets that are not wild."""
    centre = middle(y)
    return abs(y - centre) <= _reach(y, centre)


def clipped_targets(y: np.ndarray) -> Iterator[np.ndarray]:
    """y with its wild values clipped, then ever more loosely, and at last y itself."""
    centre = middle(y)
    reach, farthest = _reach(y, centre), abs(y - centre).max()
    while reach < farthest:
        yield np.clip(y, centre - reach, centre + reach)
        reach *= _WILD
    yield y
