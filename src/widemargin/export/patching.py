"""Putting the estimators behind `sklearn.svm`, for code that nobody edits."""

import sys
from types import ModuleType
from typing import Any

import joblib
import sklearn.svm
from joblib.parallel import LokyBackend

from widemargin import svm

_replaced: list[tuple[ModuleType, str, Any]] = []  # each module, a name in it, and what that was


class _PatchingBackend(LokyBackend):
    """joblib's usual workers. They are new interpreters, so each applies the patch as it starts."""

    def configure(self, *arguments: Any, **options: Any) -> int:
        given = getattr(self, "backend_kwargs", {}) | options
        own = given.get("initializer"), given.get("initargs", ())
        return super().configure(*arguments, **options | {"initializer": _start, "initargs": own})


def _start(initializer: Any, arguments: tuple[Any, ...]) -> None:
    patch_sklearn()
    if initializer is not None:
        initializer(*arguments)


def _importers(name: str, original: Any) -> list[ModuleType]:
    """The modules that have imported `original` under its own name.

    The one that defines it keeps it, so that old pickles load. So does one that has subclassed it,
    whose methods may call their base class by name.
    """
    heirs: list[type] = original.__subclasses__() if isinstance(original, type) else []
    keeping = {each.__module__ for each in (original, *heirs)}
    return [
        module
        for path, module in list(sys.modules.items())
        if path not in keeping and type(module) is ModuleType and vars(module).get(name) is original
    ]


def patch_sklearn() -> None:
    """Make the names of `sklearn.svm` mean widemargin's estimators, until `unpatch_sklearn`.

    That holds in the modules that have imported them already, and in joblib's workers.

    Examples
    --------
    >>> import sklearn.svm, widemargin
    >>> widemargin.patch_sklearn()
    >>> sklearn.svm.SVC is widemargin.SVC
    True
    >>> widemargin.unpatch_sklearn()
    """
    if _replaced:
        return
    for name in set(sklearn.svm.__all__) & set(dir(svm)):
        original = getattr(sklearn.svm, name)
        for module in _importers(name, original):
            _replaced.append((module, name, original))
            setattr(module, name, getattr(svm, name))
    joblib.register_parallel_backend("loky", _PatchingBackend)


def unpatch_sklearn() -> None:
    """Undo `patch_sklearn`. A module that imported an estimator in between keeps widemargin's.

    Examples
    --------
    >>> import sklearn.svm, widemargin
    >>> widemargin.patch_sklearn()
    >>> widemargin.unpatch_sklearn()
    >>> sklearn.svm.SVC is widemargin.SVC
    False
    """
    if _replaced:
        joblib.register_parallel_backend("loky", LokyBackend)
    while _replaced:
        setattr(*_replaced.pop())
