"""Sharing the time of `train --max-time`. A deadline is a moment of `time.perf_counter`."""

import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter, process_time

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


@contextmanager
def naming_the_option() -> Iterator[None]:
    """A warning about an estimator's `max_time` would name seconds that the user never gave."""
    with warnings.catch_warnings(record=True) as caught:
        yield
    for warning in caught:
        text = re.sub(r"max_time=\S+ s\b", "its share of max_time", str(warning.message))
        warnings.warn(text.replace("max_time", "--max-time"), warning.category, stacklevel=3)


def affordable_rows(data: TrainingData, deadline: float) -> TrainingData:
    """All the rows, unless preparing them would leave too little time to learn from them."""
    count = data.X.shape[0]
    if deadline == math.inf or count <= 2 * _TRIAL_ROWS:
        return data
    labels = pd.factorize(data.y)[0] if data.task == CLASSIFICATION else np.zeros(count, np.intp)
    order = sampling_order(labels, np.ones(count))

    def seconds(rows: int) -> float:
        began = process_time()  # steadier than the clock, over so short a span
        clone(data.model).fit_features(data.take(np.sort(order[:rows])).X)
        return process_time() - began

    try:
        larger, smaller = seconds(_TRIAL_ROWS), seconds(_TRIAL_ROWS // 2)
    except ValueError:  # these rows have no usable column, though all of them may
        return data
    larger = min(larger, seconds(_TRIAL_ROWS))  # the first call loads libraries
    each = _PREPARATIONS * max(2 * (larger - smaller), larger / 10) / _TRIAL_ROWS
    kept = max(_TRIAL_ROWS, int(_PREPARING_SHARE * (deadline - perf_counter()) / each))
    unwanted = np.zeros(count, bool)
    unwanted[order[kept:]] = True
    return data.leave_out(unwanted, "at random, as --max-time is too short to prepare them all")
