"""Fast, exact support vector machines whose every answer is certified."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from widemargin.fitting.formulations.budget import BudgetError
    from widemargin.fitting.formulations.hard_margin import NotSeparableError
    from widemargin.io.model_file import load, save
    from widemargin.libsvm.estimators import load_libsvm, save_libsvm
    from widemargin.svm.linear.classifier import LinearSVC, l1_min_c
    from widemargin.svm.linear.regressor import LinearSVR
    from widemargin.svm.one_class import OneClassSVM
    from widemargin.svm.svc import SVC, BudgetSVC, NuSVC
    from widemargin.svm.svr import SVR, NuSVR
    from widemargin.tuning import SVCCV, SVRCV

__version__ = "0.1.0"
__all__ = [
    "SVC",
    "SVCCV",
    "SVR",
    "SVRCV",
    "BudgetError",
    "BudgetSVC",
    "LinearSVC",
    "LinearSVR",
    "NotSeparableError",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "l1_min_c",
    "load",
    "load_libsvm",
    "save",
    "save_libsvm",
]

# Imported on first use, so that `widemargin --help` waits for neither scikit-learn nor Numba.
_MODULES = {
    "io.model_file": ("load", "save"),
    "fitting.formulations.budget": ("BudgetError",),
    "fitting.formulations.hard_margin": ("NotSeparableError",),
    "svm.linear.classifier": ("LinearSVC", "l1_min_c"),
    "svm.linear.regressor": ("LinearSVR",),
    "libsvm.estimators": ("load_libsvm", "save_libsvm"),
    "svm.one_class": ("OneClassSVM",),
    "svm.svc": ("SVC", "NuSVC", "BudgetSVC"),
    "svm.svr": ("SVR", "NuSVR"),
    "tuning": ("SVCCV", "SVRCV"),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'widemargin' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"widemargin.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
