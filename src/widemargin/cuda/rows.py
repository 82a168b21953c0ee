"""Data on the GPU: the user's own tensor, and the rows as the kernels read them."""

from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
import torch

from widemargin.kernels.function import KernelFunction
from widemargin.kernels.preparation import by_column

_SAMPLE_ROWS = 1024
_CHUNK_ENTRIES = 1 << 26


def as_tensor(X: Any) -> torch.Tensor:
    if isinstance(X, TensorRows):
        return X.tensor
    return X.detach() if isinstance(X, torch.Tensor) else torch.from_dlpack(X)


def upload(values: np.ndarray, gpu: torch.device) -> torch.Tensor:
    # `torch.tensor` copies straight to the GPU, and takes read-only arrays without a warning.
    return torch.tensor(np.ascontiguousarray(values), device=gpu)


class TensorRows:
    """A user's tensor or CuPy array, with as much of NumPy's interface as the estimators use.

    Only `astype` and `np.asarray` bring values to the host.
    """

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor, self.shape, self.size = tensor, tuple(tensor.shape), tensor.numel()

    @classmethod
    def checked(cls, X: Any) -> Self:
        tensor = as_tensor(X)
        if tensor.ndim != 2 or not tensor.numel() or tensor.is_complex() or tensor.is_sparse:
            raise ValueError(
                "X must be a dense, real matrix with at least one row and one feature; got a "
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


def _dense(X: Any, gpu: torch.device) -> torch.Tensor:
    """A new float64 tensor. Values cross to the GPU in the form that they have."""
    if isinstance(X, TensorRows):
        return X.tensor.to(gpu, torch.float64, copy=True, memory_format=torch.contiguous_format)
    if not sp.issparse(X):
        return upload(X, gpu).double()
    out = torch.zeros(X.shape, dtype=torch.float64, device=gpu)
    rows = torch.repeat_interleave(upload(np.diff(X.indptr).astype(np.int64), gpu))
    out[rows, upload(X.indices, gpu).long()] = upload(X.data, gpu).double()
    return out


class Packed(NamedTuple):
    """u and bias(u) for each row, as `kernels.panels` defines them."""

    values: torch.Tensor
    biases: torch.Tensor

    def single(self) -> "Packed":
        return Packed(self.values.float(), self.biases.float())


class Packer:
    """One kernel's shift and scale, chosen from the first rows that it packs."""

    def __init__(self, function: KernelFunction, gpu: torch.device) -> None:
        self.formula, self.gpu, self._function = function.formula, gpu, function
        self._shift: torch.Tensor | None = None

    def pack(self, X: Any) -> tuple[Packed, torch.Tensor]:
        """In float64; and |x - shift|^2 for each row."""
        values, formula = _dense(X, self.gpu), self.formula
        if self._function.centred:
            if self._shift is None:
                sample = values[:: len(values) // _SAMPLE_ROWS + 1]  # `median` is not deterministic
                self._shift = sample.sort(dim=0).values[len(sample) // 2].clone()
            values -= self._shift
        if self._function.by_feature:
            scales = by_column(self._function.column_scales(), np.arange(values.shape[1]))
            values *= upload(scales, self.gpu)
        norms = torch.linalg.vector_norm(values, dim=1) ** 2
        values *= formula.scale
        if (
            spare := -values.shape[1] % 16
        ):  # the kernels spill registers on rows that are not aligned
            values = torch.nn.functional.pad(values, (0, spare))
        return Packed(values, self._function.biases(norms)), norms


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
