"""Working memory that each thread reuses from call to call."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import addressof, c_char

import numpy as np
from numpy.typing import DTypeLike

_CACHE_LINE = 64


def _aligned(raw: np.ndarray) -> np.ndarray:
    """All but _CACHE_LINE of its elements, from the start of a cache line."""
    # `raw.ctypes.data` takes several times as long, which small fits would notice.
    start = -addressof(c_char.from_buffer(raw.data)) % _CACHE_LINE // raw.itemsize
    return raw[start : start + len(raw) - _CACHE_LINE]


def aligned_zeros(size: int, dtype: DTypeLike) -> np.ndarray:
    """An array that starts on a cache line: vector loads that straddle two run at half speed."""
    return _aligned(np.zeros(size + _CACHE_LINE, dtype))


class Stores:
    """Large float32 buffers that pass from one task to the next, on whichever thread."""

    def __init__(self) -> None:
        self._idle: list[np.ndarray] = []

    @contextmanager
    def lend(self, size: int) -> Iterator[np.ndarray]:
        """`size` elements, which may hold anything."""
        try:
            buffer = self._idle.pop()
        except IndexError:
            buffer = np.empty(0, np.float32)
        if len(buffer) < size:
            buffer = _aligned(np.empty(size + _CACHE_LINE, np.float32))
        yield buffer[:size]
        self._idle.append(buffer)


class Scratch(threading.local):
    """Named buffers, one set a thread. Faulting in fresh pages costs more than filling them."""

    def __init__(self) -> None:
        self._buffers: dict[tuple[str, DTypeLike], np.ndarray] = {}

    def get(self, name: str, size: int, dtype: DTypeLike, zeroed: bool = True) -> np.ndarray:
        """`size` elements, holding what this thread left there; at first zeros, if `zeroed`."""
        buffer = self._buffers.get((name, dtype))
        if buffer is None or len(buffer) < size:
            raw = (np.zeros if zeroed else np.empty)(size + size // 4 + _CACHE_LINE, dtype)
            buffer = self._buffers[name, dtype] = _aligned(raw)
        return buffer[:size]
