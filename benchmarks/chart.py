"""Draw the README's chart from the table of untouched sets in docs/benchmarks.md."""

from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"


def main():
    section = (DOCS / "benchmarks.md").read_text().split("\n## Untouched sets\n")[1]
    table = next(part for part in section.split("\n\n") if part.startswith("|"))
    header, _, *rows = ([cell.strip() for cell in line.split("|")] for line in table.splitlines())
    ratios, names = zip(
        *sorted((float(row[header.index("ratio")]), row[1]) for row in rows), strict=True
    )
    figure = Figure((7, 2.8), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(names, ratios, color="#2b6cb0"), fmt="%.1f", padding=3)
    axes.axvline(1, color="#c05621", linewidth=1)
    axes.set_xlabel(
        "SVC fits on untouched sets: times as fast as the faster of scikit-learn and intelex"
    )
    axes.spines[["top", "right"]].set_visible(False)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fixed"}):
        figure.savefig(DOCS / "images" / "benchmark.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
