"""Probabilities for a linear classifier, from the scores of rows that are held out in turn."""

import copy
from typing import Any

import numpy as np
from scipy.special import log_softmax, softmax

from widemargin.fitting.cross_validation import weighted_folds
from widemargin.fitting.data import TrainingSet
from widemargin.fitting.folds import FOLDS, find_copies, join_groups
from widemargin.fitting.probability import fit_sigmoids
from widemargin.fitting.time_limit import TimeLimit

_ENOUGH_ROWS = 5000  # to fit two numbers; further folds are left out
_LOG_SLOPES = -5.0, 5.0


def softmax_slope(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    """Temperature scaling (Guo et al., 2017). As in Platt's method, one imagined row is wrong."""
    from scipy.optimize import minimize_scalar

    doubt = 1 / (len(labels) + 2)

    def loss(log_slope: float) -> float:
        logs = log_softmax(np.exp(log_slope) * scores, axis=1)
        own = logs[np.arange(len(labels)), labels]
        return -weights @ ((1 - doubt) * own + doubt * logs.mean(axis=1))

    return float(np.exp(minimize_scalar(loss, bounds=_LOG_SLOPES).x))


def calibrate(estimator: Any, data: TrainingSet, limit: TimeLimit) -> tuple[float, float]:
    """The slope and the offset for `probabilities`. Copies of a row stay in one fold."""
    copies = find_copies(data.X)
    groups = copies if data.groups is None else join_groups(data.groups, copies)
    folds = weighted_folds(data._replace(groups=groups), FOLDS, np.random.RandomState(0))
    folds = folds[: np.cumsum([*map(len, folds)]).searchsorted(_ENOUGH_ROWS) + 1]
    scores, rows = [], np.concatenate(folds)
    for held in folds:
        rest, fitted = data._replace(weights=data.weights.copy()), copy.copy(estimator)
        rest.weights[held] = 0
        if rest.costs.any():
            fitted._fit_rows(rest, limit)
        vars(fitted).pop("feature_names_in_", None)
        scores.append(fitted.decision_function(data.X[held]))
    held_out, labels, weights = np.concatenate(scores), data.targets[rows], data.weights[rows]
    if held_out.ndim > 1:
        return softmax_slope(held_out, labels, weights), 0.0
    slope, offset = fit_sigmoids(np.zeros(len(rows), np.intp), held_out, labels == 1, weights, 1)
    return -float(slope[0]), -float(offset[0])


def probabilities(scores: np.ndarray, slope: float, offset: float, present: Any) -> np.ndarray:
    """By row and class. Classes that are not `present` get zero."""
    logits = slope * scores + offset
    logits = np.c_[np.zeros(len(logits)), logits] if logits.ndim == 1 else logits
    return softmax(np.where(present, logits, -np.inf), axis=1)
