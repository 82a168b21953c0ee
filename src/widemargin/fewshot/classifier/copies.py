"""Copies and near copies among the examples: a photo saved twice, a text with a greeting added.

They tell nothing new, and a held-out example whose copy is in training is no test of a rule. So
each group of copies is replaced by its mean. An example's k nearest classmates are its copies if
the distance d to the last of them is small both locally and globally:

    d < _OF_NEXT x (distance to the next classmate),
    d < _OF_WITHIN x (usual distance within a class).

The first keeps a dense class from being cut into cells. The second keeps a tight class, or one
with an outlier, from being taken for a single example. Where the usual class is itself only one
example and its copies, the distance between classes sets the second limit.
"""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import pdist
from sklearn.metrics import euclidean_distances, pairwise_distances_chunked

from widemargin.fewshot.classifier.rules import EMBEDDING_WIDTH
from widemargin.fitting.folds import chance_of_a_match, join_groups

# To DINOv2 and MiniLM, a recompressed, cropped or mirrored photo, or a text with a word added, is
# 0.1 to 0.4 times as far from its original as a classmate is, and a classmate 0.7 to 0.9 times as
# far as another class.
_OF_NEXT, _OF_WITHIN = 0.65, 0.5
# Classes narrower than this share of the distance between them are each one example and its copies.
# Features of unknown origin can form far tighter classes than an encoder's do.
_OF_BETWEEN = {"encoded": 0.4, "given": 0.15}
_STRAGGLERS = 1.5  # times that width: a copy that is left over would be the only example held out
_BY_CHANCE = 0.05  # about the share of separate examples that may be taken for copies
_SAMPLE = 500  # examples, from which a usual distance is measured
_MEGABYTES = 16  # of distances at one time


def _sample(rows: np.ndarray) -> np.ndarray:
    return rows[:: 1 + len(rows) // _SAMPLE]


def _is_coarse(X: np.ndarray) -> bool:
    """Whether the features take so few values that separate observations are often equal."""
    if len(distinct := np.unique(X, axis=0)) == len(X):
        return False
    # Two columns in which no value repeats have the chance 1 / n^2, from a row matching itself.
    chance = chance_of_a_match(some := _sample(distinct)) - 1 / len(some) ** 2
    return len(distinct) * chance > _BY_CHANCE


def _rescaled(X: np.ndarray) -> np.ndarray:
    """Measurements in standard units. An embedding's quiet features are noise, and stay quiet."""
    varying = X[:, np.ptp(X, axis=0) > 0]
    spread = varying.std(0)
    floor = np.quantile(spread, 0.75) if X.shape[1] >= EMBEDDING_WIDTH else 0
    return (varying - varying.mean(0)) / np.maximum(spread, floor)


def _join(X: np.ndarray, ratio: float, limit: float) -> np.ndarray:
    """The group of each example of one class."""

    def links(D: np.ndarray, _: int) -> sp.csr_array:
        ranked = np.sort(D, axis=1)
        following = np.pad(ranked[:, 1:], ((0, 0), (0, 1)), constant_values=np.inf)
        close = (ranked < ratio * following) & (ranked < limit)
        return sp.csr_array((ranked * close).max(1, keepdims=True) >= D)

    parts = pairwise_distances_chunked(X, reduce_func=links, working_memory=_MEGABYTES)
    return connected_components(sp.vstack(list(parts)), directed=False)[1]


def find_near_copies(X: np.ndarray, labels: np.ndarray, origin: str = "given") -> np.ndarray:
    """A number for each row, which it shares with its copies of the same label."""
    groups = np.arange(len(X))
    if not np.ptp(X, axis=0).any() or _is_coarse(X):
        return groups
    X = _rescaled(X)
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    # The upper quartile lies above the pairs of copies, and below those with an outlier.
    widths = [np.quantile(pdist(X[_sample(rows)]), 0.75) for rows in members if len(rows) > 1]
    some = np.union1d(_sample(groups), [members[0][0], members[1][0]])
    between = np.median(euclidean_distances(X[some])[labels[some, None] != labels[some]])
    within, tight = np.median(widths or 0), _OF_BETWEEN[origin] * between
    limit = _OF_WITHIN * within if within > tight else _STRAGGLERS * tight
    # In d dimensions, the nearest neighbour is r times as near as the next with probability r^d.
    variances = X.var(0)
    ratio = min(_OF_NEXT, _BY_CHANCE ** (variances @ variances / variances.sum() ** 2))
    for rows in members:
        groups[rows] = rows[_join(X[rows], ratio, limit * ratio / _OF_NEXT)]
    return groups


def merge_copies(
    X: np.ndarray, labels: np.ndarray, groups: np.ndarray, origin: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each set of copies: its mean, its first row, and its group."""
    _, firsts, owners, sizes = np.unique(find_near_copies(X, labels, origin), True, True, True)
    means = np.zeros((len(firsts), X.shape[1]))
    np.add.at(means, owners, X / sizes[owners, None])
    return means, firsts, join_groups(owners, groups)[firsts]
