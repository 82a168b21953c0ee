"""How the project compiles functions with Numba.

Compiled functions allocate nothing: callers pass outputs and scratch space. That leaves
out reference counting, whose atomic updates would make threads fight over shared arrays, and
it shortens compilation.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

from widemargin.runtime.disk_cache import DiskCache
from widemargin.runtime.interrupts import deferred_interrupt

_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,
}


def _cached[F: Callable[..., Any]](function: F, fastmath: set[str]) -> F:
    dispatcher = numba.njit(fastmath=fastmath, **_OPTIONS)(function)
    dispatcher._cache = DiskCache(function)
    dispatcher.compile = deferred_interrupt()(dispatcher.compile)
    return dispatcher


def compiled[F: Callable[..., Any]](function: F) -> F:
    """Compile on first call, and keep the result on disk wherever a cache can be written."""
    return _cached(function, {"contract"})


def reduction[F: Callable[..., Any]](function: F) -> F:
    """As `compiled`, but sums and maxima may be reordered, so that their loops vectorise.

    The function must meet no NaN, and must not use `simd.exp2`, which relies on the order.
    """
    return _cached(function, {"contract", "reassoc", "nsz", "nnan"})


def helper[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only other compiled functions call."""
    return numba.njit(no_cpython_wrapper=True, fastmath={"contract"}, **_OPTIONS)(function)


def inlined[F: Callable[..., Any]](function: F) -> F:
    """A helper that is copied into each call, so that constant arguments remove its branches."""
    options = {"no_cpython_wrapper": True, "forceinline": True, **_OPTIONS}
    return numba.njit(fastmath={"contract"}, **options)(function)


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
