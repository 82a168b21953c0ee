"""Finding rows that are exactly equal."""

import numpy as np

from widemargin.kernels.panels import DenseRows, SparseRows
from widemargin.runtime.jit import by_type, compiled, helper, reduction


@reduction
def _dense_key(source: DenseRows, i: int, mixers: np.ndarray) -> float:
    key = 0.0
    for k in range(len(source.shift)):
        key += (source.values[i, k] - source.shift[k]) * mixers[k]
    return key


@helper
def _sparse_key(source: SparseRows, i: int, mixers: np.ndarray) -> float:
    key = 0.0
    for entry in range(source.starts[i], source.starts[i + 1]):
        key += source.values[np.uintp(entry)] * mixers[source.features[np.uintp(entry)]]
    return key


@helper
def _dense_equal(source: DenseRows, i: int, j: int) -> bool:
    same = True
    for k in range(len(source.shift)):
        same &= source.values[i, k] == source.values[j, k]
    return same


@helper
def _sparse_equal(source: SparseRows, i: int, j: int) -> bool:
    values, features, starts = source
    a, b, count = starts[i], starts[j], starts[i + 1] - starts[i]
    same = count == starts[j + 1] - b
    for k in range(count if same else 0):
        same &= (values[a + k] == values[b + k]) & (features[a + k] == features[b + k])
    return same


_key = by_type({DenseRows: _dense_key, SparseRows: _sparse_key})
_equal = by_type({DenseRows: _dense_equal, SparseRows: _sparse_equal})


@compiled
def _find(
    source: DenseRows | SparseRows, mixers: np.ndarray, table: np.ndarray, out: np.ndarray
) -> None:
    for i in range(len(out)):
        bits = np.float64(_key((source, i, mixers))).view(np.uint64)
        slot = np.intp((bits * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(24))
        out[i] = i
        # A few probes bound the time on any data; a duplicate that is missed only costs speed.
        for probe in range(slot, slot + 8):
            at = probe & (len(table) - 1)
            if table[at] < 0:
                table[at] = i
                break
            if _equal((source, i, table[at])):
                out[i] = table[at]
                break


def representatives(source: DenseRows | SparseRows, count: int, width: int) -> np.ndarray:
    """For each of `count` rows, the first that was found to equal it."""
    out = np.empty(count, np.intp)
    table = np.full(4 << count.bit_length(), -1, np.intp)
    _find(source, np.random.default_rng(0).random(width), table, out)
    return out
