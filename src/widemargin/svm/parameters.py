"""What each constructor parameter may be. A name means the same in every estimator."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from widemargin.kernels.catalogue import KERNELS, ON_FEATURES

Rule = tuple[str, Callable[[Any], bool]]
Gamma = float | str | Sequence[float] | np.ndarray

INTEGER = (int, np.integer)
_NUMBER = (float, np.floating, *INTEGER)


def one_of(*names: str) -> Rule:
    return " or ".join(map(repr, names)), lambda value: isinstance(value, str) and value in names


def number(words: str, holds: Callable[[Any], bool], kinds: tuple[type, ...] = _NUMBER) -> Rule:
    return words, lambda value: isinstance(value, kinds) and holds(value)


def either(first: Rule, second: Rule) -> Rule:
    return f"{first[0]}, or {second[0]}", lambda value: first[1](value) or second[1](value)


NONE: Rule = "None", lambda value: value is None
FLAG: Rule = "True or False", lambda value: isinstance(value, bool | np.bool_)
POSITIVE = number("a number above 0", lambda value: 0 < value < math.inf)
NOT_NEGATIVE = number("a number, 0 or more", lambda value: 0 <= value < math.inf)
COUNT = number("a whole number, 0 or more", lambda value: value >= 0, INTEGER)

POSITIVE_OR_INFINITE = number("a number above 0", lambda value: value > 0)


def _is_by_feature(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        numbers = value.ndim == 1 and value.dtype.kind in "biuf"
        return numbers and bool(((value >= 0) & (value < math.inf)).all())
    return isinstance(value, list | tuple) and all(map(NOT_NEGATIVE[1], value))


_ONE_GAMMA = either(one_of("scale", "auto"), NOT_NEGATIVE)

RULES: dict[str, Rule] = {
    "C": POSITIVE,
    "nu": number("a number above 0 and at most 1", lambda value: 0 < value <= 1),
    "epsilon": NOT_NEGATIVE,
    "budget": NOT_NEGATIVE,
    "kernel": either(one_of(*KERNELS), ("a function", callable)),
    "degree": COUNT,
    "gamma": either(_ONE_GAMMA, ("a list or array of such numbers by feature", _is_by_feature)),
    "coef0": number("a finite number", math.isfinite),
    "shrinking": FLAG,
    "probability": FLAG,
    "tol": POSITIVE,
    "cache_size": POSITIVE,
    "class_weight": either(
        either(NONE, one_of("balanced")), ("a dict", lambda value: isinstance(value, dict))
    ),
    "verbose": either(FLAG, COUNT),
    "max_iter": number("a whole number, or -1 for no limit", lambda value: value >= -1, INTEGER),
    "decision_function_shape": one_of("ovr", "ovo"),
    "break_ties": FLAG,
    "random_state": either(
        either(NONE, COUNT),
        ("a RandomState", lambda value: isinstance(value, np.random.RandomState)),
    ),
    "max_time": either(NONE, number("a number of seconds above 0", lambda value: value > 0)),
    "warm_start": FLAG,
    "device": (
        "'cpu', 'cuda' or 'cuda:N'",
        lambda value: isinstance(value, str) and bool(re.fullmatch(r"cpu|cuda(:\d+)?", value)),
    ),
    "n_jobs": either(NONE, number("a whole number other than 0", bool, INTEGER)),
}

_LINEAR_RULES = RULES | {
    "dual": either(FLAG, one_of("auto")),
    "fit_intercept": FLAG,
    "intercept_scaling": POSITIVE,
    "max_iter": COUNT,
}
LINEAR_SVC_RULES = _LINEAR_RULES | {
    "penalty": one_of("l2", "l1"),
    "loss": one_of("squared_hinge", "hinge"),
    "multi_class": one_of("ovr", "crammer_singer"),
}
LINEAR_SVR_RULES = _LINEAR_RULES | {
    "loss": one_of("epsilon_insensitive", "squared_epsilon_insensitive")
}


def listed(value: Any) -> list[Any]:
    """The values of a parameter that may be one value or several."""
    return list(value) if isinstance(value, list | tuple | range) or np.ndim(value) else [value]


def _several(rule: Rule) -> Rule:
    words = f"{rule[0]}; or a list of such values"
    return words, lambda value: bool(listed(value)) and all(map(rule[1], listed(value)))


SEARCH_RULES = RULES | {
    "Cs": either(NONE, _several(POSITIVE)),
    "gammas": either(NONE, _several(_ONE_GAMMA)),
    "kernel": either(RULES["kernel"], _several(one_of(*ON_FEATURES))),
    "degree": _several(COUNT),
    "epsilon": either(NONE, NOT_NEGATIVE),
    "refit": FLAG,
    "all_rows": FLAG,
    "learn_scales": either(FLAG, ("a label for each feature", lambda value: np.ndim(value) == 1)),
    "scoring": (
        "None, one scorer's name, or a function",
        lambda value: value is None or isinstance(value, str) or callable(value),
    ),
}


def check_values(owner: str, values: dict[str, Any], rules: dict[str, Rule] = RULES) -> None:
    for name, value in values.items():
        if name in rules and not rules[name][1](value):
            raise ValueError(
                f"The {name!r} parameter of {owner} must be {rules[name][0]}. "
                f"Got {value!r} instead."
            )
