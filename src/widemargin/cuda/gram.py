"""The card's side of the seam: a Gram matrix that also solves blocks, and an expansion."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

import numpy as np
import torch

from widemargin.cuda import launches
from widemargin.cuda.batcher import Batcher
from widemargin.cuda.launches import Source
from widemargin.cuda.rows import Packer, representatives, upload
from widemargin.kernels.base import KernelFunction, Precision, Terms, tile_width
from widemargin.runtime.team import Team
from widemargin.solvers.card import Card, Product, Steps

_ROUNDING = 4  # tensor cores truncate their sums, where a processor rounds
_VALUES_PER_CALL = 1 << 35  # between chances to notice Ctrl-C
_STORED_PER_LAUNCH = 1 << 27  # values that any card is taken to have room for
_BATCHER = Batcher()  # for the whole process, since Triton's interpreter allows one thread only


def _using(card: torch.device) -> AbstractContextManager[Any]:
    """Triton launches on the calling thread's current card."""
    return torch.cuda.device(card) if card.type == "cuda" else nullcontext()


def free_bytes(card: torch.device) -> int:
    if card.type != "cuda":
        return 1 << 31
    cached = torch.cuda.memory_reserved(card) - torch.cuda.memory_allocated(card)
    return torch.cuda.mem_get_info(card)[0] + cached


def _launches(sizes: Sequence[int], card: torch.device) -> Iterator[slice]:
    """Runs of jobs that one launch can take, given how many values each stores."""
    first = total = 0
    room = _STORED_PER_LAUNCH if sum(sizes) <= _STORED_PER_LAUNCH else free_bytes(card) // 16
    for number, size in enumerate(sizes):
        full = total + size > room or number - first == launches.MOST_JOBS
        if full and number > first:
            yield slice(first, number)
            first, total = number, 0
        total += size
    if len(sizes):
        yield slice(first, len(sizes))


class CardGram(Card):
    """See `Card`. The float32 matrix is computed once and kept, if it leaves room to work."""

    def __init__(self, function: KernelFunction, X: Any, card: torch.device) -> None:
        packer = Packer(function, card)
        packed, norms = packer.pack(X)
        self._card, self._exact = card, Source(packed, packed, *packer.formula[:2])
        self.magnitudes = _ROUNDING * function.magnitudes(norms.cpu().numpy())
        self.fastest: Precision = np.float32
        self.seconds_per_value = 2e-12 + 2e-14 * X.shape[1]

    @cached_property
    def _quick(self) -> Source:
        packed, n = self._exact.left.single(), len(self.magnitudes)
        source = self._exact._replace(left=packed, right=packed)
        if 4 * n * n > 0.7 * free_bytes(self._card) - 8 * _STORED_PER_LAUNCH:
            return source
        try:
            matrix, _ = launches.tiles(source, [np.arange(n)], [np.arange(n)])
        except torch.OutOfMemoryError:  # the free memory was in pieces, or another process took it
            return source
        return Source.stored(matrix.view(n, n))

    def _source(self, precision: Precision) -> Source:
        return self._quick if precision is np.float32 else self._exact

    def _tiles(self, precision: Precision, jobs: Sequence[np.ndarray]) -> list[np.ndarray]:
        with _using(self._card):
            source = self._source(precision)
            return [launches.tiles(source, [rows], [rows])[0].cpu().numpy() for rows in jobs]

    def _products(self, precision: Precision, jobs: Sequence[Product]) -> list[np.ndarray]:
        with _using(self._card):
            source, sums = self._source(precision), []
            for part in _launches([16 * len(job.rows) for job in jobs], self._card):
                sums += launches.products(source, *zip(*jobs[part], strict=True))
            return sums

    def _steps(self, precision: Precision, groups: int, jobs: Sequence[Steps]) -> list[int]:
        with _using(self._card):
            source, counts = self._source(precision), []
            for part in _launches([len(job.rows) ** 2 for job in jobs], self._card):
                counts += launches.smo(source, groups, *zip(*jobs[part], strict=True))
            return counts

    def tile(self, rows: np.ndarray, precision: Precision, team: Team) -> np.ndarray:
        n = len(rows)
        out = np.zeros((n, tile_width(n, precision)), precision)
        out[:, :n] = _BATCHER.run(self._tiles, (precision,), [rows])[0].reshape(n, n)
        return out

    def product(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        weights: np.ndarray,
        precision: Precision,
        team: Team,
    ) -> np.ndarray:
        sums = []
        for part in np.array_split(rows, len(rows) * len(columns) // _VALUES_PER_CALL + 1):
            team.checkpoint()
            sums += self.products([Product(part, columns, weights)], precision)
        return np.concatenate(sums)

    def products(self, jobs: Sequence[Product], precision: Precision) -> list[np.ndarray]:
        return list(_BATCHER.run(self._products, (precision,), jobs))

    def step(self, jobs: Sequence[Steps], groups: int, precision: Precision) -> list[int]:
        return list(_BATCHER.run(self._steps, (precision, groups), jobs))

    def representatives(self) -> np.ndarray:
        return self._representatives.copy()

    @cached_property
    def _representatives(self) -> np.ndarray:
        return representatives(self._exact.left.values)


class CardExpansion:
    """See `Expansion`. The support vectors stay on the card, for every call."""

    def __init__(
        self, function: KernelFunction, vectors: Any, weights: Terms, card: torch.device
    ) -> None:
        self._packer = Packer(function, card)
        self._vectors, norms = self._packer.pack(vectors)
        self.magnitudes = function.magnitudes(norms.cpu().numpy())
        terms = weights.matrix().T.tocoo()
        places, values = upload(np.array(terms.coords, np.int64), card), upload(terms.data, card)
        self._weights = torch.sparse_coo_tensor(places, values, terms.shape, check_invariants=True)
        small = np.prod(terms.shape) <= _STORED_PER_LAUNCH
        self._weights = self._weights.to_dense() if small else self._weights.coalesce()

    def _sums(self, pieces: Sequence[Any]) -> list[np.ndarray]:
        columns, sums = np.arange(len(self.magnitudes)), []
        with _using(self._packer.card):
            for X in pieces:
                source = Source(self._vectors, self._packer.pack(X)[0], *self._packer.formula[:2])
                values = launches.tiles(source, [columns], [np.arange(X.shape[0])])[0]
                sums.append((self._weights @ values.view(len(columns), -1)).T.cpu().numpy())
        return sums

    def __call__(self, X: Any, team: Team, threshold: float | None = None) -> np.ndarray:
        step = _STORED_PER_LAUNCH // max(self._vectors.values.shape) + 1
        pieces = [X[first : first + step] for first in range(0, X.shape[0], step)]
        return np.ascontiguousarray(np.concatenate(_BATCHER.run(self._sums, (), pieces)))
