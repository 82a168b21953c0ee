"""Sharing the time of `train --max-time`. A deadline is a moment of `time.perf_counter`."""

import math
from time import perf_counter

import numpy as np
import pandas as pd
from sklearn.base import clone

from widemargin.fitting.time_limit import sampling_order
from widemargin.tables.preparing.targets import CLASSIFICATION
from widemargin.tables.training.data import TrainingData

_LEAST_SECONDS = 0.01
_TRIAL_ROWS = 5000  # whose preparation is timed
_PREPARATIONS = 3  # of nearly all the rows: for the search, the estimate and the last fit
_PREPARING_SHARE = 0.4  # of the time


def share_of(deadline: float, share: float) -> float:
    """The deadline for work that may take this share of the time that is left."""
    return (now := perf_counter()) + share * (deadline - now)


def seconds_until(deadline: float, share: float = 1.0) -> float | None:
    """The same as a value for `max_time`."""
    left = share * (deadline - perf_counter())
    return None if left == math.inf else max(round(left, 2), _LEAST_SECONDS)


def affordable_rows(data: TrainingData, deadline: float) -> TrainingData:
    """All the rows, unless preparing them would leave too little time to learn from them."""
    count = data.X.shape[0]
    if deadline == math.inf or count <= 2 * _TRIAL_ROWS:
        return data
    labels = pd.factorize(data.y)[0] if data.task == CLASSIFICATION else np.zeros(count, np.intp)
    order, began = sampling_order(labels, np.ones(count)), perf_counter()
    clone(data.model).fit_features(data.take(np.sort(order[:_TRIAL_ROWS])).X)
    each = _PREPARATIONS * (perf_counter() - began) / _TRIAL_ROWS
    kept = max(_TRIAL_ROWS, int(_PREPARING_SHARE * (deadline - perf_counter()) / each))
    unwanted = np.zeros(count, bool)
    unwanted[order[kept:]] = True
    return data.leave_out(unwanted, "at random, as --max-time is too short to prepare them all")
