"""The training rows as the solver sees them: those without weight dropped, equal ones merged.

Equal rows with the same target act as one *example* with their total weight, so the solver need
not meet them twice.
"""

import numpy as np

from widemargin.kernels.gram import Gram
from widemargin.runtime.jit import compiled

_FEW_ROWS = 500  # looking for duplicates among so few takes longer than it saves


@compiled
def _fill_in_turn(
    examples: np.ndarray,
    fractions: np.ndarray,
    weights: np.ndarray,
    firsts: np.ndarray,
    shares: np.ndarray,
    sources: np.ndarray,
    places: np.ndarray,
    amounts: np.ndarray,
) -> int:
    size = 0
    for source in range(len(examples)):
        example, fraction = examples[source], fractions[source]
        left = np.inf if abs(fraction) == 1 else abs(fraction) * weights[example]
        for place in range(firsts[example], firsts[example + 1]):
            amount = shares[place] if shares[place] < left else left
            if amount > 0:
                sources[size], places[size] = source, place
                amounts[size] = amount if fraction > 0 else -amount
                left -= amount
                size += 1
    return size


class MergedRows:
    """`rows`, `targets` and `weights` by example; sorted by target, if those are classes."""

    def __init__(self, gram: Gram, targets: np.ndarray, weights: np.ndarray) -> None:
        n = len(targets)
        keys = gram.representatives() if n > _FEW_ROWS else np.arange(n)
        if targets.dtype.kind != "f":
            keys += targets * n
        elif n > _FEW_ROWS:  # quantities: the rows' own order is the best for memory
            keys = keys * n + np.unique(targets, return_inverse=True)[1]
        kept = weights.nonzero()[0]
        self._originals = kept[keys[kept].argsort(kind="stable")]
        keys, self._shares = keys[self._originals], weights[self._originals]
        self._firsts = np.concatenate(([True], keys[1:] != keys[:-1], [True])).nonzero()[0]
        self.rows = self._originals[self._firsts[:-1]]
        self.targets = targets[self.rows]
        self.weights = np.add.reduceat(self._shares, self._firsts[:-1])
        self._count = n

    def owners_of(self, rows: np.ndarray) -> np.ndarray:
        """For each of these rows, its example, or -1 if it has none."""
        owners = np.full(self._count + 1, -1)
        owners[self._originals] = np.arange(len(self.rows)).repeat(np.diff(self._firsts))
        return owners.take(rows, mode="clip")

    def spread(self, examples: np.ndarray, fractions: np.ndarray) -> tuple[np.ndarray, ...]:
        """Hand coefficients back to the rows, filling each in turn, for few support vectors.

        `fractions` are signed fractions of the examples' bounds. Returns, for each coefficient of a
        row: the place in `examples` that it came from, the row, and its fraction times its weight.
        """
        if len(self.rows) == len(self._originals):
            return np.arange(len(examples)), self.rows[examples], fractions * self.weights[examples]
        size = int(np.diff(self._firsts)[examples].sum())
        out = np.empty(size, np.intp), np.empty(size, np.intp), np.empty(size)
        size = _fill_in_turn(examples, fractions, self.weights, self._firsts, self._shares, *out)
        return out[0][:size], self._originals[out[1][:size]], out[2][:size]


def ranges(firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The runs firsts[i], firsts[i] + 1, ... of length counts[i], end to end."""
    ends = counts.cumsum()
    return (firsts - ends + counts).repeat(counts) + np.arange(ends[-1] if len(ends) else 0)
