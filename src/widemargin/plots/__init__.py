"""Figures on Matplotlib axes, and self-contained pages of them. Needs the `plots` extra."""

from widemargin.extras import require

require("plots")

from widemargin.plots.boundary import decision_boundary  # noqa: E402
from widemargin.plots.curves import (  # noqa: E402
    calibration_curve,
    precision_recall_curve,
    roc_curve,
)
from widemargin.plots.errors import confusion_matrix, margins, residuals  # noqa: E402
from widemargin.plots.search import search_map  # noqa: E402

__all__ = [
    "calibration_curve",
    "confusion_matrix",
    "decision_boundary",
    "margins",
    "precision_recall_curve",
    "residuals",
    "roc_curve",
    "search_map",
]
