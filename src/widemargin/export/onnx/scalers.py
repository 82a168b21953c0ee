"""The steps that turn numbers into other numbers, before an estimator sees them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import preprocessing

from widemargin.export.onnx.graph import Graph, Tensor
from widemargin.export.parts import file_scales
from widemargin.export.refusal import ExportError
from widemargin.tables.preparing.file_model import FileModel
from widemargin.tables.preparing.ranks import Ranks

_NO_LENGTH = 10 * np.finfo(float).eps  # scikit-learn leaves a row that is shorter as it is


def _standard(g: Graph, step: Any, x: Tensor) -> Tensor:
    x = x - step.mean_.astype(float) if step.with_mean else x
    return x / step.scale_.astype(float) if step.with_std else x


def _robust(g: Graph, step: Any, x: Tensor) -> Tensor:
    x = x - step.center_.astype(float) if step.with_centering else x
    return x / step.scale_.astype(float) if step.with_scaling else x


def _min_max(g: Graph, step: Any, x: Tensor) -> Tensor:
    x = x * step.scale_.astype(float) + step.min_.astype(float)
    return g.Clip(x, *map(float, step.feature_range)) if step.clip else x


def _max_abs(g: Graph, step: Any, x: Tensor) -> Tensor:
    x = x / step.scale_.astype(float)
    return g.Clip(x, -1.0, 1.0) if getattr(step, "clip", False) else x


def _normalised(g: Graph, step: Any, x: Tensor) -> Tensor:
    reduce = {"l1": g.ReduceL1, "l2": g.ReduceL2, "max": g.ReduceMax}[step.norm]
    lengths = reduce(abs(x), [1])
    return x / g.Where(lengths < _NO_LENGTH, 1.0, lengths)


SCALERS: dict[type, Callable[[Graph, Any, Tensor], Tensor]] = {
    preprocessing.StandardScaler: _standard,
    preprocessing.RobustScaler: _robust,
    preprocessing.MinMaxScaler: _min_max,
    preprocessing.MaxAbsScaler: _max_abs,
    preprocessing.Normalizer: _normalised,
}


def scale(g: Graph, step: Any, x: Tensor) -> Tensor:
    if type(step) not in SCALERS:
        raise ExportError(
            f"A pipeline with a {type(step).__name__} cannot be exported. For skl2onnx, which "
            "takes more steps but works in float32, use to_sklearn."
        )
    return SCALERS[type(step)](g, step, x)


def file_features(g: Graph, model: FileModel, x: Tensor) -> Tensor:
    """As `FileModel.features`, which clips the values that a sparse row stores."""
    if len(model.wild_columns_):
        low, high = limits = np.full((2, model.n_features_in_), [[-np.inf], [np.inf]])
        limits[:, model.wild_columns_] = model.limits_.T
        x = g.Where(g.Equal(x, 0.0), x, g.Min(g.Max(x, low), high))
    offsets, factors = file_scales(model)
    return (x - offsets) * factors


def rank(g: Graph, ranks: Ranks, x: Tensor) -> Tensor:
    """As `apply_ranks`. A binary search finds the last knot that is not above each value."""
    halvings = max(len(knots) - 1 for _, knots, _ in ranks).bit_length()
    knots, (values, slopes) = (
        np.full((len(ranks), 2**halvings), np.inf),
        np.zeros((2, len(ranks), 2**halvings)),
    )
    for j, (_, own, heights) in enumerate(ranks):
        knots[j, : len(own)], values[j, : len(own)] = own, heights
        slopes[j, : len(own) - 1] = np.diff(heights) / np.diff(own)
    features = np.array([feature for feature, _, _ in ranks], np.int64)
    numbers = g.Max(x[:, features], knots[:, 0])
    places = g.Expand(np.arange(len(ranks)) * 2**halvings, g.Shape(numbers))

    def at(table: np.ndarray, places: Tensor) -> Tensor:
        return g.tensor(table.ravel())[places]

    for step in 2 ** np.arange(halvings)[::-1]:
        places = g.Where(at(knots, places + step) <= numbers, places + step, places)
    ranked = at(values, places) + at(slopes, places) * (numbers - at(knots, places))
    return g.ScatterElements(x, g.Expand(features, g.Shape(ranked)), ranked, axis=1)
