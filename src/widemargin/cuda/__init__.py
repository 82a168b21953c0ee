"""The built-in kernels on an NVIDIA GPU, behind the `Gram` and `Expansion` protocols.

This module imports neither PyTorch nor Triton until a GPU is asked for.
"""

import os
import warnings
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin import extras
from widemargin.kernels.choice import make_expansion, make_gram, needs_care
from widemargin.kernels.function import KernelFunction
from widemargin.kernels.gram import Expansion, Gram, SparseWeights
from widemargin.runtime.threads import ThreadPool

_WIDEST_SPARSE = 10_000  # features; the GPU holds rows dense
THREADS = 64  # of a fit on a GPU. They mostly wait, while their problems are solved as one batch


def torch_device(device: str, default: int | None = None) -> Any:
    """For "cpu", "cuda" or "cuda:N". Raises ValueError if there is no such GPU.

    Plain "cuda" is the `default` GPU, or else the current one.
    """
    import torch

    if device == "cpu":
        return torch.device(device)
    index = torch.device(device).index
    count = torch.cuda.device_count() if torch.version.cuda else 0
    index = default if index is None else index
    if (index or 0) >= count:
        found = f"PyTorch sees {count}" if torch.version.cuda else "this PyTorch has no CUDA"
        raise ValueError(f"device={device!r} needs an NVIDIA GPU, but {found}. Use device='cpu'.")
    try:
        current = torch.cuda.current_device()
    except RuntimeError as error:  # the driver is too old, or this process was forked
        raise ValueError(f"device={device!r} cannot use the GPU: {error}") from error
    return torch.device("cuda", current if index is None else index)


def find_gpu(device: str) -> Any:
    """As `torch_device`, for our Triton kernels. Raises ImportError without the extra."""
    extras.require("cuda")
    interpreted = os.environ.get("TRITON_INTERPRET") == "1"  # they then run on CPU tensors
    gpu = torch_device("cpu" if interpreted else device)
    if gpu.type == "cuda":
        from widemargin.cuda.card import check_compiler

        check_compiler(gpu)
    return gpu


def is_tensor(X: Any) -> bool:
    """Whether X is an array of some library other than NumPy, such as PyTorch or CuPy."""
    return hasattr(type(X), "__dlpack__") and not isinstance(X, np.ndarray)


def to_host(values: Any) -> Any:
    """A tensor as a NumPy array, and anything else as it is."""
    if not is_tensor(values):
        return values
    from widemargin.cuda.rows import as_tensor

    tensor = as_tensor(values).cpu()
    narrow = tensor.is_floating_point() and tensor.element_size() < 4  # NumPy has no bfloat16
    return (tensor.float() if narrow else tensor).numpy()


def _is_present(device: str) -> bool:
    try:
        find_gpu(device)
    except (ValueError, ImportError):
        return False
    return True


def _matrix(X: Any) -> Any:
    return X if sp.issparse(X) else np.asarray(X)


def serves(device: str, function: KernelFunction, X: Any) -> bool:
    """Whether a GPU is asked for, and has the kernel for such rows."""
    too_wide = sp.issparse(X) and X.shape[1] > _WIDEST_SPARSE
    return device != "cpu" and function.record.on_cuda and not too_wide


def gram_on(device: str, function: KernelFunction, X: Any, memory: float) -> Gram:
    """As `make_gram`, which serves the CPU and whatever the GPU's kernels cannot."""
    if not serves(device, function, X):
        return make_gram(function, X, memory)
    from widemargin.cuda.gram import CudaGram

    gram = CudaGram(function, X, find_gpu(device))
    if needs_care(function, gram.magnitudes):
        gram.accelerator.release()
        return make_gram(function, _matrix(X), memory)
    return gram


class _PortableExpansion:
    """An `Expansion` on the GPU for as long as that works, and otherwise on the CPU."""

    def __init__(
        self,
        device: str,
        function: KernelFunction,
        vectors: Any,
        support: np.ndarray,
        weights: SparseWeights,
    ) -> None:
        self._device, self._function, self._vectors = device, function, vectors
        self._support, self._weights = support, weights

    @cached_property
    def _on_gpu(self) -> Expansion | None:
        device, function, vectors = self._device, self._function, self._vectors
        if not (serves(device, function, vectors) and len(self._support) and _is_present(device)):
            return None
        from widemargin.cuda.gram import CudaExpansion

        expansion = CudaExpansion(function, vectors, self._weights, find_gpu(device))
        return None if needs_care(function, expansion.magnitudes) else expansion

    @cached_property
    def _on_cpu(self) -> Expansion:
        return make_expansion(self._function, _matrix(self._vectors), self._support, self._weights)

    def __call__(self, X: Any, pool: ThreadPool) -> np.ndarray:
        try:
            if on_gpu := self._on_gpu:
                return on_gpu(X, pool)
        except Exception as error:  # PyTorch, Triton and its C compiler each raise their own kinds
            pool.checkpoint()  # unless it was the pool that raised it
            self._on_gpu = None
            message = f"Predicting on the CPU, since the GPU failed: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return self._on_cpu(_matrix(X), pool)


def expansion_on(
    device: str, function: KernelFunction, vectors: Any, support: np.ndarray, weights: SparseWeights
) -> Expansion:
    """As `make_expansion`. A model must predict anywhere, so without the GPU this is that."""
    if device == "cpu" or not function.record.on_cuda:
        return make_expansion(function, vectors, support, weights)
    return _PortableExpansion(device, function, vectors, support, weights)
