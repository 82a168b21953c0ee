"""Figures on Matplotlib axes, and self-contained pages of them. Needs the `plots` extra."""

from widemargin.extras import require

require("plots")
