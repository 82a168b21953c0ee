"""Labelled examples, and the episodes drawn from them."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike


class Episodes(NamedTuple):
    """Indices of examples. The label of an example is its place along `ways`."""

    support: np.ndarray  # (episodes, ways, shots)
    query: np.ndarray  # (episodes, ways, queries)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Examples by class. Images are uint8 of shape (count, height, width, channels)."""

    examples: np.ndarray
    labels: np.ndarray  # indices into `names`
    names: tuple[str, ...]

    @classmethod
    def from_arrays(cls, examples: ArrayLike, labels: ArrayLike) -> Self:
        """Labels may be numbers or names."""
        examples, labels = np.asarray(examples), np.asarray(labels)
        if labels.shape != examples.shape[:1]:
            raise ValueError(
                f"There are {len(examples)} examples, but the labels have shape {labels.shape}."
            )
        names, labels = np.unique(labels, return_inverse=True)
        return cls(examples, labels, tuple(map(str, names)))

    @cached_property
    def members(self) -> list[np.ndarray]:
        """The indices of each class's examples."""
        ends = np.bincount(self.labels, minlength=len(self.names)).cumsum()
        return np.split(np.argsort(self.labels, kind="stable"), ends[:-1])

    def fingerprint(self) -> int:
        return zlib.crc32(
            np.ascontiguousarray(self.examples).data, zlib.crc32(self.labels.tobytes())
        )

    def select(self, names: Sequence[str]) -> Self:
        """The examples of these classes."""
        places = {name: place for place, name in enumerate(self.names)}
        if missing := [name for name in names if name not in places]:
            raise ValueError(f"The data has no class named {missing[0]!r}.")
        chosen = np.unique([places[name] for name in names]).astype(np.intp)
        kept = np.isin(self.labels, chosen)
        labels = np.searchsorted(chosen, self.labels[kept])
        return type(self)(self.examples[kept], labels, tuple(self.names[c] for c in chosen))

    def turned(self) -> Self:
        """Each quarter turn of each class as a class of its own, as published for Omniglot."""
        if self.examples.ndim != 4 or self.examples.shape[1] != self.examples.shape[2]:
            raise ValueError("Only square images can be turned.")
        return type(self)(
            np.concatenate([np.rot90(self.examples, turns, (1, 2)) for turns in range(4)]),
            np.concatenate([self.labels + turns * len(self.names) for turns in range(4)]),
            (*self.names, *(f"{name} {angle}" for angle in (90, 180, 270) for name in self.names)),
        )

    def episodes(
        self,
        count: int,
        ways: int,
        shots: int,
        queries: int,
        seed: int | np.random.Generator = 0,
    ) -> Episodes:
        """Draw episodes. Within one, no class and no example comes twice."""
        if ways < 2 or min(count, shots, queries) < 1:
            raise ValueError(
                "Episodes need at least 2 ways, 1 shot, 1 query and a count of 1; got "
                f"{ways} ways, {shots} shots, {queries} queries and a count of {count}."
            )
        if ways > len(self.names):
            raise ValueError(
                f"{ways}-way episodes need {ways} classes, but there are {len(self.names)}."
            )
        size = shots + queries
        if small := [c for c, rows in enumerate(self.members) if len(rows) < size]:
            others = f" {len(small) - 1} other classes are also too small." * (len(small) > 1)
            raise ValueError(
                f"Class {self.names[small[0]]!r} has {len(self.members[small[0]])} examples, but "
                f"{shots} shots and {queries} queries need {size}.{others}"
            )
        random = np.random.default_rng(seed)
        drawn = np.empty((count, ways, size), np.intp)
        for episode in drawn:
            for way, label in enumerate(random.choice(len(self.names), ways, replace=False)):
                episode[way] = random.choice(self.members[label], size, replace=False)
        return Episodes(drawn[..., :shots], drawn[..., shots:])
