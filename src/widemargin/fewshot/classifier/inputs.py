"""Lists of inputs, and torch data sets, which are read once and an item at a time."""

import copy
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sized
from itertools import chain, islice
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

VIEWS = 4  # augmented ones of each example; each costs a pass through the encoder

Augment = Callable[[Any], Any] | None


def is_dataset(X: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(X, torch.utils.data.Dataset)


def _is_stream(X: Any) -> bool:
    return isinstance(X, sys.modules["torch"].utils.data.IterableDataset)


class Inputs:
    """One pass over inputs. A data set's items may be (input, label); the labels are then noted."""

    def __init__(self, X: Any) -> None:
        self.labels: list[Any] = []
        self.count: int | None
        if is_dataset(X):
            self.count = len(X) if isinstance(X, Sized) else None
            items = iter(X) if _is_stream(X) else map(X.__getitem__, range(len(X)))
            self._rest: Iterator[Any] = map(self._input_of, items)
            self.seen = list(islice(self._rest, 1))  # the inputs that have been read ahead
            if self.seen and isinstance(self.seen[0], str | os.PathLike):  # these are small
                self.seen += self._rest
        else:
            self.seen, self._rest = _as_list(X), iter(())
            self.count = len(self.seen)
        if not self.seen:
            raise ValueError("There are no images or texts.")

    @classmethod
    def of(cls, X: Any) -> "Inputs":
        return X if isinstance(X, cls) else cls(X)

    def _input_of(self, item: Any) -> Any:
        if not isinstance(item, tuple | list):
            return item
        if len(item) > 1:
            label = item[1]
            self.labels.append(label.tolist() if hasattr(label, "tolist") else label)
        return item[0]

    def __iter__(self) -> Iterator[Any]:
        return chain(self.seen, self._rest)


def _as_list(X: Any) -> list[Any]:
    if isinstance(X, str | os.PathLike) or not hasattr(X, "__iter__"):
        raise ValueError("Pass a list of images or texts, even if there is only one.")
    if hasattr(X, "columns"):  # a data frame, which would iterate over its names
        if X.shape[1] != 1:
            raise ValueError(f"Pass one column of images or texts; got {X.shape[1]}.")
        X = np.asarray(X)[:, 0]
    return list(X)


def as_rows(X: Any) -> tuple[Any, list[Any] | None]:
    """A data set of feature vectors as an array, with any labels. Anything else is unchanged."""
    if not is_dataset(X):
        return X, None
    rows = Inputs(X)
    return np.stack([np.asarray(row) for row in rows]), rows.labels or None


def with_views(items: Iterable[Any], augment: Augment) -> Iterator[Any]:
    """Each item and then its augmented views, made from copies in case `augment` works in place."""
    for item in items:
        yield item
        if augment is not None:
            for _ in range(VIEWS):
                if (view := augment(copy.deepcopy(item))) is None:
                    raise ValueError("`augment` must return the changed input; it returned None.")
                yield view


def sample(X: Any, most: int) -> Any:
    """At most so many inputs: evenly spread or, of a stream, the first."""
    if is_dataset(X) and _is_stream(X):
        return list(islice(Inputs(X), most))
    if isinstance(X, str) or not isinstance(X, Sized) or hasattr(X, "nnz") or len(X) <= most:
        return X
    rows = np.linspace(0, len(X) - 1, most).astype(int).tolist()
    return (
        sys.modules["torch"].utils.data.Subset(X, rows)
        if is_dataset(X)
        else _safe_indexing(X, rows)
    )
