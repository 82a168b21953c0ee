"""The `--plot` option of `widemargin fewshot`."""

import io
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from widemargin.cli.common import check_output
from widemargin.extras import require

Plot = Annotated[Path | None, Option(help="Draw how the features cluster: a PNG, SVG or PDF.")]


def check_plot(plot: Path | None, *others: Path) -> None:
    if plot is not None:
        require("plots")
        check_output(plot, *others)
        if plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ValueError(f"{plot}: a plot's name must end in .png, .svg or .pdf")
        if plot.resolve() in (other.resolve() for other in others):
            raise ValueError(f"{plot} cannot be both the plot and the model")


def draw(plot: Path, panels: list[tuple[str, Any, Any]]) -> None:
    from matplotlib.figure import Figure

    from widemargin.io.files import write_atomically
    from widemargin.plots.axes import plain
    from widemargin.plots.features import plot_features

    figure = Figure((8, 5 * len(panels)), dpi=150, layout="constrained")
    for ax, (name, *data) in zip(
        figure.subplots(len(panels), squeeze=False).flat, panels, strict=True
    ):
        plot_features(data[0], data[1], ax).set_title(f"{plain(name)}\n{ax.get_title()}".strip())
    figure.savefig(image := io.BytesIO(), format=plot.suffix[1:].lower())
    write_atomically(plot, image.getvalue())
