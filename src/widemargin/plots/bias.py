"""Pictures of the paths of optimisers, from `widemargin.bias`."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import FuncNorm
from matplotlib.figure import Figure

from widemargin.bias.measures import Trace
from widemargin.bias.network import NetworkTrace
from widemargin.bias.norms import NormLike
from widemargin.bias.tracing import scoreboard
from widemargin.io.files import StrPath
from widemargin.plots.axes import axes_or_new, plain
from widemargin.plots.bias_axes import (
    exponent_scale,
    log_steps,
    over_steps,
    power,
    step_table,
    two_panels,
)
from widemargin.plots.page import Section, write_page

__all__ = [
    "angles",
    "excess",
    "held_out",
    "lengths",
    "margins",
    "shares",
    "side_by_side",
    "turning",
    "write_bias_report",
]

_ROUNDING = 1e-12  # of a loss
_MOST_POINTS = 1500
_MOST_CURVES = 60
_MOST_NAMED = 8  # points


def _busiest_pair(path: Trace) -> tuple[tuple[int, int], np.ndarray, np.ndarray]:
    """The two classes that hold most of the margin, with the path and the best normal to them."""
    task, best = path.task, path.best
    if task.outputs == 1:
        return (0, 1), path.weights, best.weights
    flows = -np.eye(task.outputs)[task.labels].T @ best.dual_coef
    a, b = divmod(int(np.triu(flows + flows.T, 1).argmax()), task.outputs)
    return (a, b), path.weights[:, b] - path.weights[:, a], best.weights[b] - best.weights[a]


def _plane(normals: np.ndarray, best: np.ndarray) -> np.ndarray:
    """Two columns: the best normal, and the direction in which the path most differs from it."""
    along = best / np.linalg.norm(best)
    units = normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-300)
    across = np.linalg.svd(units - np.outer(units @ along, along), full_matrices=False)[2][0]
    return np.column_stack([along, across - (across @ along) * along])


def _line(ax: Axes, normal: np.ndarray, level: float, centre: np.ndarray, **style: Any) -> None:
    if length := np.hypot(*normal):
        unit = normal / length
        foot = centre + (level / length - unit @ centre) * unit
        radius = np.ptp(ax.get_xlim()) * np.array([-unit[1], unit[0]])
        ax.axline(foot, foot + radius, **style)


def turning(path: Trace, ax: Axes | None = None) -> Axes:
    """The boundary at each power of ten, against the widest margin and its support vectors.

    Beyond two weights (or two features and an intercept), it shows the plane in which the
    boundary turns most. Of several classes, it shows the pair that most limits the margin.

    Parameters
    ----------
    path : Trace
    ax : Axes or None, default=None
        Where to draw; by default, a new figure. It is returned.

    Examples
    --------
    >>> from widemargin import bias
    >>> from widemargin.plots.bias import turning
    >>> X, y, *_ = bias.example("six-points")
    >>> path = bias.trace(X, y, bias.GradientDescent(), 100)
    >>> ax = turning(path)
    """
    ax, task = axes_or_new(ax), path.task
    pair, normals, best = _busiest_pair(path)
    rows = np.flatnonzero(np.isin(task.labels, pair))
    rows = np.union1d(
        rows[:: 1 + len(rows) // _MOST_POINTS], np.intersect1d(rows, path.best.support)
    )
    width = len(best)
    if width <= 2 + task.constant:
        basis, names = np.eye(width, 2), ["feature 1", "feature 2" if width > 1 else ""]
        names[1] = "constant feature" if task.constant and width == 2 else names[1]
    else:
        basis, names = _plane(normals, best), ["across the best boundary", "along it"]
    points, offset = task.X[rows] @ basis, width == 3 and task.constant
    size = 30 if len(rows) < 100 else 8
    for label, marker, colour in zip(pair, "so", ("C0", "C3"), strict=True):
        name = f"class {plain(task.classes[label])}"
        mine = points[task.labels[rows] == label]
        ax.scatter(mine[:, 0], mine[:, 1], size, colour, marker=marker, label=name, zorder=3)
    if len(task.labels) <= _MOST_NAMED:
        for row, point in zip(rows, points, strict=True):
            ax.annotate(f"P{row + 1}", point, (7, -9), textcoords="offset points")
    held = points[np.isin(rows, path.best.support) & (abs(task.X[rows] @ best) < 1.001)]
    ax.plot(*held.T, "o", ms=2.2 * size**0.5, mfc="none", mec="0.2", label="support", zorder=4)
    low, high = points.min(axis=0), points.max(axis=0)
    centre, half = (low + high) / 2, 0.6 * (high - low).max() or 1.0
    ax.set(xlim=centre[0] + [-half, half], ylim=centre[1] + [-half, half], aspect="equal")

    exponents = log_steps(path)
    shown = np.isin(path.steps, path.landmarks)
    functions, ticks = exponent_scale(last := max(exponents[-1], 1))
    colours = ScalarMappable(FuncNorm(functions, 0, last), colormaps["viridis_r"])
    for w, colour in zip(normals[shown], colours.to_rgba(exponents[shown]), strict=True):
        _line(ax, w @ basis, -w[-1] * offset, centre, color=colour, lw=1.3)
    for level in (-1, 0, 1):
        style: Any = (
            {"ls": ":", "lw": 0.8} if level else {"ls": "--", "label": f"widest {path.norm}"}
        )
        _line(ax, best @ basis, level - best[-1] * offset, centre, color="black", **style)
    ax.figure.colorbar(colours, ax=ax, label="step", ticks=ticks, format=power, shrink=0.8)
    ax.set(xlabel=names[0], ylabel=names[1])
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, fontsize="small")
    return ax


def angles(traces: Mapping[str, Trace], ax: Axes | None = None) -> Axes:
    """Each run's angle to its predicted limit; dotted where that is one of several optima.

    Parameters
    ----------
    traces : dict of Trace
        The runs, by name.
    ax : Axes or None, default=None
        Where to draw; by default, a new figure. It is returned.

    Examples
    --------
    >>> from widemargin import bias
    >>> from widemargin.plots.bias import angles
    >>> X, y, *_ = bias.example("six-points")
    >>> path = bias.trace(X, y, bias.GradientDescent(), 100)
    >>> ax = angles({"gd": path})
    """
    ax = axes_or_new(ax)
    for place, (name, path) in enumerate(traces.items()):
        if path.limit.norm or path.limit.penalty:
            label = f"{plain(name)}, to {path.limit.norm or 'its minimum'}"
            unique = not path.limit.norm or path.widest[path.limit.norm].unique
            label += "" if unique else " (not unique)"
            ax.plot(log_steps(path), path.angle, "-" if unique else ":", c=f"C{place}", label=label)
    ax.set_ylim(0, max(ax.get_ylim()[1], 1))
    return over_steps(ax, "angle to the limit, degrees")


def margins(traces: Mapping[str, Trace], ax: Axes | None = None) -> Axes:
    """Each run's margin, as a share of the widest in its own norm.

    Parameters
    ----------
    traces : dict of Trace
        The runs, by name.
    ax : Axes or None, default=None
        Where to draw; by default, a new figure. It is returned.

    Examples
    --------
    >>> from widemargin import bias
    >>> from widemargin.plots.bias import margins
    >>> X, y, *_ = bias.example("six-points")
    >>> path = bias.trace(X, y, bias.GradientDescent(), 100)
    >>> ax = margins({"gd": path})
    """
    ax, ends = axes_or_new(ax), []
    for place, (name, path) in enumerate(traces.items()):
        shares = path.attained(path.norm)
        ax.plot(log_steps(path), shares, c=f"C{place}", label=f"{plain(name)}, in {path.norm}")
        ends.append(shares[-1])
    ax.axhline(1, color="black", ls="--", lw=1)
    floor = max(ax.get_ylim()[0], min(0, 2 * min(ends)))  # early margins can be far below zero
    ax.set_ylim(floor, 1 + 0.05 * (1 - floor))
    return over_steps(ax, "share of the widest margin")


def _stack(ax: Axes, x: np.ndarray, shares: np.ndarray, support: np.ndarray) -> None:
    """A band for each point, with the support vectors in colour at the bottom."""
    rows = np.append(support, np.setdiff1d(np.arange(shares.shape[1]), support))
    colours = ["#f4b266" if row in support else "0.85" for row in rows]
    ax.stackplot(x, shares[:, rows].T, colors=colours, edgecolor="white", lw=0.8, zorder=2)
    middles = shares[:, rows].cumsum(axis=1) - shares[:, rows] / 2
    inside = np.flatnonzero(abs(x - (x[0] + x[-1]) / 2) <= 0.47 * (x[-1] - x[0]))
    for row, middle in zip(rows, middles.T, strict=True):
        if len(inside) and shares[widest := inside[shares[inside, row].argmax()], row] > 0.025:
            side = "left" if widest < len(x) / 2 else "right"
            name = f"P{row + 1}" + " (support)" * (row in support)
            ax.text(x[widest], middle[widest], name, ha=side, va="center_baseline", size="small")
    ax.set_ylim(0, 1)


def shares(path: Trace, ax: Axes | None = None) -> Axes:
    """The points' shares of the gradient: those off the margin lose their say.

    A few points are stacked and named as in `turning`; many get a line each, on a log axis.

    Parameters
    ----------
    path : Trace
    ax : Axes or None, default=None
        Where to draw; by default, a new figure. It is returned.

    Examples
    --------
    >>> from widemargin import bias
    >>> from widemargin.plots.bias import shares
    >>> X, y, *_ = bias.example("six-points")
    >>> path = bias.trace(X, y, bias.GradientDescent(), 100)
    >>> ax = shares(path)
    """
    ax, x = axes_or_new(ax), log_steps(path)
    support = path.best.support
    if path.shares.shape[1] <= _MOST_NAMED:
        _stack(ax, x, path.shares, support)
        return over_steps(ax, "share of the gradient")
    others = np.setdiff1d(np.arange(path.shares.shape[1]), support)
    for rows, colour, name in ((others, "0.65", "other points"), (support, "C3", "support points")):
        if len(rows):
            some = rows[path.shares[-1, rows].argsort()[:: -1 - len(rows) // _MOST_CURVES]]
            ax.plot(x, path.shares[:, some], color=colour, lw=0.9)[0].set_label(name)
    ax.plot(x, path.shares[:, support].sum(axis=1), "k", lw=2, label="the support together")
    ax.set(yscale="log", ylim=(1e-4 / path.shares.shape[1], 1.5))
    return over_steps(ax, "share of the gradient")


def excess(traces: Mapping[str, Trace], ax: Axes | None = None) -> Axes:
    """How far each run's loss is above the least, on data that is not separable.

    Parameters
    ----------
    traces : dict of Trace
        The runs, by name.
    ax : Axes or None, default=None
        Where to draw; by default, a new figure. It is returned.

    Examples
    --------
    >>> from widemargin import bias
    >>> from widemargin.plots.bias import excess
    >>> X, y, *_ = bias.example("overlap")
    >>> path = bias.trace(X, y, bias.GradientDescent(), 100)
    >>> ax = excess({"gd": path})
    """
    ax = axes_or_new(ax)
    for name, path in traces.items():
        ax.semilogy(log_steps(path), np.clip(path.excess, _ROUNDING, 1e30), label=plain(name))
    return over_steps(ax, "loss above the least")


def lengths(traces: Mapping[str, Trace], ax: Axes | None = None) -> Axes:
    """The l2 length of each run's weights, which levels off only if the loss has a minimum.

    Parameters
    ----------
    traces : dict of Trace
        The runs, by name.
    ax : Axes or None, default=None
        Where to draw; by default, a new figure. It is returned.

    Examples
    --------
    >>> from widemargin import bias
    >>> from widemargin.plots.bias import lengths
    >>> X, y, *_ = bias.example("overlap")
    >>> path = bias.trace(X, y, bias.GradientDescent(), 100)
    >>> ax = lengths({"gd": path})
    """
    ax = axes_or_new(ax)
    for name, path in traces.items():
        ax.plot(log_steps(path), path.length_in("l2"), label=plain(name))
    ax.set_ylim(bottom=0)
    return over_steps(ax, "length of the weights")


def held_out(
    traces: Mapping[str, Trace | NetworkTrace], measure: str = "loss", ax: Axes | None = None
) -> Axes:
    """Each run's held-out "loss" or "accuracy".

    Parameters
    ----------
    traces : dict of Trace or NetworkTrace
        Runs that were given `test`, by name.
    measure : {"loss", "accuracy"}, default="loss"
    ax : Axes or None, default=None
        Where to draw; by default, a new figure. It is returned.

    Examples
    --------
    >>> from widemargin import bias
    >>> from widemargin.plots.bias import held_out
    >>> X, y, _, test = bias.example("held-out")
    >>> path = bias.trace(X, y, bias.GradientDescent(), 100, test=test)
    >>> ax = held_out({"gd": path}, "accuracy")
    """
    ax = axes_or_new(ax)
    for name, path in traces.items():
        if (values := getattr(path, f"test_{measure}")) is None:
            raise ValueError(f"The run {name!r} has no held-out data; give `trace` a `test`.")
        ax.plot(log_steps(path), np.minimum(values, 1e30), label=plain(name))
    low, high = np.clip(ax.dataLim.intervaly, 1e-4, 1e3)  # a loss can span hundreds of decades
    if measure == "loss" and high > 30 * low:
        ax.set_ylim(low / 1.5, high * 1.5)
        ax.set_yscale("log")
    return over_steps(ax, f"held-out {measure}")


def side_by_side(board: pd.DataFrame, ax: Axes | None = None, form: str = ".4f") -> Axes:
    """A `scoreboard` of optimisers against norms, with the best of each column in bold.

    Parameters
    ----------
    board : DataFrame
    ax : Axes or None, default=None
        Where to draw; by default, a new figure. It is returned.
    form : str, default=".4f"
        The format of the numbers.

    Examples
    --------
    >>> from widemargin import bias
    >>> from widemargin.plots.bias import side_by_side
    >>> X, y, *_ = bias.example("six-points")
    >>> path = bias.trace(X, y, bias.GradientDescent(), 100)
    >>> ax = side_by_side(bias.scoreboard({"gd": path}, ["l2", "linf"]))
    """
    ax, values = axes_or_new(ax), board.to_numpy()
    low, top = values.min(axis=0), values.max(axis=0)
    ranks = 1 - (top - values) / np.maximum(top - low, 1e-3)
    ax.imshow(ranks, cmap="Blues", vmin=-0.1, vmax=2, aspect="auto", interpolation="nearest")
    for (row, column), value in np.ndenumerate(values):
        weight = "bold" if value >= top[column] - 1e-9 else "normal"
        ax.text(column, row, format(value, form), ha="center", va="center", weight=weight)
    ax.set_xticks(range(values.shape[1]), board.columns)
    ax.set_yticks(range(len(values)), [plain(name) for name in board.index])
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    ax.spines[:].set_visible(False)
    return ax


def _overview(traces: Mapping[str, Trace], norms: Iterable[NormLike]) -> Iterator[Section]:
    board = scoreboard(traces, norms)
    figure = Figure((3 + board.shape[1], 0.5 + 0.4 * len(board)), layout="constrained")
    side_by_side(board, figure.subplots())
    yield Section(
        "Optimisers against norms",
        "Many boundaries separate these classes. Each norm ranks one of them widest, and each "
        "optimiser drifts towards that of its own norm. Below is the share of each norm's widest "
        "margin that each run ended with: 1 is the best possible, and a negative share means that "
        "a point is still on the wrong side.",
        figure,
    )
    figure, left, right = two_panels()
    angles(traces, left)
    margins(traces, right)
    yield Section(
        "Angle and margin",
        "Each run is measured in its own norm, against steps on a log scale.",
        figure,
    )


def _settling(traces: Mapping[str, Trace]) -> Section:
    figure, left, right = two_panels()
    excess(traces, left)
    lengths(traces, right)
    first = next(iter(traces.values()))
    return Section("No widest margin", first.minima.describe(first.loss_name), figure)


def held_out_sections(traces: Mapping[str, Trace | NetworkTrace]) -> Iterator[Section]:
    if all(path.test_loss is not None for path in traces.values()):
        figure, left, right = two_panels()
        held_out(traces, "loss", left)
        held_out(traces, "accuracy", right)
        text = (
            "While the weights grow, each held-out error costs ever more. The loss can therefore "
            "rise while the accuracy still improves."
        )
        yield Section("Held-out data", text, figure)


def write_bias_report(
    path: StrPath, title: str, traces: Mapping[str, Trace], norms: Iterable[NormLike]
) -> None:
    """One HTML page on these runs, which share their data.

    Parameters
    ----------
    path : str or path
    title : str
    traces : dict of Trace
        The runs, by name.
    norms : list of str or float
        The norms to compare the runs in.

    Examples
    --------
    >>> from widemargin import bias
    >>> from widemargin.plots.bias import write_bias_report
    >>> X, y, *_ = bias.example("six-points")
    >>> path = bias.trace(X, y, bias.GradientDescent(), 100)
    >>> write_bias_report("bias.html", "Six points", {"gd": path}, ["l2"])
    """
    separable = all(run.widest.separable for run in traces.values())
    sections = list(_overview(traces, norms)) if separable else [_settling(traces)]
    sections += held_out_sections(traces)
    for name, run in traces.items():
        figure, text = None, run.describe() if separable or run.limit.penalty else ""
        if separable:
            figure, left, right = two_panels(4)
            turning(run, left)
            shares(run, right)
        sections.append(Section(name, text, figure, step_table(run.summary())))
    write_page(path, title, sections)
