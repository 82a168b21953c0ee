"""The scores by which a race compares models, unless the user names a scorer."""

from collections.abc import Sequence

import numpy as np

from widemargin.fitting.cross_validation import decide_rows
from widemargin.fitting.kernel_session import KernelSession
from widemargin.fitting.model import Model
from widemargin.fitting.slots import pairs_of
from widemargin.tuning.study import Study

_SLOPES = 2.0 ** np.arange(-2, 5, 0.25)  # of the sigmoids that are tried


class RaceStudy(Study):
    """A classifier's plain score is one less the mean square of the doubt in each row's own class.

    The doubt is a sigmoid of the row's margin, with the slope that does best, so for two classes
    this is one less Brier's score. Accuracy ignores how narrowly a row was right or wrong, and
    so needs many more rows to tell two settings apart.

    A regression's is R squared once the errors' mean is removed, as `train` will remove it.
    """

    def score_margins(self, margins: np.ndarray, fold: int) -> np.ndarray:
        """By model, from the held rows' margins against their strongest rivals, (rows, models)."""
        doubts = (1 - np.tanh(margins[..., None] * (_SLOPES / 2))) / 2
        weights, totals = self.data.costs[self.splits[fold][1]], self.data.class_totals()
        commonest = max(0.5, totals.max() / totals.sum())
        balance = 4 * commonest * (1 - commonest)  # so that a gain on a rare class is not slight
        return 1 - np.average(doubts**2, 0, weights).min(axis=1) / balance

    def score_values(self, predicted: np.ndarray, fold: int) -> np.ndarray:
        """By model, from the held rows' predictions, (rows, models)."""
        held = self.splits[fold][1]
        y, weights = self.data.targets[held, None], self.data.weights[held]
        columns = np.hstack([y, predicted - y])
        variances = np.average((columns - np.average(columns, 0, weights)) ** 2, 0, weights)
        return 1 - variances[1:] / (variances[0] or 1.0)

    def _plain_scores(
        self, session: KernelSession, models: Sequence[Model], fold: int
    ) -> np.ndarray:
        held, classes = self.splits[fold][1], len(self.data.classes)
        if not classes:
            return self.score_values(decide_rows(session, models, held, lambda _, each: each), fold)
        slots = np.arange(classes - 1)

        def margins(rows: np.ndarray, decisions: np.ndarray) -> np.ndarray:
            own = self.data.targets[rows, None, None]
            by_model = decisions.reshape(len(rows), len(models), -1)
            against = np.take_along_axis(by_model, pairs_of(own, slots, classes), axis=2)
            return np.where(slots >= own, against, -against).min(axis=2)

        return self.score_margins(decide_rows(session, models, held, margins), fold)
