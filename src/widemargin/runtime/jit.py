"""How the project compiles functions with Numba.

Compiled functions allocate nothing: callers pass outputs and scratch space. That leaves
out reference counting, whose atomic updates would make threads fight over shared arrays, and
it shortens compilation.
"""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,
}


def _sources_digest() -> int:
    package = Path(__file__).parent.parent
    digest = 0
    for folder in ("runtime", "kernels", "solvers"):
        for path in sorted((package / folder).glob("*.py")):
            digest = zlib.crc32(path.read_bytes(), digest)
    return digest


_DIGEST = _sources_digest()


def _cached(function: F, fastmath: set[str]) -> F:
    # Numba notices edits to a function's own file only. It names cache files after the
    # function, so a digest in the name retires them when a callee elsewhere changes.
    function.__qualname__ += f"_{_DIGEST:08x}"
    try:
        return numba.njit(cache=True, fastmath=fastmath, **_OPTIONS)(function)
    except RuntimeError:  # no writable cache folder
        return numba.njit(fastmath=fastmath, **_OPTIONS)(function)


def compiled(function: F) -> F:
    """Compile on first call, and keep the result on disk wherever a cache can be written."""
    return _cached(function, {"contract"})


def reduction(function: F) -> F:
    """As `compiled`, but sums and maxima may be reordered, so that their loops vectorise.

    The function must meet no NaN, and must not use `simd.exp2`, which relies on the order.
    """
    return _cached(function, {"contract", "reassoc", "nsz", "nnan"})


def helper(function: F) -> F:
    """Compile a function that only other compiled functions call."""
    return numba.njit(no_cpython_wrapper=True, fastmath={"contract"}, **_OPTIONS)(function)


def by_type(helpers: dict[type, Any]) -> Any:
    """One name for several helpers, chosen at compile time by the first argument's class.

    Call it with a tuple of the arguments. The keys are named tuples, or `np.ndarray`.
    """

    @intrinsic
    def choose(typing: Any, arguments: Any) -> Any:
        chosen = helpers[getattr(arguments[0], "instance_class", np.ndarray)]
        function = numba.typeof(chosen)
        call = typing.resolve_function_type(function, tuple(arguments), {})

        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            unpacked = cgutils.unpack_tuple(builder, values[0])
            return context.get_function(function, call)(builder, unpacked)

        return call.return_type(arguments), emit

    return choose
