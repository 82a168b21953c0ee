"""The built-in kernels, one record each.

Validation, searches, the command line, CUDA and LIBSVM's files all take their lists from `KERNELS`.
This module imports nothing heavy, so that `--help` can read it.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

# The outer functions of a `Formula`. `panels.finish` evaluates them, as does `cuda.programs`.
POWER = 0  # x ** degree
EXP2 = 1  # 2 ** x
TANH = 2  # tanh(x / (2 log2(e)))

MATERN = 3  # exp(-r) times the first 1 + degree terms of 1 + r + r^2 / 3, at r = sqrt(-x) / log2(e)
CUT_EXP2 = 4  # 2 ** x, but zero where x is under the cut for its precision; see `narrow`

# The first cut is about the rounding of a narrow kernel's large values in float32, which descent
# bears anyway. The second is under float64's unit, so that predictions lose nothing.
CUT32, CUT64 = -20.0, -55.0

# What a `Formula` sums over the features. The last two go with L1 norms, and the rest with squared.
PRODUCT = 0  # u v
DIFFERENCE = (
    1  # the same sum, with all its digits where u is close to v; the biases must be -|u|^2 / 2
)
TANIMOTO = 2  # u v, but the argument is then u.v / (|u|^2 + |v|^2 - u.v); the biases must be -|u|^2
MINIMUM = 3  # min(u, v)
HARMONIC = 4  # u v / (u + v)

_LOG2_E = math.log2(math.e)


class Formula(NamedTuple):
    """A kernel in the form that compiled code evaluates:

        K(x, z) = function(sum of term(u_k, v_k) + bias(u) + bias(v)),

    where u = scale x, v = scale z, and bias(u) = bias + bias_per_norm norm(u). With `bias_per_norm`
    at -1/2 and no bias, the argument is -|u - v|^2 / 2 for products, and -|u - v|_1 / 2 for minima,
    so any function of either distance has this form. `scale` and the biases must be floats.
    """

    function: int
    degree: int
    scale: float
    bias: float
    bias_per_norm: float
    term: int = PRODUCT


class Kernel(NamedTuple):
    """`formula(gamma, degree, coef0)` gets all three, but heeds only its `parameters`.

    A kernel that `decays` falls from 1 to 0 with two rows' *separation*: the sum over the features
    of gamma |x - z| ** power, or for chi2 of gamma (x - z)^2 / (x + z).
    """

    parameters: tuple[str, ...]
    formula: Callable[[float, int, float], Formula] | None  # None if X holds the values
    power: int = 2  # multiplying a column by s is as multiplying its gamma by s ** power
    decays: bool = False  # so gamma is searched as an inverse width
    non_negative: bool = False  # whether the data must be
    unit_rows: bool = False  # whether it is the linear kernel of rows divided by their lengths
    keeps_origin: bool = (
        False  # whether it is meant for counts or directions, which centring spoils
    )
    is_linear: bool = False  # so it has a primal solver, and `coef_`
    on_cuda: bool = False  # whether `cuda.programs` has its outer function and its term
    libsvm: tuple[int, str] | None = None  # the number for svm-train -t, and the name in files

    @property
    def of_distance(self) -> bool:
        """Whether it depends on x - z alone, so that the data can be centred."""
        return self.decays and not self.keeps_origin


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


def _laplacian(gamma: float, degree: int, coef0: float) -> Formula:
    """exp(-gamma |x - z|_1)"""
    return Formula(EXP2, 0, 2 * _LOG2_E * gamma, 0.0, -0.5, MINIMUM)


def _matern(order: int, gamma: float, degree: int, coef0: float) -> Formula:
    """Of smoothness order + 1/2, at r = sqrt((2 order + 1) gamma) |x - z|.

    The first has a corner at zero, where an error of e in r^2 would be one of sqrt(e) in its value.
    """
    scale = _LOG2_E * math.sqrt(2 * (2 * order + 1) * gamma)
    return Formula(MATERN, order, scale, 0.0, -0.5, PRODUCT if order else DIFFERENCE)


def _chi2(gamma: float, degree: int, coef0: float) -> Formula:
    """exp(-gamma sum((x - z)^2 / (x + z))), each of whose terms is x + z - 4 x z / (x + z)"""
    return Formula(EXP2, 0, 4 * _LOG2_E * gamma, 0.0, -0.25, HARMONIC)


def _intersection(gamma: float, degree: int, coef0: float) -> Formula:
    """sum(min(x, z))"""
    return Formula(POWER, 1, 1.0, 0.0, 0.0, MINIMUM)


def _tanimoto(gamma: float, degree: int, coef0: float) -> Formula:
    """x.z / (x.x + z.z - x.z), or 0 between rows of zeros"""
    return Formula(POWER, 1, 1.0, 0.0, -1.0, TANIMOTO)


_GAMMA = ("gamma",)
KERNELS = {
    "linear": Kernel((), _linear, is_linear=True, libsvm=(0, "linear")),
    "poly": Kernel(("degree", "gamma", "coef0"), _poly, on_cuda=True, libsvm=(1, "polynomial")),
    "rbf": Kernel(_GAMMA, _rbf, decays=True, on_cuda=True, libsvm=(2, "rbf")),
    "sigmoid": Kernel(("gamma", "coef0"), _sigmoid, on_cuda=True, libsvm=(3, "sigmoid")),
    "laplacian": Kernel(_GAMMA, _laplacian, power=1, decays=True),
    "matern12": Kernel(_GAMMA, partial(_matern, 0), decays=True),
    "matern32": Kernel(_GAMMA, partial(_matern, 1), decays=True),
    "matern52": Kernel(_GAMMA, partial(_matern, 2), decays=True),
    "chi2": Kernel(_GAMMA, _chi2, power=1, decays=True, non_negative=True, keeps_origin=True),
    "intersection": Kernel((), _intersection, power=1, non_negative=True, keeps_origin=True),
    "tanimoto": Kernel((), _tanimoto, keeps_origin=True),
    "cosine": Kernel((), _linear, unit_rows=True, keeps_origin=True),
    "precomputed": Kernel((), None, libsvm=(4, "precomputed")),
}
ON_FEATURES = tuple(name for name, kernel in KERNELS.items() if kernel.formula)
_CALLABLE = Kernel((), None)


def describe(kind: object) -> Kernel:
    """The record for an estimator's `kernel` parameter, which may be a user's function."""
    return KERNELS[kind] if isinstance(kind, str) else _CALLABLE
