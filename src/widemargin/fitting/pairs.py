"""One-vs-one: cutting the class pairs into batches, and gathering their answers."""

import numpy as np

from widemargin.fitting.classification import Batch, Formulation
from widemargin.fitting.examples import Examples, ranges
from widemargin.fitting.kernel_training import KernelTraining, Model, Start
from widemargin.fitting.slots import pair_number, pairs_of
from widemargin.solvers import direct
from widemargin.solvers.problem import REPORT_COLUMNS
from widemargin.solvers.solver import Solver


def _runs(sizes: list[int]) -> list[range]:
    """Runs of classes small enough that the pairs between two of them can share one tile."""
    if sum(sizes) <= direct.MAX_ROWS:
        return [range(len(sizes))]
    runs, first, rows = [], 0, 0
    for label, size in enumerate(sizes):
        if label > first and rows + size > direct.MAX_ROWS // 2:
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


def fit_pairs(
    training: KernelTraining,
    solve: Formulation,
    labels: np.ndarray,
    weights: np.ndarray,
    classes: int,
    start: Start | None = None,
    share: float = 1.0,
) -> Model:
    """Train every pair with `solve`. This is `share` of the fit's work."""
    examples = Examples(training.gram, labels, weights)
    counts = np.bincount(examples.labels, minlength=classes)
    firsts, sizes = counts.cumsum() - counts, counts.tolist()
    if start is not None:
        columns, table = _by_example(start, examples)
    report = np.empty((classes * (classes - 1) // 2, REPORT_COLUMNS))
    bounds, normals = np.empty(len(report)), dict[int, np.ndarray]()

    def solve_between(solver: Solver, runs: tuple[range, range]) -> tuple[np.ndarray, ...]:
        # Each pair is two segments of variables: its lower class, then its higher one.
        segments = np.array([(a, b) for a in runs[0] for b in runs[1] if a < b])
        pairs, own = pair_number(segments[:, 0], segments[:, 1], classes), segments.ravel()
        lengths = counts[own]
        members = ranges(firsts[own], lengths)
        slots = (segments[:, ::-1] - (1, 0)).ravel().repeat(lengths)
        starts = np.concatenate(([0], lengths.cumsum()[1::2]))
        involved = np.array(sorted({*runs[0], *runs[1]}))
        used = ranges(firsts[involved], counts[involved])
        batch = Batch(
            rows=examples.rows[used],
            starts=starts,
            members=used.searchsorted(members),
            signs=np.tile((1.0, -1.0), len(pairs)).repeat(lengths),
            weights=examples.weights[members],
            start=None if start is None else table[slots, columns[members]],
            start_norms=None if start is None else start.norms[pairs],
        )
        answers = solve(solver, batch)
        report[pairs], bounds[pairs] = answers.report, answers.bounds
        normals.update({int(pairs[problem]): w for problem, w in answers.normals.items()})
        kept = answers.fills.nonzero()[0]
        return members[kept], slots[kept], answers.fills[kept], np.array([answers.kernel_values])

    runs = _runs(sizes)
    parts = [(a, b) for i, a in enumerate(runs) for b in runs[i:] if a.start + 1 < b.stop]
    part_sizes = [sum(sizes[label] for label in {*a, *b}) for a, b in parts]
    results = training.solve(solve_between, parts, part_sizes, share)
    members, slots, fills, kernel_values = map(np.concatenate, zip(*results, strict=True))

    source, rows, amounts = examples.spread(members, fills)
    slots, keys = slots[source], labels[rows] * len(labels) + rows
    support = np.unique(keys)
    coefficients = np.zeros((classes - 1, len(support)))
    scale = bounds[pairs_of(labels[rows], slots, classes)]
    coefficients[slots, support.searchsorted(keys)] = amounts * scale
    support_labels, support = np.divmod(support, len(labels))
    counts = np.bincount(support_labels, minlength=classes)
    return training.model(
        support, counts, coefficients, report, bounds, int(kernel_values.sum()), normals
    )
