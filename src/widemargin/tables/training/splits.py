"""Dividing rows into those to train on and those to score, at random or by time."""

from typing import NamedTuple, Self

import numpy as np

from widemargin.fitting.folds import FOLDS, deal_folds

Split = tuple[np.ndarray, np.ndarray]  # the rows to train on, and those to score

LATEST = 0.2  # the share of rows that is scored as the latest
_SEARCHED = 0.5  # the share of rows that a search by time scores, a stretch at a time


class RowRelations(NamedTuple):
    """What a split must respect. Each array has a number for each row."""

    labels: np.ndarray | None  # classes, which folds share evenly
    groups: np.ndarray  # never divided between the two sides
    times: np.ndarray | None
    seed: int

    def of(self, rows: np.ndarray) -> Self:
        labels, times = (None if a is None else a[rows] for a in (self.labels, self.times))
        return self._replace(labels=labels, groups=self.groups[rows], times=times)

    def _folds(self, count: int = FOLDS) -> np.ndarray:
        return deal_folds(self.labels, self.groups, count, np.random.RandomState(self.seed))

    def _can_train(self, rows: np.ndarray) -> bool:
        return len(rows) > 1 and (self.labels is None or np.ptp(self.labels[rows]) > 0)

    def random_splits(self, count: int = FOLDS, first: int = FOLDS) -> list[Split]:
        """The `first` of so many folds."""
        folds = self._folds(count)
        wanted = range(min(first, folds.max() + 1))
        return [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in wanted]

    def _has_ample_classes(self) -> bool:
        """Whether two classes, or the quantities, have groups for every fold within a fold."""
        firsts = np.unique(self.groups, return_index=True)[1]
        if self.labels is None:
            return len(firsts) >= FOLDS**2
        return int((np.bincount(self.labels[firsts]) >= FOLDS**2).sum()) > 1

    def can_nest(self) -> bool:
        """Whether every fold within a fold would leave rows to train on, and two classes."""
        if len(self.groups) < 2 * FOLDS or len(np.unique(self.groups)) < 3:
            return False
        if self._has_ample_classes():
            return True
        return all(
            self._can_train(outer[inner])
            for outer, _ in self.random_splits()
            for inner, _ in self.of(outer).random_splits()
        )

    def _cut(self, share: float) -> float:
        """The time up to which lies about that share of the rows, but not all of them."""
        assert self.times is not None
        known = self.times[~np.isnan(self.times)]
        earlier = known[known < known.max(initial=-np.inf)]
        return (
            min(np.quantile(known, share, method="lower"), earlier.max())
            if len(earlier)
            else np.nan
        )

    def _forward(self, start: float, end: float) -> list[Split]:
        """The rows after `start` and up to `end`, scored from earlier rows of other groups."""
        assert self.times is not None
        early, late = self.times <= start, (self.times > start) & (self.times <= end)
        sides = [(early, late)]
        if np.isin(self.groups[late], self.groups[early]).any():
            folds = self._folds()
            sides = [(early & (folds != k), late & (folds == k)) for k in range(FOLDS)]
        splits = [(np.flatnonzero(train), np.flatnonzero(test)) for train, test in sides]
        return [(train, test) for train, test in splits if len(test) > 1 and self._can_train(train)]

    def latest_splits(self) -> list[Split]:
        """They score the latest rows. There are none if the times do not allow it."""
        return [] if self.times is None else self._forward(self._cut(1 - LATEST), np.inf)

    def time_splits(self) -> list[Split]:
        """They score one stretch of time after another."""
        cuts = [self._cut(1 - _SEARCHED * (1 - k / FOLDS)) for k in range(FOLDS)]
        stretches = map(self._forward, cuts, [*cuts[1:], np.inf])
        return [splits[k % len(splits)] for k, splits in enumerate(stretches) if splits]
