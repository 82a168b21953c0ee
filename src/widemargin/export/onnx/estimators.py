"""Each estimator's answers in a graph, from a matrix of features.

Answers are a list: the predictions, and the probabilities if there are any. Until the graph's last
step, a predicted class is its place among `classes_`.
"""

from functools import singledispatch
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier, is_regressor
from sklearn.pipeline import Pipeline

from widemargin.export.onnx.decisions import Decisions
from widemargin.export.onnx.graph import Graph, Tensor
from widemargin.export.onnx.scalers import file_features, scale
from widemargin.export.onnx.vectors import Vectors
from widemargin.export.refusal import ExportError
from widemargin.fitting.model import Model
from widemargin.svm.base import KernelSVM
from widemargin.svm.linear.base import LinearSVM
from widemargin.tables.preparing.file_model import FileModel
from widemargin.tables.preparing.model import _LEAD, PreparedModel


def refusal(model: Any) -> ExportError:
    kind = type(model)
    advice = "; convert it with from_sklearn first" * kind.__module__.startswith("sklearn.svm")
    return ExportError(f"A {kind.__name__} cannot be exported{advice}.")


def steps(pipeline: Pipeline) -> list[Any]:
    """Without those that do nothing, and with those of inner pipelines."""
    given = [step for _, step in pipeline.steps if step not in (None, "passthrough")]
    return [each for s in given for each in (steps(s) if isinstance(s, Pipeline) else [s])]


@singledispatch
def answers(model: Any, g: Graph, x: Tensor) -> list[Tensor]:
    if not hasattr(model, "best_estimator_"):
        raise refusal(model)
    return answers(model.best_estimator_, g, x)


@answers.register
def _of_pipeline(model: Pipeline, g: Graph, x: Tensor) -> list[Tensor]:
    *scalers, last = steps(model)
    for step in scalers:
        x = scale(g, step, x)
    return answers(last, g, x)


def _of_models(
    estimator: Any, g: Graph, x: Tensor, models: list[Model], which: Tensor | None
) -> list[Tensor]:
    """The answers of `models[which]`, with the classes numbered as it has them."""
    decisions = Decisions(g, models, which, getattr(estimator, "n_features_in_", 0))

    def piece(rows: Tensor) -> list[Tensor]:
        if not is_classifier(estimator):
            values = decisions.values(x[rows])
            return [values if is_regressor(estimator) else g.Where(values > 0.0, 1, -1)]
        squares = decisions.squares(x[rows])
        winners = decisions.vote(squares, estimator.break_ties and len(estimator.classes_) > 2)
        has_probabilities = estimator.probability and any(len(model.probA) for model in models)
        return [winners, decisions.probabilities(squares)] if has_probabilities else [winners]

    return g.in_pieces(x.length(), decisions.entries, piece)


@answers.register
def _of_kernel_estimator(model: KernelSVM, g: Graph, x: Tensor) -> list[Tensor]:
    return _of_models(model, g, x, [model._model()], None)


@answers.register
def _of_linear_estimator(model: LinearSVM, g: Graph, x: Tensor) -> list[Tensor]:
    coef = model.coef_ if sp.issparse(model.coef_) else np.atleast_2d(model.coef_)
    scores = Vectors(g, [coef], None).dots(x) + np.asarray(model.intercept_, float)
    if not is_classifier(model):
        return [scores[:, 0]]
    if coef.shape[0] == 1:
        return [(scores[:, 0] > 0.0).astype(np.int64)]
    return [g.Where(getattr(model, "has_weight_", True), scores, -np.inf).argmax(1)]


def _favouring(g: Graph, probabilities: Tensor, chosen: Tensor, classes: int) -> Tensor:
    """As `preparing.model._favouring`."""
    is_own = g.Equal(chosen[:, None], np.arange(classes))
    own = g.GatherElements(probabilities, chosen[:, None], axis=1)
    rivals = g.TopK(probabilities, [classes], outputs=2)[0]
    level = g.ReduceMax((own + g.CumSum(rivals, 1)) / np.arange(2.0, classes + 2), [1])
    part = g.Where(is_own, level + _LEAD, g.Min(probabilities, level))
    agrees = g.Equal(probabilities.argmax(1), chosen)[:, None]
    return g.Where(agrees, probabilities, part / part.sum(1, keepdims=True))


@answers.register
def _of_prepared_model(model: PreparedModel, g: Graph, x: Tensor) -> list[Tensor]:
    """For a table, x is what the encoder gave."""
    x = file_features(g, model, x) if isinstance(model, FileModel) else x
    predictions, *others = answers(model.estimator_, g, x)
    if is_regressor(model):
        return [predictions * float(model.target_scale_[1]) + float(model.target_scale_[0])]
    if not others or getattr(model, "class_weight_", None) is None:
        return [predictions, *others]
    weighed = others[0] * np.asarray(model.class_weight_, float)
    probabilities = weighed / weighed.sum(1, keepdims=True)
    return [predictions, _favouring(g, probabilities, predictions, len(model.classes_))]
