"""The power to which a kernel model's probabilities of three or more classes are raised.

Each pair's sigmoid leaves some doubt, and coupling adds up that of every rival class. So with 30
classes, a model that is always right may claim 75%. One power, fitted to held-out rows, mends that
and keeps the classes in their order. It is temperature scaling, of the probabilities' logarithms.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from widemargin.svm.linear.calibration import softmax_slope
from widemargin.tables.training.data import TrainingData
from widemargin.tables.training.scores import HeldOut

_ENOUGH_ROWS = 2000  # to fit one number
_LEAST = 1e-7  # probability, as for a pair; also that of a class which a fold lacks
_POWERS = 0.5, 4.0  # real tables give about 2; a few rows, all of them right, could give any


def fit_power(data: TrainingData, model: Any, parts: Sequence[HeldOut]) -> float:
    """From the parts whose models are of this one's kind, and have probabilities; or else 1."""
    kind, random = type(model.estimator_), np.random.default_rng(0)
    parts = [
        part
        for part in parts
        if type(part.model.estimator_) is kind and hasattr(part.model, "predict_proba")
    ]
    found = []
    for part in parts:
        own = part.rows[~np.isnan(part.margins)]  # of the classes that its model knows
        if len(own := np.sort(random.permutation(own)[: _ENOUGH_ROWS // len(parts)])):
            shares = part.model.estimator_.predict_proba(part.model.features(data.take(own).X))
            found.append(pd.DataFrame(shares, own, part.model.classes_))
    if not found:
        return 1.0
    table = pd.concat(found).sort_index().reindex(columns=model.classes_).fillna(0)
    scored = data.take(table.index.to_numpy())
    labels = table.columns.get_indexer(scored.y)
    weights = np.ones(len(labels)) if scored.weights is None else scored.weights
    power = softmax_slope(np.log(table.to_numpy().clip(_LEAST)), labels, weights)
    return float(np.clip(power, *_POWERS))
