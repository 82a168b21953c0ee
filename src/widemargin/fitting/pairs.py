"""One-vs-one: cutting the class pairs into batches, and gathering their answers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, cast

import numpy as np

from widemargin.fitting.classification import Batch, Formulation
from widemargin.fitting.examples import Examples, ranges
from widemargin.fitting.kernel_training import KernelTraining, Model, Start
from widemargin.fitting.slots import pair_number, pairs_of
from widemargin.kernels.base import Gram
from widemargin.kernels.classes import ClassSquares, PairGram
from widemargin.kernels.fused import FusedGram
from widemargin.solvers import direct
from widemargin.solvers.card import MAX_VARIABLES, Card
from widemargin.solvers.solver import Solver, largest_block

Runs = tuple[range, range]

_GATHERED = 1 << 19  # coefficients at a time
_CARD_BATCH = 1 << 21  # variables


def _runs(sizes: list[int], most: int) -> list[range]:
    """Runs of classes, such that any two have at most `most` rows, unless one class is larger."""
    if sum(sizes) <= most:
        return [range(len(sizes))]
    runs, first, rows = [], 0, 0
    for label, size in enumerate(sizes):
        if label > first and rows + size > most // 2:
            runs.append(range(first, label))
            first, rows = label, 0
        rows += size
    return [*runs, range(first, len(sizes))]


def _by_example(start: Start, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    """Each example's column in a table of coefficients. Rows that changed class are forgotten."""
    owners = examples.owners_of(start.support)
    valid = (owners >= 0) & (
        examples.labels[owners] == np.arange(len(start.counts)).repeat(start.counts)
    )
    known, places = np.unique(owners[valid], return_inverse=True)
    table = np.zeros((len(known) + 1, len(start.coefficients)))
    np.add.at(table, places, start.coefficients.T[valid])
    columns = np.full(len(examples.rows), len(known))
    columns[known] = np.arange(len(known))
    return columns, table.T


class _Piece(NamedTuple):
    """The answers for some pairs. Examples whose coefficient is zero are left out."""

    pairs: np.ndarray
    report: np.ndarray
    bounds: np.ndarray
    members: np.ndarray
    slots: np.ndarray
    fills: np.ndarray
    kernel_values: int
    normals: dict[int, Any]


class _Pairs:
    """The class pairs under one weighting of the rows."""

    def __init__(
        self, gram: Gram, labels: np.ndarray, weights: np.ndarray, classes: int, start: Start | None
    ) -> None:
        self._labels, self._classes, self._start = labels, classes, start
        self._examples = Examples(gram, labels, weights)
        self.counts = np.bincount(self._examples.labels, minlength=classes)
        self._firsts = self.counts.cumsum() - self.counts
        if start is not None:
            self._columns, self._table = _by_example(start, self._examples)

    def pose(self, runs: Runs) -> tuple[Batch, np.ndarray, np.ndarray, np.ndarray]:
        """A batch; by problem, its pair; and by variable, its example and its slot."""
        examples, start, counts, firsts = self._examples, self._start, self.counts, self._firsts
        # Each pair is two segments of variables: its lower class, then its higher one.
        segments = np.array([(a, b) for a in runs[0] for b in runs[1] if a < b])
        pairs, own = pair_number(segments[:, 0], segments[:, 1], self._classes), segments.ravel()
        lengths = counts[own]
        members = ranges(firsts[own], lengths)
        slots = (segments[:, ::-1] - (1, 0)).ravel().repeat(lengths)
        involved = np.array(sorted({*runs[0], *runs[1]}))
        used = ranges(firsts[involved], counts[involved])
        batch = Batch(
            rows=examples.rows[used],
            starts=np.concatenate(([0], lengths.cumsum()[1::2])),
            members=used.searchsorted(members),
            signs=np.tile((1.0, -1.0), len(pairs)).repeat(lengths),
            weights=examples.weights[members],
            start=None if start is None else self._table[slots, self._columns[members]],
            start_norms=None if start is None else start.norms[pairs],
        )
        return batch, pairs, members.astype(np.int32), slots.astype(np.int16)

    def gather(self, training: KernelTraining, pieces: Sequence[_Piece]) -> Model:
        labels, classes = self._labels, self._classes
        pairs, report, bounds = (np.concatenate([piece[i] for piece in pieces]) for i in range(3))
        order = pairs.argsort()
        report, bounds = report[order], bounds[order]
        normals = {pair: w for piece in pieces for pair, w in piece.normals.items()}

        def spread(some: Sequence[_Piece]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            members, slots, fills = map(np.concatenate, list(zip(*some, strict=True))[3:6])
            source, rows, amounts = self._examples.spread(members, fills)
            return rows, slots[source].astype(np.intp), amounts

        # With many classes, the work on all coefficients at once would be many times the model.
        step = _GATHERED * len(pieces) // (sum(len(piece.fills) for piece in pieces) + 1) + 1
        lots = [pieces[first : first + step] for first in range(0, len(pieces), step)]
        used = np.zeros(len(labels), bool)
        for lot in lots:
            used[(last := spread(lot))[0]] = True
        support = used.nonzero()[0]
        support = support[labels[support].argsort(kind="stable")]
        places = np.empty(len(labels), np.intp)
        places[support] = np.arange(len(support))
        coefficients = np.zeros((classes - 1, len(support)))
        for rows, slots, amounts in chain([last], map(spread, lots[:-1])):
            own = pairs_of(labels[rows], slots, classes)
            coefficients[slots, places[rows]] = amounts * bounds[own]
        counts = np.bincount(labels[support], minlength=classes)
        values = sum(piece.kernel_values for piece in pieces)
        return training.model(support, counts, coefficients, report, bounds, values, normals)


def _solve_part(
    path: Sequence[Formulation],
    weightings: Sequence[_Pairs],
    squares: ClassSquares | None,
    solver: Solver,
    part: tuple[Runs, range],
) -> list[list[_Piece]]:
    """By step of the path and by weighting, the answers for the pairs between two runs."""
    posed = [weightings[index].pose(part[0]) for index in part[1]]
    batch = Batch.join([each[0] for each in posed])
    if squares is not None and len(batch.rows) <= solver.limits.max_block:
        solver = replace(solver, gram=PairGram(cast(FusedGram, solver.gram), squares))

    def step(solve: Formulation, solver: Solver) -> list[_Piece]:
        fills, C, report, values, normals = solve(solver, batch)
        bounds, pieces = np.full(len(report), C), []
        for index, (_, pairs, members, slots) in enumerate(posed):
            first, last = index * len(pairs), (index + 1) * len(pairs)
            own = fills[batch.starts[first] : batch.starts[last]]
            kept = own.nonzero()[0]
            found = {int(pairs[p - first]): w for p, w in normals.items() if first <= p < last}
            answers = report[first:last], bounds[first:last], members[kept], slots[kept], own[kept]
            pieces.append(_Piece(pairs, *answers, values // len(posed), found))
        return pieces

    return solver.walk([partial(step, solve) for solve in path])


def fit_pairs(
    training: KernelTraining,
    path: Sequence[Formulation],
    labels: np.ndarray,
    weights: Sequence[np.ndarray],
    classes: int,
    start: Start | None = None,
    share: float = 1.0,
) -> list[list[Model]]:
    """Train every pair, for each weighting of the rows and then each formulation of the `path`.

    A path is one formulation, or soft margins whose C rises; it is cut short if time runs out.
    This is `share` of the fit's work.
    """
    weightings = [_Pairs(training.gram, labels, each, classes, start) for each in weights]
    sizes = np.maximum.reduce([each.counts for each in weightings]).tolist()
    # The pairs between two runs are a batch; so are their folds, up to `shared` rows.
    most, shared = direct.MAX_ROWS, 0.8 * direct.MAX_SHARED_ROWS
    room = min(direct.MAX_SHARED_ROWS, largest_block(training.memory))
    if 2 * max(sizes) <= most < sum(sizes) <= room:
        most = sum(sizes)  # small pairs would spend their time in Python, on tiles that overlap
    if isinstance(training.gram, Card) and 2 * max(sizes) <= MAX_VARIABLES:
        most = shared = max(MAX_VARIABLES, _CARD_BATCH // (classes * len(weights)))
    runs, everyone = _runs(sizes, most), range(len(weights))
    parts, part_sizes = [], []
    for a, b in ((a, b) for i, a in enumerate(runs) for b in runs[i:] if a.start + 1 < b.stop):
        size = sum(sizes[label] for label in {*a, *b})
        for group in (
            [range(index, index + 1) for index in everyone] if size > shared else [everyone]
        ):
            parts.append(((a, b), group))
            part_sizes.append(size)
    side, spare = largest_block(training.memory), training.memory / 2
    squares = ClassSquares.if_they_pay(training.gram, labels, len(weights), side, spare)
    task = partial(_solve_part, path, weightings, squares)
    held = 0 if squares is None else squares.nbytes
    results = training.solve(task, parts, part_sizes, share, held)

    pieces: list[list[list[_Piece]]] = [[[] for _ in min(results, key=len)] for _ in everyone]
    for (_, group), steps in zip(parts, results, strict=True):
        for place, index in enumerate(group):
            for gathered, step in zip(pieces[index], steps, strict=False):
                gathered.append(step[place])
    first = pieces[0][0]  # it pays for the squares, of which half is computed
    first[0] = first[0]._replace(kernel_values=first[0].kernel_values + held // 16)
    return [
        [weighting.gather(training, step) for step in steps]
        for weighting, steps in zip(weightings, pieces, strict=True)
    ]
