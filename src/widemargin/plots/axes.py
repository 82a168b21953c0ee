"""What the figures share."""

from typing import Any

from matplotlib.axes import Axes

_LONGEST = 28


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def plain(label: Any) -> str:
    """A user's text, short enough for an axis. Matplotlib would read $...$ as mathematics."""
    text = "".join(filter(str.isprintable, str(label)))
    return (text if len(text) <= _LONGEST else f"{text[: _LONGEST - 1]}…").replace("$", r"\$")
