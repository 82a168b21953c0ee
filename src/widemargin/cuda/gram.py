"""A Gram matrix and an expansion whose values are computed on the GPU."""

from contextlib import ExitStack
from functools import cached_property
from typing import Any

import numpy as np
import torch

from widemargin.cuda import card
from widemargin.cuda.launches import ValueSource
from widemargin.cuda.rows import Packer, representatives, upload
from widemargin.cuda.solving import CudaSolver
from widemargin.kernels.function import KernelFunction
from widemargin.kernels.gram import Gram, Precision, SparseWeights, tile_width
from widemargin.kernels.rounding import magnitudes
from widemargin.runtime import costs
from widemargin.runtime.threads import ThreadPool

_ROUNDING = 4  # tensor cores truncate their sums, where a processor rounds
_VALUES_PER_CALL = 1 << 35  # between chances to notice Ctrl-C
_STORED_PER_CALL = 1 << 25  # values of a prediction: 256 MB


class CudaGram(Gram):
    """See `Gram`. It holds the rows, and computes each value whenever that is needed."""

    accelerator: CudaSolver

    def __init__(self, function: KernelFunction, X: Any, gpu: torch.device) -> None:
        self.start_precision: Precision = np.float32
        self._gpu, self.seconds_per_value = gpu, costs.cuda_value(X.shape[1])
        self.accelerator = CudaSolver(gpu)
        packer, (n, width) = Packer(function, gpu), X.shape
        with ExitStack() as on_failure:
            on_failure.callback(self.accelerator.release)
            with card.explained_memory(gpu, f"{n:,} dense rows of {width:,} features"):
                packed, norms = packer.pack(X)
                exact, halves = ValueSource(packed, packed, *packer.formula[:2]), packed.halves()
            self.magnitudes = _ROUNDING * magnitudes(function, norms.cpu().numpy())
            self.accelerator.hold(exact, exact._replace(left=halves, right=halves), self.magnitudes)
            on_failure.pop_all()

    def tile(
        self, rows: np.ndarray, precision: Precision, pool: ThreadPool, corner: int = 0
    ) -> np.ndarray:
        n = len(rows)
        out = np.zeros((n, tile_width(n, precision)), precision)
        with card.own_stream(self._gpu):
            own = self._index(rows)
            out[:, :n] = self.accelerator.sources[precision].matrix(own, own).cpu().numpy()
        return out

    def _index(self, rows: Any) -> torch.Tensor:
        return upload(np.asarray(rows, np.int64), self._gpu)

    def product(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        weights: np.ndarray,
        precision: Precision,
        pool: ThreadPool,
    ) -> np.ndarray:
        if not (len(rows) and len(columns)):
            return np.zeros(len(rows))
        source, step = self.accelerator.sources[precision], _VALUES_PER_CALL // len(columns) + 1
        with card.own_stream(self._gpu):
            negated = upload(-np.asarray(weights, np.float64), self._gpu)
            arrays = self._index(rows), self._index(columns), negated, negated.new_zeros(len(rows))
            for first in range(0, len(rows), step):
                pool.checkpoint()
                height = min(step, len(rows) - first)
                job = self._index([[first, height, 0, len(columns)]])  # waits for the last part
                source.subtract_products(job, height, *arrays)
            return arrays[-1].cpu().numpy()

    def representatives(self) -> np.ndarray:
        return self._representatives.copy()

    @cached_property
    def _representatives(self) -> np.ndarray:
        with card.explained_memory(self._gpu):
            return representatives(self.accelerator.sources[np.float64].left.values)


class CudaExpansion:
    """See `Expansion`. The support vectors stay on the GPU, for every call."""

    def __init__(
        self, function: KernelFunction, vectors: Any, weights: SparseWeights, gpu: torch.device
    ) -> None:
        self._packer = Packer(function, gpu)
        self._vectors, norms = self._packer.pack(vectors)
        terms = weights.matrix().T.tocoo()
        places, values = upload(np.array(terms.coords, np.int64), gpu), upload(terms.data, gpu)
        self._weights = torch.sparse_coo_tensor(places, values, terms.shape, check_invariants=True)
        small = np.prod(terms.shape) <= _STORED_PER_CALL
        self._weights = self._weights.to_dense() if small else self._weights.coalesce()
        self.magnitudes = magnitudes(function, norms.cpu().numpy())

    def _sums(self, X: Any) -> np.ndarray:
        gpu, (packed, _) = self._packer.gpu, self._packer.pack(X)
        source = ValueSource(self._vectors, packed, *self._packer.formula[:2])
        rows, columns = (torch.arange(n, device=gpu) for n in (len(self.magnitudes), X.shape[0]))
        with card.launching_on(gpu):
            values = source.matrix(rows, columns)
        return (self._weights @ values).T.cpu().numpy()

    def __call__(self, X: Any, pool: ThreadPool) -> np.ndarray:
        step, sums = _STORED_PER_CALL // max(self._vectors.values.shape) + 1, []
        card.borrow_memory(self._packer.gpu)
        try:
            for first in range(0, X.shape[0], step):
                pool.checkpoint()
                sums.append(self._sums(X[first : first + step]))
        finally:
            card.return_memory(self._packer.gpu)
        return np.ascontiguousarray(np.concatenate(sums))
