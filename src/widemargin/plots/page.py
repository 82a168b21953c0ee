"""One HTML page that holds everything it shows, runs no script and fetches nothing."""

import base64
import io
import warnings
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any, NamedTuple

import matplotlib
import pandas as pd
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

import widemargin
from widemargin.io.files import StrPath, write_atomically


class Section(NamedTuple):
    """Blank lines divide `text` into paragraphs. A table's index is shown if it has a name."""

    heading: str
    text: str = ""
    figure: Figure | None = None
    table: pd.DataFrame | None = None


def _image(figure: Figure) -> str:
    """SVG whose text is left for the browser to set, since it has fonts for every script."""
    svg = io.BytesIO()
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "widemargin"}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(svg, format="svg", dpi=150, bbox_inches="tight", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _shown(value: Any) -> str:
    if pd.isna(value) is True:
        return ""
    if isinstance(value, Real) and not isinstance(value, Integral):
        return f"{value:.0f}" if 1e5 <= abs(float(value)) < 1e15 else f"{value:.5g}"
    return str(value).removesuffix(" 00:00:00")


def _table(frame: pd.DataFrame) -> dict[str, Any]:
    frame = frame.reset_index(drop=frame.index.name is None, allow_duplicates=True)
    return {
        "names": list(frame.columns),
        "numeric": [dtype.kind in "iuf" for dtype in frame.dtypes],
        "rows": [[_shown(value) for value in row] for row in frame.itertuples(index=False)],
    }


def write_page(path: StrPath, title: str, sections: Iterable[Section]) -> None:
    """Write the page atomically. All text is escaped, so none of it can act as markup."""
    templates = Environment(
        loader=PackageLoader("widemargin.plots"), autoescape=True, trim_blocks=True
    )
    templates.filters.update(image=_image, table=_table)
    page = templates.get_template("page.html").render(
        title=title, sections=sections, version=widemargin.__version__
    )
    write_atomically(path, page.encode(errors="replace"))
