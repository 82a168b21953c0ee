"""Sharing a GPU with other threads and with the user's own code: its streams and its memory."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
import triton

_KEPT_BYTES = 1 << 28  # PyTorch may go on caching so much, which spares small fits the allocations
_INTERPRETER = threading.RLock()  # Triton's allows one thread at a time
# PyTorch caches memory by stream, so the stream that was used last is the first to be used again.
_IDLE_STREAMS: defaultdict[torch.device, list[torch.cuda.Stream]] = defaultdict(list)
_LOCK = threading.RLock()
_USERS: Counter[torch.device] = Counter()
_RESERVED_BEFORE: dict[torch.device, int] = {}


def check_compiler(gpu: torch.device) -> None:
    """Before 3.8, Triton fails to compile a float64 product for sm_100."""
    version = tuple(map(int, triton.__version__.split(".")[:2]))
    if version < (3, 8) and torch.cuda.get_device_capability(gpu)[0] == 10:
        raise ValueError(
            f"The {torch.cuda.get_device_name(gpu)} needs Triton 3.8 or later, but this is "
            f"{triton.__version__}. Upgrade it, or use device='cpu'."
        )


@contextmanager
def explained_memory(gpu: torch.device, need: str = "this fit") -> Iterator[None]:
    """Running out of memory raises a MemoryError that says what to try."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise MemoryError(
            f"{gpu} has too little free memory for {need}. Free some, use fewer rows or features, "
            "or use device='cpu'."
        ) from None


def launching_on(gpu: torch.device) -> AbstractContextManager[Any]:
    """Triton launches on the calling thread's current GPU."""
    return torch.cuda.device(gpu) if gpu.type == "cuda" else _INTERPRETER


@contextmanager
def own_stream(gpu: torch.device) -> Iterator[None]:
    """Work that overlaps with other threads'. Its inputs must be ready, and it ends in here."""
    with launching_on(gpu), explained_memory(gpu):
        if gpu.type != "cuda":
            yield
            return
        with _LOCK:
            stream = _IDLE_STREAMS[gpu].pop() if _IDLE_STREAMS[gpu] else torch.cuda.Stream(gpu)
        try:
            with torch.cuda.stream(stream):
                yield
        finally:
            stream.synchronize()
            _IDLE_STREAMS[gpu].append(stream)


def borrow_memory(gpu: torch.device) -> None:
    """Begin a fit or a prediction, which must end with `return_memory`."""
    with _LOCK:
        if gpu.type == "cuda" and not _USERS[gpu]:
            _RESERVED_BEFORE[gpu] = torch.cuda.memory_reserved(gpu)
        _USERS[gpu] += 1


def return_memory(gpu: torch.device) -> None:
    """The last to end empties PyTorch's cache, if that has grown by much since the first began."""
    with _LOCK:
        _USERS[gpu] -= 1
        last = gpu.type == "cuda" and not _USERS[gpu]
        if last and torch.cuda.memory_reserved(gpu) > _RESERVED_BEFORE[gpu] + _KEPT_BYTES:
            torch.cuda.empty_cache()
