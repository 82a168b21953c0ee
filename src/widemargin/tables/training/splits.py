"""Dividing rows into folds, so that nothing in one gives away the answers in another."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

FOLDS = 5
Split = tuple[np.ndarray, np.ndarray]


def find_copies(features: Any) -> np.ndarray:
    """A number for each row, shared by identical rows: a copy must not score its original.

    Where few columns allow few different rows, repeats are natural, and each row stands alone.
    """
    X = sp.csr_array(features)
    rows = [X.indices[a:b].tobytes() + X.data[a:b].tobytes() for a, b in pairwise(X.indptr)]
    groups, different = pd.factorize(np.array(rows, object))
    return groups if 4 * len(different) >= len(rows) else np.arange(len(rows))


def make_folds(labels: np.ndarray | None, groups: np.ndarray, seed: int) -> list[Split]:
    """Rows to train on and to score. Groups are shuffled, and then dealt out class by class."""
    _, leaders, owners = np.unique(groups, return_index=True, return_inverse=True)
    order = np.random.default_rng(seed).permutation(len(leaders))
    if labels is not None:
        order = order[pd.factorize(labels)[0][leaders[order]].argsort(kind="stable")]
    folds, count = (order.argsort() % FOLDS)[owners], min(FOLDS, len(leaders))
    return [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(count)]


def can_fold(labels: np.ndarray | None, groups: np.ndarray, seed: int) -> bool:
    """Whether every fold within a fold would leave rows to train on, and two classes."""
    if len(groups) < 2 * FOLDS or len(np.unique(groups)) < 3:
        return False
    if labels is None:
        return True
    codes = pd.factorize(labels)[0]
    return all(
        np.ptp(codes[outer[inner]])
        for outer, _ in make_folds(codes, groups, seed)
        for inner, _ in make_folds(codes[outer], groups[outer], seed)
    )
