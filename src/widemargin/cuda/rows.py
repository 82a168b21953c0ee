"""Data on the GPU: the user's own tensor, and the rows as the kernels read them."""

from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
import torch

from widemargin.kernels.function import KernelFunction
from widemargin.kernels.preparation import by_column

_SAMPLE_ROWS = 1024
_CHUNK_ENTRIES = 1 << 25
_LARGEST_HALF = 2.0**14  # of a row's entries as float16, which overflows at four times this


def as_tensor(X: Any) -> torch.Tensor:
    """A dense tensor for any array that offers DLPack, on the same memory if it can be."""
    if isinstance(X, TensorRows):
        return X.tensor
    if isinstance(X, torch.Tensor):
        if X.layout != torch.strided:
            raise ValueError(
                f"A tensor must be dense, but this one is {X.layout}. Pass its `to_dense()`, or a "
                "sparse matrix of SciPy's."
            )
        return X.detach()
    # PyTorch aborts the process if DLPack gives it a negative stride.
    with suppress(BufferError, RuntimeError, TypeError):  # NumPy takes only what is on the host
        return upload(np.from_dlpack(X), torch.device("cpu"))
    return torch.from_dlpack(X.copy() if min(getattr(X, "strides", None) or [0]) < 0 else X)


def upload(values: np.ndarray, gpu: torch.device) -> torch.Tensor:
    # `torch.tensor` copies straight to the GPU, and takes read-only arrays without a warning.
    forwards = values.flags.c_contiguous and min(values.strides, default=0) >= 0
    return torch.tensor(values if forwards else values.copy(), device=gpu)


class TensorRows:
    """A user's tensor or CuPy array, with as much of NumPy's interface as the estimators use.

    Only `astype` and `np.asarray` bring values to the host.
    """

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor, self.shape, self.size = tensor, tuple(tensor.shape), tensor.numel()

    @classmethod
    def checked(cls, X: Any) -> Self:
        tensor = as_tensor(X)
        if tensor.ndim != 2 or not tensor.numel() or tensor.is_complex():
            raise ValueError(
                "X must be a real matrix with at least one row and one feature; got a "
                f"{tensor.dtype} tensor of shape {tuple(tensor.shape)}."
            )
        if not torch.isfinite(tensor).all():
            raise ValueError("Input X contains NaN or infinity.")
        return cls(tensor)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        index = rows if isinstance(rows, slice) else upload(rows, self.tensor.device).long()
        return type(self)(self.tensor[index])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.tensor.double().cpu().numpy(), dtype, order="C")

    def __dlpack__(self, **options: Any) -> Any:
        return self.tensor.__dlpack__(**options)

    def astype(self, dtype: Any, copy: bool = True) -> np.ndarray:
        return np.asarray(self, dtype)

    def squared_deviations(self) -> float:
        return float(self.tensor.double().var(correction=0)) * self.size


def _fill(out: torch.Tensor, X: Any) -> None:
    """Copy X into zeros. Values cross to the GPU in the form that they have."""
    gpu = out.device
    if sp.issparse(X):
        counts = upload(np.diff(X.indptr).astype(np.int64), gpu)
        rows = torch.repeat_interleave(counts, output_size=X.nnz)
        out[rows, upload(X.indices, gpu).long()] = upload(X.data, gpu).double()
    else:
        out.copy_(X.tensor if isinstance(X, TensorRows) else upload(X, gpu))


class Packed(NamedTuple):
    """Each row's u, as `kernels.panels` defines it; and as `terms`, its bias(u) and a factor.

    In float64, the factor is 1. For float32 work, u is the factor times the sum of two float16
    halves. Those hold 22 bits, and tensor cores multiply them twice as fast as TF32.
    """

    values: torch.Tensor  # (rows, features) or (rows, 2, features), padded with zeros
    terms: torch.Tensor  # (rows, 2)

    def halves(self) -> "Packed":
        rest = self.values.float()
        largest = torch.linalg.vector_norm(rest, torch.inf, dim=1, keepdim=True).clamp_(min=1e-30)
        factors = (largest / _LARGEST_HALF).log2_().ceil_().exp2_()
        halves = rest.new_empty((len(rest), 2, rest.shape[1]), dtype=torch.float16)
        halves[:, 0] = rest.div_(factors)
        halves[:, 1] = rest.sub_(halves[:, 0])
        return Packed(halves, torch.hstack([self.terms[:, :1].float(), factors]))


class Packer:
    """One kernel's shift and scale, chosen from the first rows that it packs."""

    def __init__(self, function: KernelFunction, gpu: torch.device) -> None:
        self.formula, self.gpu, self._function = function.formula, gpu, function
        self._shift: torch.Tensor | None = None

    def pack(self, X: Any) -> tuple[Packed, torch.Tensor]:
        """In float64; and |x - shift|^2 for each row."""
        n, width = X.shape
        padded = 16 if width <= 16 else width + -width % 32  # whole steps of the kernels' loops
        packed = torch.zeros((n, padded), dtype=torch.float64, device=self.gpu)
        _fill(values := packed[:, :width], X)
        if self._function.centred:
            if self._shift is None:
                sample = values[:: len(values) // _SAMPLE_ROWS + 1]  # `median` is not deterministic
                self._shift = sample.sort(dim=0).values[len(sample) // 2].clone()
            values -= self._shift
        if self._function.by_feature:
            scales = by_column(self._function.column_scales(), np.arange(values.shape[1]))
            values *= upload(scales, self.gpu)
        norms = torch.linalg.vector_norm(values, dim=1) ** 2
        values *= self.formula.scale
        terms = torch.column_stack([self._function.biases(norms), torch.ones_like(norms)])
        return Packed(packed, terms), norms


def representatives(values: torch.Tensor) -> np.ndarray:
    """For each row, the first that equals it."""
    mixers = upload(np.random.default_rng(0).random(values.shape[1]), values.device)
    pieces = values.split(_CHUNK_ENTRIES // values.shape[1] + 1)
    groups = torch.cat([(piece * mixers).sum(dim=1) for piece in pieces]).unique(
        return_inverse=True
    )[1]
    own = torch.arange(len(values), device=values.device)
    firsts = own.scatter_reduce(0, groups, own, "amin", include_self=False)[groups]
    parts = zip(pieces, firsts.split(len(pieces[0])), strict=True)
    equal = torch.cat([(piece == values[first]).all(dim=1) for piece, first in parts])
    return torch.where(equal, firsts, own).cpu().numpy()
