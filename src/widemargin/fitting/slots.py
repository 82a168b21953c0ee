"""LIBSVM's layout of one-vs-one coefficients, and the vote.

Pairs are numbered (0, 1), (0, 2), ... and the lower class of each is its positive one. A row of
class c keeps its coefficient against class o in slot o if o < c, and in slot o - 1 otherwise.
"""

import math

import numpy as np

from widemargin.kernels.gram import SparseWeights
from widemargin.runtime.jit import compiled, reduction

_PIECE = 1 << 19  # coefficients that are rearranged at a time


def pair_number(a: np.ndarray, b: np.ndarray, classes: int) -> np.ndarray:
    low, high = np.minimum(a, b), np.maximum(a, b)
    return low * (2 * classes - 3 - low) // 2 + high - 1


def pairs_of(labels: np.ndarray, slots: np.ndarray, classes: int) -> np.ndarray:
    """The pair that each slot of each class belongs to."""
    return pair_number(labels, slots + (slots >= labels), classes)


def output_weights(coefficients: np.ndarray, counts: np.ndarray) -> SparseWeights:
    """Coefficients by slot and support vector, as weights by support vector and output."""
    classes = len(counts)
    if classes <= 2:
        values = np.array(coefficients[0], np.float64)
        return SparseWeights(values, np.zeros(len(values), np.intp), np.arange(len(values) + 1), 1)
    starts = np.append(0, np.count_nonzero(coefficients, axis=0).cumsum())
    labels = np.arange(classes).repeat(counts)
    values, pairs, step = np.empty(starts[-1]), np.empty(starts[-1], np.intp), _PIECE // classes
    for first in range(0, len(labels), step):
        piece = coefficients[:, first : first + step].T
        vectors, slots = piece.nonzero()
        place = slice(starts[first], starts[first + len(piece)])
        values[place] = piece[vectors, slots]
        pairs[place] = pairs_of(labels[first + vectors], slots, classes)
    return SparseWeights(values, pairs, starts, classes * (classes - 1) // 2)


@reduction
def _add_pairs(
    values: np.ndarray, threshold: float, votes: np.ndarray, margins: np.ndarray
) -> None:
    """The pairs of the first class in `votes` with each later one."""
    wins, total, others, theirs = 0.0, 0.0, votes[1:], margins[1:]
    for b in range(len(others)):
        won = 1.0 if values[b] > threshold else 0.0
        others[b] += 1.0 - won
        theirs[b] -= values[b]
        wins += won
        total += values[b]
    votes[0] += wins
    margins[0] += total


@compiled
def _tally(decisions: np.ndarray, threshold: float, votes: np.ndarray, margins: np.ndarray) -> None:
    classes = votes.shape[1]
    for row in range(len(decisions)):
        pair = 0
        for a in range(classes - 1):
            _add_pairs(decisions[row, pair:], threshold, votes[row, a:], margins[row, a:])
            pair += classes - 1 - a


def tally(
    decisions: np.ndarray, classes: int, zero_wins: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """By row and class, the pairs won and the sum of the decision values."""
    votes, margins = np.zeros((2, len(decisions), classes))
    _tally(decisions, -5e-324 if zero_wins else 0.0, votes, margins)
    return votes, margins


def in_doubt(decisions: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The rows whose winner could change if each pair's value were off by its error."""
    close = ~((abs(decisions) > errors) & np.isfinite(decisions))
    rows = np.flatnonzero(close.any(axis=1))
    if len(errors) == 1 or not np.isfinite(decisions[rows]).all():
        return rows
    classes = math.isqrt(2 * len(errors)) + 1
    most, _ = tally(decisions[rows], classes)
    places, pairs = close[rows].nonzero()
    low, high = (side[pairs] for side in np.triu_indices(classes, 1))
    won, least = decisions[rows[places], pairs] > 0, most.copy()
    np.subtract.at(least, (places, np.where(won, low, high)), 1)
    np.add.at(most, (places, np.where(won, high, low)), 1)
    return rows[np.count_nonzero(most >= least.max(axis=1, keepdims=True), axis=1) > 1]
