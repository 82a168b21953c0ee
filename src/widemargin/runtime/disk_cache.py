"""Keeping compiled functions on disk.

Numba's own cache ignores a folder that it cannot write to, fails the call when the disk is full,
and misses edits to a callee in another file. This one has none of those faults. Each compiled
variant is one file, named after everything that its code depends on.
"""

import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.misc.appdirs import user_cache_dir

_PACKAGE = Path(__file__).parent.parent
_CALLEES = "runtime", "kernels", "solvers"  # compiled code elsewhere calls only these, or its file


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:24]


# Read at import, so that it describes the code that runs even if the package is then upgraded.
_SOURCES = _digest(
    *(path.read_bytes() for name in _CALLEES for path in sorted((_PACKAGE / name).rglob("*.py")))
)


@cache
def _file_digest(path: Path) -> str:
    return _digest(path.read_bytes())


def _folders() -> list[Path]:
    """In order of preference. The files are pickles, so none is a shared temporary folder."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "widemargin")]
    return [_PACKAGE / "__pycache__", Path(user_cache_dir("numba", False), "widemargin")]


class DiskCache(NullCache):
    """The cache of one function, with the interface that Numba's dispatcher expects."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__name__}"
        self._sources = _SOURCES, _file_digest(Path(function.__code__.co_filename))

    def _file_name(self, signature: Any, context: Any) -> str:
        versions = sys.implementation.cache_tag, numba.__version__, numba.config.BOUNDSCHECK
        key = self._sources, versions, signature, context.codegen().magic_tuple()
        return f"{self._name}-{_digest(repr(key).encode())}.nbc"

    def load_overload(self, signature: Any, context: Any) -> Any:
        for folder in _folders():
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                stored = (folder / self._file_name(signature, context)).read_bytes()
                if b"NRT_" in stored:  # only Numba's allocator needs this slow set-up
                    context.refresh()
                return CompileResult._rebuild(context, *pickle.loads(stored))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        """To the first folder that takes it. If none does, the next process compiles again."""
        name = self._file_name(signature, result.target_context)
        for folder in _folders():
            draft = folder / f"{uuid.uuid4().hex}.tmp"
            try:
                folder.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(serialize.dumps(result._reduce()))
                os.replace(draft, folder / name)
                return
            except OSError:
                with suppress(OSError):
                    draft.unlink()
