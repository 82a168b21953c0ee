"""Noticing when a fitted model's arrays are edited, in place or by assignment."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.layout import frozen
from widemargin.runtime.jit import compiled

LENT = "_lent"  # the attribute that names those which have been read or set


class Editable:
    """An array whose contents may change once a user has had it.

    Until then, predictions need not read it again to see whether they have.
    """

    def __set_name__(self, _: type, name: str) -> None:
        self._name = name

    def _lend(self, owner: Any) -> None:
        vars(owner)[LENT] = tuple(sorted({*vars(owner).get(LENT, ()), self._name}))

    def __get__(self, owner: Any, _: type | None = None) -> Any:
        if owner is None or self._name not in vars(owner):
            raise AttributeError(f"{self._name} is only available after fit")
        self._lend(owner)
        return vars(owner)[self._name]

    def __set__(self, owner: Any, value: Any) -> None:
        self._lend(owner)
        vars(owner)[self._name] = value

    def __delete__(self, owner: Any) -> None:
        del vars(owner)[self._name]


@compiled
def _mix(words: np.ndarray) -> int:
    total = np.uint64(0)
    for k in range(len(words)):
        word = (words[k] ^ (words[k] >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        total += (word ^ (word >> np.uint64(29))) * np.uint64(2 * k + 1)
    return np.int64(total)  # type: ignore[return-value]


def checksum(*arrays: Any) -> int:
    """Of the values of dense or sparse arrays, as fast as they can be read. Model files keep it."""
    parts = [(a.data, a.indices, a.indptr) if sp.issparse(a) else (a,) for a in arrays]
    sums = [_mix(frozen(p, np.float64).reshape(-1).view(np.uint64)) for some in parts for p in some]
    return int(_mix(frozen(np.array(sums, np.int64)).view(np.uint64)))
