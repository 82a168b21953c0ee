"""What `train` found."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from widemargin.tables.cells import shown
from widemargin.tables.training.scores import Estimate, HeldOut


@dataclass
class TrainingResult:
    """`predicted` and `margins` are for `rows`, each from a model that did not train on it."""

    model: Any = None
    seconds: float = 0.0  # of the last fit
    setting: dict[str, Any] = field(default_factory=dict)
    results: dict[str, Any] | None = None
    estimates: list[Estimate] = field(default_factory=list)  # the usual one, and any by time
    interrupted: bool = False
    held_out: list[HeldOut] = field(default_factory=list)  # behind the next three, in order
    rows: np.ndarray = field(default_factory=lambda: np.empty(0, np.intp))
    predicted: np.ndarray = field(default_factory=lambda: np.empty(0))
    margins: np.ndarray = field(default_factory=lambda: np.empty(0))

    @property
    def is_constant(self) -> bool:
        return hasattr(self.model, "classes_") and len(set(self.predicted.tolist())) == 1

    def shortcoming(self) -> str:
        """A sentence that says so, if the model is no use."""
        if self.is_constant:
            label = shown(self.predicted[0])
            return f"It predicts {label} for every held-out row, and so finds no other class"
        is_good = not self.estimates or self.estimates[0].beats_baseline()
        return "" if is_good else "This is not clearly better than the baseline"


def _describe_value(value: Any) -> str:
    if isinstance(value, dict) or np.ndim(value):
        return "by feature"
    return f"= {value:.4g}" if isinstance(value, float) else f"= {value}"


def describe_setting(setting: dict[str, Any]) -> str:
    return ", ".join(f"{k} {_describe_value(v)}" for k, v in sorted(setting.items()) if k != "tol")
