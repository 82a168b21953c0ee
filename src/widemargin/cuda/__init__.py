"""The built-in kernels on an NVIDIA card, behind the solver's `Gram` and `Expansion` seam.

This module imports neither PyTorch nor Triton until a card is asked for.
"""

import os
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin import extras
from widemargin.kernels import make_expansion, make_gram, needs_care
from widemargin.kernels.base import Expansion, Gram, KernelFunction, Terms

KERNELS = "rbf", "poly", "sigmoid"  # linear models have a linear-time path on the CPU
_WIDEST_SPARSE = 10_000  # features; the card holds rows dense


def find_card(device: str) -> Any:
    """The torch device. Raises ValueError if there is no such card, or ImportError."""
    extras.require("cuda")
    import torch

    if os.environ.get("TRITON_INTERPRET") == "1":  # Triton then runs its kernels on CPU tensors
        return torch.device("cpu")
    card, count = torch.device(device), torch.cuda.device_count() if torch.version.cuda else 0
    if (card.index or 0) >= count:
        found = f"PyTorch sees {count}" if torch.version.cuda else "this PyTorch has no CUDA"
        raise ValueError(f"device={device!r} needs an NVIDIA GPU, but {found}. Use device='cpu'.")
    return torch.device("cuda", torch.cuda.current_device() if card.index is None else card.index)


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
        find_card(device)
    except (ValueError, ImportError):
        return False
    return True


def _matrix(X: Any) -> Any:
    return X if sp.issparse(X) else np.asarray(X)


def _suits(function: KernelFunction, X: Any) -> bool:
    return function.kind in KERNELS and not (sp.issparse(X) and X.shape[1] > _WIDEST_SPARSE)


def card_gram(function: KernelFunction, X: Any, memory: float, device: str) -> Gram:
    """As `make_gram`, which takes over where the card's kernels cannot serve."""
    card = find_card(device)
    if not _suits(function, X):
        return make_gram(function, X, memory)
    from widemargin.cuda.gram import CardGram

    gram = CardGram(function, X, card)
    if needs_care(function, gram.magnitudes):
        return make_gram(function, _matrix(X), memory)
    return gram


def card_expansion(
    function: KernelFunction, vectors: Any, support: np.ndarray, weights: Terms, device: str
) -> Expansion:
    """As `make_expansion`. A model must predict anywhere, so without the card this is that."""
    if function.kind not in KERNELS:
        return make_expansion(function, vectors, support, weights)
    if _suits(function, vectors) and len(support) and _is_present(device):
        from widemargin.cuda.gram import CardExpansion

        expansion = CardExpansion(function, vectors, weights, find_card(device))
        if not needs_care(function, expansion.magnitudes):
            return expansion
    on_host = make_expansion(function, _matrix(vectors), support, weights)
    return lambda X, team, threshold=None: on_host(_matrix(X), team, threshold)
