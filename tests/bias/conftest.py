import numpy as np
import pytest


@pytest.fixture(scope="session")
def constraint_rows():
    """Z, written out plainly, with the example that each row belongs to."""

    def rows(X, y):
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) == 2:
            return X * (2 * labels[:, None] - 1), np.arange(len(X))
        unit = np.eye(len(classes))
        pairs = [(i, c) for i in range(len(X)) for c in range(len(classes)) if c != labels[i]]
        Z = [np.outer(unit[labels[i]] - unit[c], X[i]).ravel() for i, c in pairs]
        return np.array(Z), np.array(pairs)[:, 0]

    return rows


@pytest.fixture(scope="session")
def wide():
    """Random points with more features than rows, which any labels separate."""

    def draw(classes, seed=0, rows=8, features=12):
        return np.random.default_rng(seed).normal(size=(rows, features)), np.arange(rows) % classes

    return draw
