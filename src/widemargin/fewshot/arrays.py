"""Code that is written once for NumPy arrays and torch tensors, without importing torch."""

import sys
from typing import Any

import numpy as np


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def namespace(array: Any) -> Any:
    """The module, `numpy` or `torch`, whose functions take this array."""
    return sys.modules["torch"] if is_tensor(array) else np
