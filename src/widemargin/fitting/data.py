"""What a fit is given, once it has been checked."""

from typing import Any, NamedTuple

import numpy as np

from widemargin.kernels.supplied import take

MAX_CLASSES = 2000


class TrainingSet(NamedTuple):
    """Regression and one-class data have no `classes`, and count as a single class."""

    X: Any
    targets: np.ndarray  # quantities, as floats; or places in `classes`; or zeros
    weights: np.ndarray
    groups: np.ndarray | None = None  # of rows that must stay in one fold
    classes: np.ndarray = np.zeros(0)
    class_weights: np.ndarray = np.ones(1)

    @property
    def labels(self) -> np.ndarray:
        """By row, the number of its class."""
        return self.targets if len(self.classes) else np.zeros(len(self.targets), np.intp)

    @property
    def costs(self) -> np.ndarray:
        """By row, its weight times that of its class."""
        return (
            self.weights * self.class_weights[self.targets] if len(self.classes) else self.weights
        )

    def class_totals(self) -> np.ndarray:
        return np.bincount(self.labels, self.weights, len(self.classes)) * self.class_weights

    def sample(self, rows: np.ndarray, square: bool) -> "TrainingSet":
        """If X is a `square` of kernel values, its columns are sampled too."""
        return self._replace(
            X=self.X[np.ix_(rows, rows)] if square else take(self.X, rows),
            targets=self.targets[rows],
            weights=self.weights[rows],
            groups=None if self.groups is None else self.groups[rows],
        )


def number_classes(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's place among them."""
    classes = np.unique(y)
    if len(classes) < 2:
        raise ValueError(
            f"The number of classes has to be greater than one; got {len(classes)} class."
        )
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"There are {len(classes):,} different labels, "
            f"and the limit is {MAX_CLASSES:,} classes. "
            "If they are quantities, this is a regression problem."
        )
    return classes, classes.searchsorted(y)
