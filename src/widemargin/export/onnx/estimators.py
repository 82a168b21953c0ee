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

from widemargin.export.onnx.cells import by_cell, route
from widemargin.export.onnx.decisions import Decisions, vote
from widemargin.export.onnx.graph import Graph, Tensor
from widemargin.export.onnx.scalers import file_features, rank, scale
from widemargin.export.onnx.screening import can_screen, screened
from widemargin.export.onnx.vectors import Vectors
from widemargin.export.parts import steps
from widemargin.export.refusal import ExportError
from widemargin.fitting.model import Model
from widemargin.kernels.partition import Tree
from widemargin.local.base import LocalSVM
from widemargin.local.estimators import UNSEEN_SHARE
from widemargin.svm.base import KernelSVM
from widemargin.svm.linear.base import LinearSVM
from widemargin.tables.preparing.file_model import FileModel
from widemargin.tables.preparing.model import _LEAD, PreparedModel


def refusal(model: Any) -> ExportError:
    kind = type(model)
    advice = "; convert it with from_sklearn first" * kind.__module__.startswith("sklearn.svm")
    return ExportError(f"A {kind.__name__} cannot be exported{advice}.")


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


def _has_probabilities(estimator: Any, models: list[Model]) -> bool:
    return getattr(estimator, "probability", False) and len(models[0].probA) > 0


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
        winners = vote(
            g, models, which, squares, estimator.break_ties and len(estimator.classes_) > 2
        )
        if not _has_probabilities(estimator, models):
            return [winners]
        return [winners, decisions.probabilities(squares)]

    return g.in_pieces(x.length(), decisions.entries, piece)


@answers.register
def _of_kernel_estimator(model: KernelSVM, g: Graph, x: Tensor) -> list[Tensor]:
    own = model._model()

    def exact(rows: Tensor) -> list[Tensor]:
        return _of_models(model, g, rows, [own], None)

    if (
        _has_probabilities(model, [own])
        or getattr(model, "break_ties", False)
        or not can_screen(own)
    ):
        return exact(x)
    return [screened(g, own, x, lambda rows: exact(rows)[0])]


def _widening(cell: Model, has_weight: np.ndarray) -> np.ndarray:
    """The matrix that takes a cell's probabilities to those of all the classes."""
    unseen = has_weight.copy()
    unseen[cell.classes[cell.has_weight]] = False
    kept = np.eye(len(unseen))[cell.classes] * (1 - UNSEEN_SHARE * unseen.any())
    return kept + unseen * UNSEEN_SHARE / max(1, unseen.sum())


@answers.register
def _of_local_estimator(model: LocalSVM, g: Graph, x: Tensor) -> list[Tensor]:
    cells = [model._cell_model(number) for number in range(len(model.cells_))]

    def of_cell(which: Tensor, own: Tensor) -> list[Tensor]:
        predictions, *others = _of_models(model, g, own, cells, which)
        if not is_classifier(model):
            return [predictions]
        places = g.pick([cell.classes.astype(np.int64) for cell in cells], which)[predictions]
        if not others:
            return [places]
        return [places, others[0] @ g.pick([_widening(c, model.has_weight_) for c in cells], which)]

    dtypes = [np.int64 if is_classifier(model) else float, float]
    outputs = 1 + _has_probabilities(model, cells)
    return by_cell(g, route(g, Tree(*model.tree_), x), x, of_cell, dtypes[:outputs])


@answers.register(LinearSVM)
def _of_linear_estimator(model: Any, g: Graph, x: Tensor) -> list[Tensor]:
    coef = model.coef_ if sp.issparse(model.coef_) else np.atleast_2d(model.coef_)
    scores = Vectors(g, [coef], None).dots(x) + np.asarray(model.intercept_, float)
    if not is_classifier(model):
        return [scores[:, 0]]
    present, is_pair = getattr(model, "has_weight_", True), coef.shape[0] == 1

    def by_class(values: Tensor) -> Tensor:
        """Of two classes, the first has a score of zero."""
        return g.Pad(values, [0, 1, 0, 0]) if is_pair else g.Where(present, values, -np.inf)

    winners = by_class(scores).argmax(1)
    if not hasattr(model, "predict_proba"):
        return [winners]
    return [winners, g.Softmax(by_class(scores * float(model.probA_) + float(model.probB_)))]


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
    x = rank(g, model.ranks_, x) if model.ranks_ else x
    predictions, *others = answers(model.estimator_, g, x)
    if is_regressor(model):
        return [predictions * float(model.target_scale_[1]) + float(model.target_scale_[0])]
    if not others:
        return [predictions]
    probabilities, weights = others[0], getattr(model, "class_weight_", None)
    if weights is not None:
        sharpened = g.Pow(probabilities, model.power_) if model.power_ != 1 else probabilities
        weighed = sharpened * np.asarray(weights, float)
        probabilities = weighed / weighed.sum(1, keepdims=True)
    if model.threshold_ is not None:
        place = model.classes_.tolist().index(model.positive_)
        predictions = g.Where(probabilities[:, place] >= float(model.threshold_), place, 1 - place)
    elif weights is not None:
        probabilities = _favouring(g, probabilities, predictions, len(model.classes_))
    return [predictions, probabilities]
