"""Dealing rows into folds, so that no row is scored by a model that saw a relative of it.

Relatives are rows of one *group*, such as the visits of one patient, and copies of one row.
"""

import numpy as np
import scipy.sparse as sp

from widemargin.kernels import duplicates
from widemargin.kernels.design import Design
from widemargin.kernels.gram import Matrix

FOLDS = 5
_MOSTLY_REPEATS = 4  # rows for each distinct one; with fewer, keeping copies together costs little
_SAME_POINT = 1e-12  # squared distance over squared length, in the kernel's feature space
_SAMPLED_ENTRIES, _LEAST_ROWS = 1 << 17, 50  # from which the chance of a match is judged
_CHANCE_TWINS = 0.01  # twins a row would have by chance, above which repeats are no surprise
_COMMON_SHARE, _COMMON_LEAD = 0.01, 10  # of the rows; and times the copies of the fifth commonest


def deal_folds(
    labels: np.ndarray | None, groups: np.ndarray, count: int, random: np.random.RandomState
) -> np.ndarray:
    """Each row's fold, numbered from 0. With fewer than `count` groups, each is a fold.

    `groups` has a number for each row. The groups are shuffled and then dealt out like cards,
    class by class and the largest first, so that the folds are alike in classes and in size.
    A group counts for the class of its first row.
    """
    _, firsts, owners, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    order = firsts.argsort()[random.permutation(len(firsts))]  # whatever the groups' numbers
    order = order[(-sizes[order]).argsort(kind="stable")]
    if labels is not None:
        order = order[labels[firsts[order]].argsort(kind="stable")]
    return (order.argsort() % count)[owners]


def join_groups(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The smallest groups that keep together any two rows that either grouping does."""
    from scipy.sparse.csgraph import connected_components

    a, b = (np.unique(each, return_inverse=True)[1] for each in (first, second))
    links = sp.coo_array((np.ones(len(a)), (a, len(a) + b)), (2 * len(a), 2 * len(a)))
    return connected_components(links, directed=False)[1][a]


def _mostly_repeats(groups: np.ndarray) -> bool:
    return _MOSTLY_REPEATS * len(np.unique(groups)) < len(groups)


def _release_common(groups: np.ndarray) -> np.ndarray:
    """Give each copy of a very common row, such as a blank one, a group of its own.

    New rows will repeat it too, and as one group it would swamp its fold. Oversampling is not
    taken for this, since it repeats many rows about equally.
    """
    n, sizes = len(groups), np.bincount(groups)
    usual = int(np.sort(sizes[sizes > 0])[-FOLDS:].min())
    is_common = sizes > max(_COMMON_SHARE * n, _COMMON_LEAD * usual)
    return np.where(is_common[groups], n + np.arange(n), groups)


def chance_of_a_match(X: Matrix) -> float:
    """The probability that two rows would be equal, if the columns were independent."""
    n = min(X.shape[0], max(_LEAST_ROWS, _SAMPLED_ENTRIES * X.shape[0] // (X.size + 1)))
    entries = sp.coo_array(X[np.sort(np.random.default_rng(0).permutation(X.shape[0])[:n])])
    stored = entries.data != 0
    cells, counts = np.unique(entries.col[stored] + 1j * entries.data[stored], return_counts=True)
    columns = np.unique(cells.real, return_inverse=True)[1]
    zeros = n - np.bincount(columns, counts)
    return float(np.prod((np.bincount(columns, counts**2.0) + zeros**2) / n**2))


def find_copies(X: Matrix) -> np.ndarray:
    """Groups of equal rows of an array or CSR matrix: a copy must not vouch for its original.

    Where a few coarse columns allow few different rows, new rows will repeat old ones too. Those
    repeats are separate observations, and each is then a group of its own.
    """
    n, design = X.shape[0], Design(X, centre=False)
    groups = duplicates.representatives(design.source, n, design.width)
    natural = _mostly_repeats(groups) and n * chance_of_a_match(X) > _CHANCE_TWINS
    return np.arange(n) if natural else _release_common(groups)


def find_copies_by_kernel(K: np.ndarray) -> np.ndarray:
    """As `find_copies`, from the kernel matrix. Where most rows repeat, that is natural."""
    n = len(K)
    order = np.einsum("ij,j", K[:, :n], np.random.default_rng(0).random(n)).argsort()
    a, b = order[:-1], order[1:]  # copies are now neighbours
    apart = abs(K[a, a] + K[b, b] - 2 * K[a, b]) > _SAME_POINT * abs(K[a, a])
    groups = np.append(0, apart.cumsum())[order.argsort()]
    return np.arange(n) if _mostly_repeats(groups) else _release_common(groups)
