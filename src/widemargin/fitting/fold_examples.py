"""One fold's examples: cut into `Subproblems`, and their solutions gathered into a model.

A plain fit is a single fold. `slots` describes where a model keeps each coefficient.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from widemargin.fitting.data import TrainingSet
from widemargin.fitting.formulations.base import Fitted, Subproblems
from widemargin.fitting.merged_rows import MergedRows, ranges
from widemargin.fitting.model import Model
from widemargin.fitting.slots import pair_number, pairs_of
from widemargin.kernels.function import KernelFunction
from widemargin.kernels.gram import Gram
from widemargin.solvers.report import INTERCEPT, NORM

ClassRanges = tuple[
    range, range
]  # stands for each pair of a class in one with a later in the other

_GATHERED = 1 << 19  # coefficients at a time


class PairSolutions(NamedTuple):
    """The solutions of some class pairs. Examples whose coefficient is zero are left out."""

    pairs: np.ndarray
    report: np.ndarray
    C: np.ndarray
    examples: np.ndarray
    slots: np.ndarray
    fractions: np.ndarray
    kernel_values: int
    w: dict[int, Any]  # by pair
    sides: tuple[float, float]


def _joined(parts: Sequence[PairSolutions], name: str) -> np.ndarray:
    arrays = [getattr(part, name) for part in parts]
    return np.concatenate(arrays) if len(arrays) > 1 else arrays[0]


class PlacedSubproblems(NamedTuple):
    """Subproblems, and where their solutions belong in the model."""

    data: Subproblems
    pairs: np.ndarray  # by subproblem
    examples: np.ndarray  # by variable, as are the slots
    slots: np.ndarray

    def solved(self, fitted: Fitted, joined: Subproblems, place: int) -> PairSolutions:
        """This one's part of the solutions, given its `place` among those that were `joined`."""
        count = len(self.pairs)
        first, last, sharers = place * count, (place + 1) * count, len(fitted.report) // count
        fractions = fitted.fractions[joined.starts[first] : joined.starts[last]]
        kept, C = fractions.nonzero()[0], np.full(len(fitted.report), fitted.C)
        return PairSolutions(
            self.pairs,
            fitted.report[first:last],
            C[first:last],
            self.examples[kept].astype(np.int32),  # these two wait for every other pair
            self.slots[kept].astype(np.int16),
            fractions[kept],
            fitted.kernel_values // sharers,
            {int(self.pairs[p - first]): w for p, w in fitted.w.items() if first <= p < last},
            fitted.sides,
        )


class FoldExamples:
    """The examples of some data, with their coefficients in an earlier model if there is one."""

    def __init__(self, gram: Gram, data: TrainingSet, start: Model | None) -> None:
        self._labels = data.labels
        self._classes = len(data.class_weights)
        self._names = data.classes
        self._merged = merged = MergedRows(gram, data.targets, data.costs)
        self._own = self._labels[merged.rows]
        self.counts = np.bincount(self._own, minlength=self._classes)  # of examples
        self._start = None if start is None else self._by_example(start)

    def _by_example(self, start: Model) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A table of coefficients by slot, each example's column in it, and |w|^2 by pair.

        Rows that have changed class are forgotten.
        """
        owners = self._merged.owners_of(start.support)
        valid = (owners >= 0) & (self._own[owners] == np.arange(self._classes).repeat(start.counts))
        known, places = np.unique(owners[valid], return_inverse=True)
        table = np.zeros((len(known) + 1, len(start.coefficients)))
        np.add.at(table, places, start.coefficients.T[valid])
        columns = np.full(len(self._own), len(known))
        columns[known] = np.arange(len(known))
        return table.T, columns, start.report[:, NORM]

    def _pairs_between(self, spans: ClassRanges) -> tuple[np.ndarray, ...]:
        """The pairs and where each starts; and by variable, its example, slot and sign."""
        # Each pair is two segments of variables: its lower class, then its higher one.
        segments = np.array([(a, b) for a in spans[0] for b in spans[1] if a < b])
        firsts, lengths = self.counts.cumsum() - self.counts, self.counts[segments.ravel()]
        return (
            pair_number(segments[:, 0], segments[:, 1], self._classes),
            np.concatenate(([0], lengths.cumsum()[1::2])),
            ranges(firsts[segments.ravel()], lengths),
            (segments[:, ::-1] - (1, 0)).ravel().repeat(lengths),
            np.tile((1.0, -1.0), len(segments)).repeat(lengths),
        )

    def subproblems(self, spans: ClassRanges) -> PlacedSubproblems:
        """The pairs between two spans of classes, or the one problem of data that has none."""
        merged = self._merged
        if self._classes == 1:
            used = examples = np.arange(len(merged.rows))
            pairs, starts, slots = np.zeros(1, np.intp), np.array([0, len(used)]), 0 * used
            targets = merged.targets
        else:
            pairs, starts, examples, slots, targets = self._pairs_between(spans)
            involved = np.array(sorted({*spans[0], *spans[1]}))
            used = ranges((self.counts.cumsum() - self.counts)[involved], self.counts[involved])
        members = examples if len(used) == len(merged.rows) else used.searchsorted(examples)
        data = Subproblems(merged.rows[used], starts, members, targets, merged.weights[examples])
        if self._start is not None:
            table, columns, norms = self._start
            data = data._replace(start=table[slots, columns[examples]], start_norms=norms[pairs])
        return PlacedSubproblems(data, pairs, examples, slots)

    def _by_row(self, parts: Sequence[PairSolutions]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each coefficient's training row and slot, and its value over C."""
        examples, slots, fractions = (_joined(parts, n) for n in ("examples", "slots", "fractions"))
        sources, rows, amounts = self._merged.spread(examples, fractions)
        if (sides := parts[0].sides) != (1, 1):
            amounts *= np.where(amounts < 0, *sides)
        return rows, slots[sources].astype(np.intp), amounts

    def gather(self, function: KernelFunction, parts: Sequence[PairSolutions]) -> Model:
        """The model whose pairs are in these parts, as yet with no vectors and no w."""
        labels, classes = self._labels, self._classes
        pairs, report, C = (_joined(parts, name) for name in ("pairs", "report", "C"))
        order = pairs.argsort()
        report, C = report[order], C[order]
        # With many classes, the work on all coefficients at once would be many times the model.
        step = _GATHERED * len(parts) // (sum(len(part.slots) for part in parts) + 1) + 1
        lots = [parts[first : first + step] for first in range(0, len(parts), step)]
        used = np.zeros(len(labels), bool)
        for lot in lots:
            last = self._by_row(lot)  # kept, since there is seldom more than one
            used[last[0]] = True
        support = used.nonzero()[0]
        support = support[labels[support].argsort(kind="stable")]
        places = np.empty(len(labels), np.intp)
        places[support] = np.arange(len(support))
        coefficients = np.zeros((max(1, classes - 1), len(support)))
        for rows, slots, amounts in chain([last], map(self._by_row, lots[:-1])):
            own = pairs_of(labels[rows], slots, classes) if classes > 2 else 0
            coefficients[slots, places[rows]] = amounts * C[own]
        return Model(
            function,
            support,
            np.bincount(labels[support], minlength=classes),
            coefficients,
            report[:, INTERCEPT].copy(),
            classes=self._names,
            has_weight=self.counts > 0,
            report=report,
            C=C,
            kernel_values=sum(part.kernel_values for part in parts),
        )
