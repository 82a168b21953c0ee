"""The built-in kernels, one record each.

Validation, searches, the command line, CUDA and LIBSVM's files all take their lists from `KERNELS`.
This module imports nothing heavy, so that `--help` can read it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

# The outer functions of a `Formula`. `panels.finish` evaluates them, as does `cuda.programs`.
POWER = 0  # x ** degree
EXP2 = 1  # 2 ** x
TANH = 2  # tanh(x / (2 log2(e)))

_LOG2_E = math.log2(math.e)


class Formula(NamedTuple):
    """A kernel in the form that compiled code evaluates:

        K(x, z) = function(u.v + bias(u) + bias(v)),    bias(u) = bias + bias_per_norm |u|^2,

    where u = scale x and v = scale z. With `bias_per_norm` at -1/2 and no bias, the argument is
    -|u - v|^2 / 2, so any function of distance has this form. The last three must be floats.
    """

    function: int
    degree: int
    scale: float
    bias: float
    bias_per_norm: float


class Kernel(NamedTuple):
    """`formula(gamma, degree, coef0)` gets all three, but heeds only its `parameters`."""

    parameters: tuple[str, ...]
    formula: Callable[[float, int, float], Formula] | None  # None if X holds the values
    of_distance: bool = False  # so the data is centred, and gamma is searched as an inverse width
    is_linear: bool = False  # so it has a primal solver, and `coef_`
    on_cuda: bool = False  # whether `cuda.programs` has its outer function
    libsvm: tuple[int, str] | None = None  # the number for svm-train -t, and the name in files


def _linear(gamma: float, degree: int, coef0: float) -> Formula:
    return Formula(POWER, 1, 1.0, 0.0, 0.0)


def _poly(gamma: float, degree: int, coef0: float) -> Formula:
    """(gamma x.z + coef0) ** degree"""
    return Formula(POWER, degree, math.sqrt(gamma), coef0 / 2, 0.0)


def _rbf(gamma: float, degree: int, coef0: float) -> Formula:
    """exp(-gamma |x - z|^2)"""
    return Formula(EXP2, 0, math.sqrt(2 * _LOG2_E * gamma), 0.0, -0.5)


def _sigmoid(gamma: float, degree: int, coef0: float) -> Formula:
    """tanh(gamma x.z + coef0)"""
    return Formula(TANH, 0, math.sqrt(2 * _LOG2_E * gamma), _LOG2_E * coef0, 0.0)


KERNELS = {
    "linear": Kernel((), _linear, is_linear=True, libsvm=(0, "linear")),
    "poly": Kernel(("degree", "gamma", "coef0"), _poly, on_cuda=True, libsvm=(1, "polynomial")),
    "rbf": Kernel(("gamma",), _rbf, of_distance=True, on_cuda=True, libsvm=(2, "rbf")),
    "sigmoid": Kernel(("gamma", "coef0"), _sigmoid, on_cuda=True, libsvm=(3, "sigmoid")),
    "precomputed": Kernel((), None, libsvm=(4, "precomputed")),
}
ON_FEATURES = tuple(name for name, kernel in KERNELS.items() if kernel.formula)
_CALLABLE = Kernel((), None)


def describe(kind: object) -> Kernel:
    """The record for an estimator's `kernel` parameter, which may be a user's function."""
    return KERNELS[kind] if isinstance(kind, str) else _CALLABLE
