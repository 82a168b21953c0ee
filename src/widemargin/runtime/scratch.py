"""Working memory that each thread reuses from call to call."""

import threading
from ctypes import addressof, c_char

import numpy as np
from numpy.typing import DTypeLike

_CACHE_LINE = 64


def aligned_zeros(size: int, dtype: DTypeLike) -> np.ndarray:
    """An array that starts on a cache line: vector loads that straddle two run at half speed."""
    raw = np.zeros(size + _CACHE_LINE, dtype)
    # `raw.ctypes.data` takes several times as long, which small fits would notice.
    start = -addressof(c_char.from_buffer(raw.data)) % _CACHE_LINE // raw.itemsize
    return raw[start : start + size]


class Scratch(threading.local):
    """Named buffers, one set a thread. Faulting in fresh pages costs more than filling them."""

    def __init__(self) -> None:
        self._buffers: dict[tuple[str, DTypeLike], np.ndarray] = {}

    def get(self, name: str, size: int, dtype: DTypeLike) -> np.ndarray:
        """`size` elements, holding what this thread left there, or zeros."""
        buffer = self._buffers.get((name, dtype))
        if buffer is None or len(buffer) < size:
            buffer = self._buffers[name, dtype] = aligned_zeros(size + size // 4, dtype)
        return buffer[:size]
