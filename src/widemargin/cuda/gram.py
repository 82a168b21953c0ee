"""A Gram matrix and an expansion whose values are computed on the GPU."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

import numpy as np
import torch

from widemargin.cuda import launches
from widemargin.cuda.batcher import Batcher
from widemargin.cuda.launches import ValueSource
from widemargin.cuda.rows import Packer, representatives, upload
from widemargin.cuda.solving import CudaSolver, ProductJob, SmoJob
from widemargin.kernels.function import KernelFunction
from widemargin.kernels.gram import Gram, Precision, SparseWeights, tile_width
from widemargin.kernels.rounding import magnitudes
from widemargin.runtime import costs
from widemargin.runtime.threads import ThreadPool

_ROUNDING = 4  # tensor cores truncate their sums, where a processor rounds
_VALUES_PER_CALL = 1 << 35  # between chances to notice Ctrl-C
_STORED_PER_LAUNCH = 1 << 27  # values that any GPU is taken to have room for
_BATCHER = Batcher()  # for the whole process, since Triton's interpreter allows one thread only


def _using(gpu: torch.device) -> AbstractContextManager[Any]:
    """Triton launches on the calling thread's current GPU."""
    return torch.cuda.device(gpu) if gpu.type == "cuda" else nullcontext()


def free_bytes(gpu: torch.device) -> int:
    if gpu.type != "cuda":
        return 1 << 31
    cached = torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu)
    return torch.cuda.mem_get_info(gpu)[0] + cached


def _launches(sizes: Sequence[int], gpu: torch.device) -> Iterator[slice]:
    """Runs of jobs that one launch can take, given how many values each stores."""
    first = total = 0
    room = _STORED_PER_LAUNCH if sum(sizes) <= _STORED_PER_LAUNCH else free_bytes(gpu) // 16
    for number, size in enumerate(sizes):
        full = total + size > room or number - first == launches.MOST_JOBS
        if full and number > first:
            yield slice(first, number)
            first, total = number, 0
        total += size
    if len(sizes):
        yield slice(first, len(sizes))


class CudaGram(Gram):
    """See `Gram`. The float32 matrix is computed once and kept, if it leaves room to work."""

    def __init__(self, function: KernelFunction, X: Any, gpu: torch.device) -> None:
        packer = Packer(function, gpu)
        packed, norms = packer.pack(X)
        self._gpu, self._exact = gpu, ValueSource(packed, packed, *packer.formula[:2])
        self.magnitudes = _ROUNDING * magnitudes(function, norms.cpu().numpy())
        self.start_precision: Precision = np.float32
        self.seconds_per_value = costs.cuda_value(X.shape[1])

    @property
    def accelerator(self) -> CudaSolver:  # type: ignore[override]
        return CudaSolver(self.magnitudes, self.products, self.step)

    @cached_property
    def _quick(self) -> ValueSource:
        packed, n = self._exact.left.single(), len(self.magnitudes)
        source = self._exact._replace(left=packed, right=packed)
        if 4 * n * n > 0.7 * free_bytes(self._gpu) - 8 * _STORED_PER_LAUNCH:
            return source
        try:
            matrix, _ = launches.tiles(source, [np.arange(n)], [np.arange(n)])
        except torch.OutOfMemoryError:  # the free memory was in pieces, or another process took it
            return source
        return ValueSource.stored(matrix.view(n, n))

    def _source(self, precision: Precision) -> ValueSource:
        return self._quick if precision is np.float32 else self._exact

    def _tiles(self, precision: Precision, jobs: Sequence[np.ndarray]) -> list[np.ndarray]:
        with _using(self._gpu):
            source = self._source(precision)
            return [launches.tiles(source, [rows], [rows])[0].cpu().numpy() for rows in jobs]

    def _products(self, precision: Precision, jobs: Sequence[ProductJob]) -> list[np.ndarray]:
        with _using(self._gpu):
            source, sums = self._source(precision), []
            for part in _launches([16 * len(job.rows) for job in jobs], self._gpu):
                sums += launches.products(source, *zip(*jobs[part], strict=True))
            return sums

    def _steps(self, precision: Precision, groups: int, jobs: Sequence[SmoJob]) -> list[int]:
        with _using(self._gpu):
            source, counts = self._source(precision), []
            for part in _launches([len(job.rows) ** 2 for job in jobs], self._gpu):
                counts += launches.smo(source, groups, *zip(*jobs[part], strict=True))
            return counts

    def tile(
        self, rows: np.ndarray, precision: Precision, pool: ThreadPool, corner: int = 0
    ) -> np.ndarray:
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
        pool: ThreadPool,
    ) -> np.ndarray:
        sums = []
        for part in np.array_split(rows, len(rows) * len(columns) // _VALUES_PER_CALL + 1):
            pool.checkpoint()
            sums += self.products([ProductJob(part, columns, weights)], precision)
        return np.concatenate(sums)

    def products(self, jobs: Sequence[ProductJob], precision: Precision) -> list[np.ndarray]:
        return list(_BATCHER.run(self._products, (precision,), jobs))

    def step(self, jobs: Sequence[SmoJob], groups: int, precision: Precision) -> list[int]:
        return list(_BATCHER.run(self._steps, (precision, groups), jobs))

    def representatives(self) -> np.ndarray:
        return self._representatives.copy()

    @cached_property
    def _representatives(self) -> np.ndarray:
        return representatives(self._exact.left.values)


class CudaExpansion:
    """See `Expansion`. The support vectors stay on the GPU, for every call."""

    def __init__(
        self, function: KernelFunction, vectors: Any, weights: SparseWeights, gpu: torch.device
    ) -> None:
        self._packer = Packer(function, gpu)
        self._vectors, norms = self._packer.pack(vectors)
        self.magnitudes = magnitudes(function, norms.cpu().numpy())
        terms = weights.matrix().T.tocoo()
        places, values = upload(np.array(terms.coords, np.int64), gpu), upload(terms.data, gpu)
        self._weights = torch.sparse_coo_tensor(places, values, terms.shape, check_invariants=True)
        small = np.prod(terms.shape) <= _STORED_PER_LAUNCH
        self._weights = self._weights.to_dense() if small else self._weights.coalesce()

    def _sums(self, pieces: Sequence[Any]) -> list[np.ndarray]:
        columns, sums = np.arange(len(self.magnitudes)), []
        with _using(self._packer.gpu):
            for X in pieces:
                source = ValueSource(
                    self._vectors, self._packer.pack(X)[0], *self._packer.formula[:2]
                )
                values = launches.tiles(source, [columns], [np.arange(X.shape[0])])[0]
                sums.append((self._weights @ values.view(len(columns), -1)).T.cpu().numpy())
        return sums

    def __call__(self, X: Any, pool: ThreadPool, threshold: float | None = None) -> np.ndarray:
        step = _STORED_PER_LAUNCH // max(self._vectors.values.shape) + 1
        pieces = [X[first : first + step] for first in range(0, X.shape[0], step)]
        return np.ascontiguousarray(np.concatenate(_BATCHER.run(self._sums, (), pieces)))
