"""Keeping Ctrl-C working where Python alone would lose it."""

import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any

POLL_SECONDS = 0.1  # on Windows, only a wait that has a timeout notices Ctrl-C


def wait_for[R](future: Future[R]) -> R:
    """`future.result()`, in waits that Ctrl-C can end."""
    while not future.done():
        with suppress(TimeoutError):
            future.exception(POLL_SECONDS)
    return future.result()


@contextmanager
def deferred_interrupt() -> Iterator[None]:
    """Hold Ctrl-C back until the block ends.

    LLVM calls back into Python while it compiles. An exception raised there is dropped, and can
    leave a function half built.
    """
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    held: list[Any] = []
    signal.signal(signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(*held[0])
