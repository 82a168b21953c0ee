"""Fast, exact support vector machines whose every answer is certified."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from widemargin.io.model_file import load, save
    from widemargin.svm.svc import SVC

__version__ = "0.1.0"
__all__ = ["SVC", "load", "save"]

# Imported on first use, so that `widemargin --help` waits for neither scikit-learn nor Numba.
_HOMES = {"SVC": "svm.svc", "load": "io.model_file", "save": "io.model_file"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'widemargin' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"widemargin.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
