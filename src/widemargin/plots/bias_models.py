"""Pictures of implicit bias beyond linear classifiers: networks, least squares and factors."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Circle

from widemargin.bias import Factorization, LeastSquares, NetworkTrace
from widemargin.bias.factorization import compare_starts
from widemargin.bias.network import NORMS, network_scoreboard
from widemargin.bias.norms import NormLike
from widemargin.io.files import StrPath
from widemargin.plots.axes import axes_or_new, plain
from widemargin.plots.bias import held_out_sections
from widemargin.plots.bias_axes import log_steps, over_steps, step_table, two_panels
from widemargin.plots.page import Section, write_page

__all__ = ["boundary", "distances", "fits", "network_margins", "nuclear_norms", "singular_values"]

_GRID = 250  # points a side
_MOST_POINTS = 1500
_MOST_VALUES = 5  # singular values
_BY_CLASS = "C0", "C3", "C2", "C1", *(f"C{place}" for place in range(4, 10))


def boundary(path: NetworkTrace, X: Any, ax: Axes | None = None) -> Axes:
    """The classes that a network of two inputs predicts, around its training inputs X.

    Parameters
    ----------
    path : NetworkTrace
    X : array (examples, 2)
    ax : Axes or None, default=None
        Where to draw; by default, a new figure. It is returned.

    Examples
    --------
    >>> from widemargin import bias
    >>> from widemargin.plots.bias_models import boundary
    >>> X, y, *_ = bias.example("moons")
    >>> path = bias.trace_network(X, y, bias.GradientDescent(), 10)
    >>> ax = boundary(path, X)
    """
    ax, X = axes_or_new(ax), X.toarray() if sp.issparse(X) else np.asarray(X)
    if X.shape != (len(path.task.labels), 2):
        raise ValueError(f"X must be the training inputs, with two features; got {X.shape}.")
    room = 0.3 * np.ptp(X, axis=0) + (np.ptp(X, axis=0) == 0)
    grid = np.meshgrid(*np.linspace(X.min(axis=0) - room, X.max(axis=0) + room, _GRID).T)
    scores = path.scores(np.column_stack([each.ravel() for each in grid]))
    scores = np.hstack([0 * scores, scores]) if scores.shape[1] == 1 else scores
    second, first = np.sort(scores, axis=1)[:, -2:].T
    for label, name in enumerate(path.task.classes):
        colour, own = _BY_CLASS[label % len(_BY_CLASS)], scores[:, label]
        lead = (own - np.where(own == first, second, first)).reshape(_GRID, _GRID)
        if lead.max() > 0 > lead.min():
            ax.contourf(*grid, lead, [0, lead.max()], colors=colour, alpha=0.15)
            ax.contour(*grid, lead, [0], colors="black", linewidths=1)
        mine = X[path.task.labels == label][:: 1 + len(X) // _MOST_POINTS]
        style: Any = {"marker": "so^v"[label % 4], "label": f"class {plain(name)}"}
        ax.scatter(mine[:, 0], mine[:, 1], 22 if len(X) < 100 else 6, colour, zorder=3, **style)
    ax.set(xticks=[], yticks=[])
    return ax


def boundaries(traces: Mapping[str, NetworkTrace], X: Any, figure: Figure | SubFigure) -> None:
    """Each run's `boundary`, side by side."""
    panels = figure.subplots(1, len(traces), squeeze=False)[0]
    for ax, (name, path) in zip(panels, traces.items(), strict=True):
        boundary(path, X, ax).set_title(plain(name), fontsize="medium")


def network_margins(
    traces: Mapping[str, NetworkTrace], norm: NormLike, ax: Axes | None = None
) -> Axes:
    """Each run's normalised margin in one norm.

    Parameters
    ----------
    traces : dict of NetworkTrace
        The runs, by name.
    norm : {"l2", "linf", "spectral"}
    ax : Axes or None, default=None
        Where to draw; by default, a new figure. It is returned.

    Examples
    --------
    >>> from widemargin import bias
    >>> from widemargin.plots.bias_models import network_margins
    >>> X, y, *_ = bias.example("moons")
    >>> path = bias.trace_network(X, y, bias.GradientDescent(), 10)
    >>> ax = network_margins({"gd": path}, "l2")
    """
    ax = axes_or_new(ax)
    for name, path in traces.items():
        ax.plot(log_steps(path), path.margin_in(norm), label=plain(name))
    ends = [path.margin_in(norm)[-1] for path in traces.values()]
    if ax.dataLim.y1 > 0:  # early margins can be far below zero
        ax.set_ylim(min(0, 1.5 * min(ends)), 1.1 * ax.dataLim.y1)
    return over_steps(ax, f"{norm} margin")


def margins_by_norm(traces: Mapping[str, NetworkTrace], figure: Figure | SubFigure) -> None:
    """`network_margins` in each norm, side by side, above one legend."""
    for ax, norm in zip(figure.subplots(1, len(NORMS)), NORMS, strict=True):
        network_margins(traces, norm, ax).legend().remove()
    figure.legend(
        *ax.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )


def write_network_report(
    path: StrPath,
    title: str,
    traces: Mapping[str, NetworkTrace],
    X: Any,
    norms: Iterable[NormLike] | None = None,
) -> None:
    """One HTML page on these runs of a network, whose training inputs are X."""
    sections = []
    if np.shape(X)[1:] == (2,):
        boundaries(traces, X, figure := Figure((3 * len(traces), 3), layout="constrained"))
        text = "One network, from the same first weights, on the same data."
        sections.append(Section("Boundaries", text, figure))
    if all(run.degree for run in traces.values()):
        margins_by_norm(traces, figure := Figure((9, 3.2), layout="constrained"))
        text = (
            "The worst score, over the weights' norm to the power of the network's degree. An "
            "optimiser tends to widen the margin in the norm that measures its steps. But the "
            "problem is not convex, so nothing says that it finds the widest."
        )
        sections.append(Section("Normalised margins", text, figure, network_scoreboard(traces)))
    sections += held_out_sections(traces)
    for name, run in traces.items():
        sections.append(Section(name, run.describe(), table=step_table(run.summary(norms))))
    write_page(path, title, sections)


def fits(runs: Mapping[str, LeastSquares], ax: Axes | None = None) -> Axes:
    """Each run's way from its start to the line of best fits, on which the lowest is shortest.

    Across is the weights' part along the minimum-norm solution; up, their part outside the span
    of the rows. So a best fit's distance from the origin is its true length.

    Parameters
    ----------
    runs : dict of LeastSquares
        The runs, by name.
    ax : Axes or None, default=None
        Where to draw; by default, a new figure. It is returned.

    Examples
    --------
    >>> from widemargin import bias
    >>> from widemargin.plots.bias_models import fits
    >>> ax = fits({"gd": bias.least_squares([[1, 2]], [5], bias.GradientDescent(), 100)})
    """
    ax, shortest = axes_or_new(ax), next(iter(runs.values())).min_norm
    radius = float(np.linalg.norm(shortest))
    ax.add_patch(Circle((0, 0), radius, color="0.93", zorder=0))
    for name, run in runs.items():
        x = np.append(run.start @ shortest, run.weights @ shortest) / (radius or 1)
        y = np.append(np.nan if run.start.any() else 0, run.unseen)
        ax.plot(x, y, "o-", markevery=[-1], label=plain(name), zorder=3)
    ax.axvline(radius, color="black", ls="--", lw=1, label="all best fits")
    ax.plot(radius, 0, "o", ms=13, mfc="none", mec="black", label="the shortest")
    top = max(radius, *(run.unseen.max() for run in runs.values())) or 1.0
    ax.set(xlim=(-0.05 * top, 1.4 * top), ylim=(-0.1 * top, 1.05 * top), aspect="equal")
    ax.set(xlabel="weights along the shortest fit", ylabel="weights that no row sees")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(fontsize="small", loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
    return ax


def distances(runs: Mapping[str, LeastSquares], ax: Axes | None = None) -> Axes:
    """Each run's distance from the minimum-norm solution.

    Parameters
    ----------
    runs : dict of LeastSquares
        The runs, by name.
    ax : Axes or None, default=None
        Where to draw; by default, a new figure. It is returned.

    Examples
    --------
    >>> from widemargin import bias
    >>> from widemargin.plots.bias_models import distances
    >>> ax = distances({"gd": bias.least_squares([[1, 2]], [5], bias.GradientDescent(), 100)})
    """
    ax = axes_or_new(ax)
    for name, run in runs.items():
        ax.plot(log_steps(run), run.distance, label=plain(name))
    return over_steps(ax, "distance from the shortest fit")


def write_least_squares_report(path: StrPath, title: str, runs: Mapping[str, LeastSquares]) -> None:
    """One HTML page on these runs, which share their data."""
    figure, left, right = two_panels()
    fits(runs, left)
    distances(runs, right)
    text = (
        "Weights outside the span of the rows change no prediction, so the loss never removes "
        "them. Gradient descent never adds any. If the rows span every direction, there is only "
        "one best fit, and all the runs lie along the axis."
    )
    sections = [Section("The shortest fit", text, figure)]
    sections += [Section(name, run.describe(), table=run.summary()) for name, run in runs.items()]
    write_page(path, title, sections)


def singular_values(run: Factorization, ax: Axes | None = None) -> Axes:
    """The largest singular values by time, against those of the least nuclear norm.

    Parameters
    ----------
    run : Factorization
    ax : Axes or None, default=None
        Where to draw; by default, a new figure. It is returned.

    Examples
    --------
    >>> from widemargin import bias
    >>> from widemargin.plots.bias_models import singular_values
    >>> ax = singular_values(bias.factorize([[1, 2], [2, float("nan")]]))
    """
    ax = axes_or_new(ax)
    ax.semilogx(run.times, run.singular_values[:, :_MOST_VALUES])
    levels = np.linalg.svdvals(run.least)[:_MOST_VALUES]
    name = "at the least nuclear norm"
    ax.hlines(levels, run.times[0], run.times[-1], "black", "--", lw=1, label=name)
    top = run.singular_values[:, 0]
    ax.set_xlim(left=max(run.times[(top > 0.01 * top[-1]).argmax()] / 3, run.times[0]))
    ax.set(xlabel=f"time, from a start of {run.scale:g}", ylabel="singular values")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(fontsize="small", loc="lower left", bbox_to_anchor=(0, 1), frameon=False)
    return ax


def nuclear_norms(runs: Sequence[Factorization], ax: Axes | None = None) -> Axes:
    """The nuclear norm at which the flow ends, by the size of its start.

    Parameters
    ----------
    runs : list of Factorization
    ax : Axes or None, default=None
        Where to draw; by default, a new figure. It is returned.

    Examples
    --------
    >>> from widemargin import bias
    >>> from widemargin.plots.bias_models import nuclear_norms
    >>> ax = nuclear_norms(bias.factorize_from([[1, 2], [2, float("nan")]], [1, 0.01]))
    """
    ax, table = axes_or_new(ax), compare_starts(runs).sort_index()
    ax.semilogx(table.index, table["nuclear_norm"], "o-", label="gradient flow")
    ax.axhline(runs[0].least_norm, color="black", ls="--", lw=1, label="the least")
    ax.set(xlabel="size of the start", ylabel="final nuclear norm")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(fontsize="small", loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
    return ax


def write_factors_report(path: StrPath, title: str, runs: Sequence[Factorization]) -> None:
    """One HTML page on these runs, which share their matrix."""
    figure, left, right = two_panels()
    singular_values(min(runs, key=lambda run: run.scale), left)
    nuclear_norms(runs, right)
    table = compare_starts(runs)
    write_page(path, title, [Section("Completing the matrix", runs[0].describe(), figure, table)])
