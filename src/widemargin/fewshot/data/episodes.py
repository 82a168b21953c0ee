"""Labelled examples, and the episodes drawn from them."""

import warnings
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

_MOST_CHANNELS = 4


class Episodes(NamedTuple):
    """Indices of examples. The label of an example is its place along `ways`."""

    support: np.ndarray  # (episodes, ways, shots)
    query: np.ndarray  # (episodes, ways, queries)


def _check_layout(examples: Any) -> None:
    if isinstance(examples, np.ndarray) and examples.dtype.kind not in "biuf":
        raise ValueError(f"Examples must be numbers, all of one shape; got {examples.dtype}.")
    if examples.ndim != 4:
        return
    first, height, last = examples.shape[1:]
    if examples.dtype == np.uint8 and last > _MOST_CHANNELS >= first:
        raise ValueError(
            f"uint8 images must be (count, height, width, channels); got {examples.shape}. "
            "Pass examples.transpose(0, 2, 3, 1)."
        )
    if examples.dtype != np.uint8 and last in (1, 3) and min(first, height) > _MOST_CHANNELS:
        raise ValueError(
            f"{examples.dtype} images reach the network as they are, so they must be (count, "
            f"channels, height, width); got {examples.shape}. Move the channels, or pass uint8."
        )


@dataclass(frozen=True, eq=False)
class Dataset:
    """Examples by class. Make one with `from_arrays`, `from_torch` or `load_images`.

    Attributes
    ----------
    examples : array or LazyExamples
        Images are uint8 of shape (count, height, width, channels).
    labels : ndarray
        Each example's index into `names`.
    names : tuple of str
        The classes.

    Examples
    --------
    >>> from widemargin import fewshot
    >>> data = fewshot.Dataset.from_arrays([[0], [1], [8], [9]], ["cat", "cat", "dog", "dog"])
    >>> data.names, data.episodes(100, ways=2, shots=1, queries=1).support.shape
    (('cat', 'dog'), (100, 2, 1))
    """

    examples: Any
    labels: np.ndarray
    names: tuple[str, ...]

    @classmethod
    def from_arrays(cls, examples: ArrayLike, labels: ArrayLike) -> Self:
        """Labels may be numbers or names."""
        return cls._labelled(np.asarray(examples), labels)

    @classmethod
    def from_torch(cls, source: Any, labels: ArrayLike | None = None) -> Self:
        """A torch `Dataset` of (input, label) pairs. Inputs are read when needed, and never kept.

        Without `labels`, they are the source's `targets`, or else are read in one pass. Tensors
        reach the network as they are, but for uint8 images, which are treated as Pillow's are.
        """
        from widemargin.fewshot.data import lazy

        if not (hasattr(source, "__len__") and hasattr(source, "__getitem__")):
            raise ValueError(
                f"Episodes need a data set with a length and indices; got {type(source).__name__}."
            )
        examples = lazy.LazyExamples(source, np.arange(len(source)))
        return cls._labelled(examples, lazy.read_labels(source) if labels is None else labels)

    @classmethod
    def of(cls, data: Any) -> Self:
        """`data` itself, or a torch `Dataset` through `from_torch`."""
        return data if isinstance(data, cls) else cls.from_torch(data)

    @classmethod
    def _labelled(cls, examples: Any, labels: ArrayLike) -> Self:
        labels = np.asarray(labels)
        if labels.shape != examples.shape[:1]:
            raise ValueError(
                f"There are {len(examples)} examples, but the labels have shape {labels.shape}."
            )
        _check_layout(examples)
        names, labels = np.unique(labels, return_inverse=True)
        return cls(examples, labels, tuple(map(str, names)))

    @property
    def has_images(self) -> bool:
        return self.examples.ndim == 4 and self.examples.dtype == np.uint8

    def sample(self, count: int) -> Any:
        """At least `count` examples, or all, at even intervals."""
        return self.examples[:: max(1, len(self.labels) // count)]

    @cached_property
    def members(self) -> list[np.ndarray]:
        """The indices of each class's examples."""
        ends = np.bincount(self.labels, minlength=len(self.names)).cumsum()
        return np.split(np.argsort(self.labels, kind="stable"), ends[:-1])

    @cached_property
    def _large_enough(self) -> dict[int, np.ndarray]:
        return {}

    def usable(self, size: int, ways: int = 2) -> np.ndarray:
        """The classes with `size` examples, at least `ways` of them. Warns once of the rest."""
        if ways > len(self.names):
            raise ValueError(
                f"{ways}-way episodes need {ways} classes, but there are {len(self.names)}."
            )
        if len(self._large_enough.get(size, ())) < ways:
            sizes = np.bincount(self.labels, minlength=len(self.names))
            if len(small := np.flatnonzero(sizes < size)):
                others = f" {len(small) - 1:,} more classes are too small." * (len(small) > 1)
                fault = (
                    f"Class {self.names[small[0]]!r} has {sizes[small[0]]} examples, but the "
                    f"shots and queries of an episode need {size}.{others}"
                )
                if (left := len(sizes) - len(small)) < ways:
                    raise ValueError(f"{fault} That leaves {left:,}, and episodes need {ways}.")
                warnings.warn(f"{fault} Episodes use the other {left:,}.", stacklevel=3)
            self._large_enough[size] = np.flatnonzero(sizes >= size)
        return self._large_enough[size]

    def fingerprint(self) -> int:
        """Of the labels and examples. Lazy ones may be random, so only their shape counts."""
        stored = isinstance(self.examples, np.ndarray)
        content = np.ascontiguousarray(self.examples if stored else self.examples.shape)
        return zlib.crc32(content.data, zlib.crc32(self.labels.tobytes()))

    def select(self, names: Sequence[str]) -> Self:
        """The examples of these classes."""
        places = {name: place for place, name in enumerate(self.names)}
        if missing := [name for name in names if name not in places]:
            raise ValueError(f"The data has no class named {missing[0]!r}.")
        chosen = np.unique([places[name] for name in names]).astype(np.intp)
        kept = np.isin(self.labels, chosen)
        labels = np.searchsorted(chosen, self.labels[kept])
        stored = isinstance(self.examples, np.ndarray)
        examples = self.examples[kept] if stored else self.examples.subset(kept)
        return type(self)(examples, labels, tuple(self.names[c] for c in chosen))

    def turned(self) -> Self:
        """Each quarter turn of each class as a class of its own, as published for Omniglot."""
        if self.examples.ndim != 4 or self.examples.shape[1] != self.examples.shape[2]:
            raise ValueError("Only square images can be turned.")
        images = self.examples[:]
        return type(self)(
            np.concatenate([np.rot90(images, turns, (1, 2)) for turns in range(4)]),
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
        """Draw episodes. Within one, no class and no example comes twice.

        A class with fewer than `shots + queries` examples is left out, with a warning.
        """
        if ways < 2 or min(count, shots, queries) < 1:
            raise ValueError(
                "Episodes need at least 2 ways, 1 shot, 1 query and a count of 1; got "
                f"{ways} ways, {shots} shots, {queries} queries and a count of {count}."
            )
        size = shots + queries
        classes = self.usable(size, ways)
        random = np.random.default_rng(seed)
        drawn = np.empty((count, ways, size), np.intp)
        for episode in drawn:
            for way, label in enumerate(random.choice(classes, ways, replace=False)):
                episode[way] = random.choice(self.members[label], size, replace=False)
        return Episodes(drawn[..., :shots], drawn[..., shots:])
