"""Cross-validated search for C and the kernel's parameters, sharing work between the fits."""

from widemargin.tuning.base import SearchInterrupted
from widemargin.tuning.estimators import SVCCV, SVRCV

__all__ = ["SVCCV", "SVRCV", "SearchInterrupted"]
