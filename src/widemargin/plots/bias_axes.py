"""What the pictures of optimisers share: the axis of steps."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from widemargin.bias import LeastSquares, NetworkTrace, Trace


def power(exponent: float, _: Any = None) -> str:
    return f"$10^{{{exponent:g}}}$"


def log_steps(path: Trace | NetworkTrace | LeastSquares) -> np.ndarray:
    """Exponents, since a log axis overflows near the horizons of gradient flow."""
    return np.log10(np.maximum(path.steps.astype(float), 1))


def exponent_scale(last: float) -> tuple[tuple[Any, Any], list[int]]:
    """Functions and ticks for an axis of exponents. A long one gives more room to its start."""
    if last <= 10:
        return (np.positive, np.positive), list(range(11))
    return (np.arcsinh, np.sinh), [0, 1, 3, 10, 30, 100, 300]


def over_steps(ax: Axes, ylabel: str) -> Axes:
    last = max(ax.dataLim.x1, 1)
    functions, ticks = exponent_scale(last)
    ax.set_xscale("function", functions=functions)
    ax.set(xticks=ticks, xlim=(0, last))
    ax.xaxis.set_major_formatter(power)
    ax.set(xlabel="step", ylabel=ylabel)
    ax.grid(color="0.92")
    ax.spines[["top", "right"]].set_visible(False)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(fontsize="small", framealpha=0.8, edgecolor="none")
    return ax


def two_panels(height: float = 3.6) -> tuple[Figure, Axes, Axes]:
    figure = Figure((9, height), layout=ConstrainedLayoutEngine(wspace=0.08))
    return figure, figure.add_subplot(121), figure.add_subplot(122)


def step_table(table: pd.DataFrame) -> pd.DataFrame:
    """A `summary`, with the loss as its log only where float64 cannot hold it."""
    table = table.drop(columns="log_loss" if table["loss"].all() else "loss")
    return table.rename(index="{:,.10g}".format)
