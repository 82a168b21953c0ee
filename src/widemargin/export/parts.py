"""Taking a model apart, for any format."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from widemargin.tables.preparing.file_model import FileModel


def steps(pipeline: Pipeline) -> list[Any]:
    """Without those that do nothing, and with those of inner pipelines."""
    given = [step for _, step in pipeline.steps if step not in (None, "passthrough")]
    return [each for s in given for each in (steps(s) if isinstance(s, Pipeline) else [s])]


def file_scales(model: FileModel) -> tuple[np.ndarray, np.ndarray]:
    """By column: what is taken from it, and what it is then multiplied by."""
    offsets, factors = np.zeros((2, model.n_features_in_))
    if not model.scales_features:
        return offsets, factors + 1
    offsets[model.columns_], factors[model.columns_] = model.offsets_, 0.5 / model.half_ranges_
    return offsets, factors
