"""What each constructor parameter may be. A name means the same in every estimator."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from widemargin.kernels.catalogue import KERNELS, ON_FEATURES

Rule = tuple[str, Callable[[Any], bool]]

_INTEGER = (int, np.integer)
_NUMBER = (float, np.floating, *_INTEGER)


def _one_of(*names: str) -> Rule:
    return " or ".join(map(repr, names)), lambda value: isinstance(value, str) and value in names


def _number(words: str, holds: Callable[[Any], bool], kinds: tuple[type, ...] = _NUMBER) -> Rule:
    return words, lambda value: isinstance(value, kinds) and holds(value)


def _either(first: Rule, second: Rule) -> Rule:
    return f"{first[0]}, or {second[0]}", lambda value: first[1](value) or second[1](value)


_NONE: Rule = "None", lambda value: value is None
_FLAG: Rule = "True or False", lambda value: isinstance(value, bool | np.bool_)
_POSITIVE = _number("a number above 0", lambda value: 0 < value < math.inf)
_NOT_NEGATIVE = _number("a number, 0 or more", lambda value: 0 <= value < math.inf)
_COUNT = _number("a whole number, 0 or more", lambda value: value >= 0, _INTEGER)

POSITIVE_OR_INFINITE = _number("a number above 0", lambda value: value > 0)

RULES: dict[str, Rule] = {
    "C": _POSITIVE,
    "nu": _number("a number above 0 and at most 1", lambda value: 0 < value <= 1),
    "epsilon": _NOT_NEGATIVE,
    "budget": _NOT_NEGATIVE,
    "kernel": _either(_one_of(*KERNELS), ("a function", callable)),
    "degree": _COUNT,
    "gamma": _either(_one_of("scale", "auto"), _NOT_NEGATIVE),
    "coef0": _number("a finite number", math.isfinite),
    "shrinking": _FLAG,
    "probability": _FLAG,
    "tol": _POSITIVE,
    "cache_size": _POSITIVE,
    "class_weight": _either(
        _either(_NONE, _one_of("balanced")), ("a dict", lambda value: isinstance(value, dict))
    ),
    "verbose": _either(_FLAG, _COUNT),
    "max_iter": _number("a whole number, or -1 for no limit", lambda value: value >= -1, _INTEGER),
    "decision_function_shape": _one_of("ovr", "ovo"),
    "break_ties": _FLAG,
    "random_state": _either(
        _either(_NONE, _COUNT),
        ("a RandomState", lambda value: isinstance(value, np.random.RandomState)),
    ),
    "max_time": _either(_NONE, _number("a number of seconds above 0", lambda value: value > 0)),
    "warm_start": _FLAG,
    "device": (
        "'cpu', 'cuda' or 'cuda:N'",
        lambda value: isinstance(value, str) and bool(re.fullmatch(r"cpu|cuda(:\d+)?", value)),
    ),
    "n_jobs": _either(_NONE, _number("a whole number other than 0", bool, _INTEGER)),
}

_LINEAR_RULES = RULES | {
    "dual": _either(_FLAG, _one_of("auto")),
    "fit_intercept": _FLAG,
    "intercept_scaling": _POSITIVE,
    "max_iter": _COUNT,
}
LINEAR_SVC_RULES = _LINEAR_RULES | {
    "penalty": _one_of("l2", "l1"),
    "loss": _one_of("squared_hinge", "hinge"),
    "multi_class": _one_of("ovr", "crammer_singer"),
}
LINEAR_SVR_RULES = _LINEAR_RULES | {
    "loss": _one_of("epsilon_insensitive", "squared_epsilon_insensitive")
}


def listed(value: Any) -> list[Any]:
    """The values of a parameter that may be one value or several."""
    return list(value) if isinstance(value, list | tuple | range) or np.ndim(value) else [value]


def _several(rule: Rule) -> Rule:
    words = f"{rule[0]}; or a list of such values"
    return words, lambda value: bool(listed(value)) and all(map(rule[1], listed(value)))


SEARCH_RULES = RULES | {
    "Cs": _either(_NONE, _several(_POSITIVE)),
    "gammas": _either(_NONE, _several(RULES["gamma"])),
    "kernel": _either(RULES["kernel"], _several(_one_of(*ON_FEATURES))),
    "degree": _several(_COUNT),
    "epsilon": _either(_NONE, _NOT_NEGATIVE),
    "refit": _FLAG,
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
