"""The classification losses, by name."""

import numpy as np
from scipy.special import logsumexp

from widemargin.bias import kernels

LOSSES = {
    "logistic": kernels.LOGISTIC,
    "cross_entropy": kernels.LOGISTIC,  # the logistic loss is its case of two classes
    "exponential": kernels.EXPONENTIAL,
}


def check_loss(loss: str) -> str:
    if (name := str(loss).replace("-", "_")) not in LOSSES:
        raise ValueError(f"loss must be one of {', '.join(map(repr, LOSSES))}; got {loss!r}.")
    return name


def log_mean_loss(log_odds: np.ndarray, loss: str) -> np.ndarray:
    """From the log odds against each example's class, which lie along the last axis."""
    if LOSSES[loss] == kernels.LOGISTIC:  # below -37, ln(1 + e^u) is e^u to the last digit
        exact = np.log(np.logaddexp(0, np.maximum(log_odds, -37)))
        log_odds = np.where(log_odds > -37, exact, log_odds)
    return logsumexp(log_odds, axis=-1) - np.log(log_odds.shape[-1])
