"""The built-in kernels on an NVIDIA GPU, behind the `Gram` and `Expansion` protocols.

This module imports neither PyTorch nor Triton until a GPU is asked for.
"""

import os
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin import extras
from widemargin.kernels.choice import make_expansion, make_gram, needs_care
from widemargin.kernels.function import KernelFunction
from widemargin.kernels.gram import Expansion, Gram, SparseWeights

_WIDEST_SPARSE = 10_000  # features; the GPU holds rows dense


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
    return torch.device("cuda", torch.cuda.current_device() if index is None else index)


def find_gpu(device: str) -> Any:
    """As `torch_device`, for our Triton kernels. Raises ImportError without the extra."""
    extras.require("cuda")
    interpreted = os.environ.get("TRITON_INTERPRET") == "1"  # they then run on CPU tensors
    return torch_device("cpu" if interpreted else device)


def is_tensor(X: Any) -> bool:
    """Whether X is an array of some library other than NumPy, such as PyTorch or CuPy."""
    return hasattr(type(X), "__dlpack__") and not isinstance(X, np.ndarray)


def to_host(values: Any) -> Any:
    """A tensor as a NumPy array, and anything else as it is."""
    if not is_tensor(values):
        return values
    from widemargin.cuda.rows import as_tensor

    return as_tensor(values).cpu().numpy()


def _is_present(device: str) -> bool:
    try:
        find_gpu(device)
    except (ValueError, ImportError):
        return False
    return True


def _matrix(X: Any) -> Any:
    return X if sp.issparse(X) else np.asarray(X)


def _suits(X: Any) -> bool:
    return not (sp.issparse(X) and X.shape[1] > _WIDEST_SPARSE)


def gram_on(device: str, function: KernelFunction, X: Any, memory: float) -> Gram:
    """As `make_gram`, which serves the CPU and whatever the GPU's kernels cannot."""
    if device == "cpu" or not (function.record.on_cuda and _suits(X)):
        return make_gram(function, X, memory)
    from widemargin.cuda.gram import CudaGram

    gram = CudaGram(function, X, find_gpu(device))
    return (
        make_gram(function, _matrix(X), memory) if needs_care(function, gram.magnitudes) else gram
    )


def expansion_on(
    device: str, function: KernelFunction, vectors: Any, support: np.ndarray, weights: SparseWeights
) -> Expansion:
    """As `make_expansion`. A model must predict anywhere, so without the GPU this is that."""
    if device == "cpu" or not function.record.on_cuda:
        return make_expansion(function, vectors, support, weights)
    if _suits(vectors) and len(support) and _is_present(device):
        from widemargin.cuda.gram import CudaExpansion

        expansion = CudaExpansion(function, vectors, weights, find_gpu(device))
        if not needs_care(function, expansion.magnitudes):
            return expansion
    on_host = make_expansion(function, _matrix(vectors), support, weights)
    return lambda X, pool, threshold=None: on_host(_matrix(X), pool, threshold)
