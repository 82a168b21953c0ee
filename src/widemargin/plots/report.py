"""The page that `widemargin train --report` writes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from widemargin.io.files import StrPath
from widemargin.plots.errors import confusion_matrix, margin_histogram, residuals, signed_histogram
from widemargin.plots.page import Section, write_page
from widemargin.plots.search import search_map
from widemargin.tables.preparing.targets import CLASSIFICATION, OUTLIERS, REGRESSION
from widemargin.tables.training.data import TrainingData
from widemargin.tables.training.scores import by_class
from widemargin.tables.training.trainer import TrainingResult, describe_setting

_ROWS, _COLUMNS = 20, 30
_UNSEEN = "Each row is judged by a model that was trained without it."


def _figure(draw: Callable[..., Any], size: tuple[float, float] = (7, 3.8)) -> Figure:
    figure = Figure(size, layout="constrained")
    draw(ax=figure.subplots())
    return figure


def _summary(examples: TrainingData, outcome: TrainingResult) -> Section:
    estimator = outcome.model.estimator_
    verdict = "did NOT converge" if estimator.fit_status_ else "is certified"
    lines = [
        f"The saved model is an {type(estimator).__name__} with the {estimator.kernel} kernel, "
        f"trained on all {examples.X.shape[0]:,} rows, of which {len(estimator.support_):,} are "
        f"support vectors. Its solution {verdict}: the KKT violation is "
        f"{estimator.kkt_violation_:.2g}, against a tolerance of {estimator.tol:g}.",
        "The search was interrupted." * outcome.interrupted,
    ]
    if not outcome.scores:
        return Section("The model", "\n\n".join([*lines, "Its score was not estimated."]))
    constant = {CLASSIFICATION: "the commonest class", REGRESSION: "the mean"}.get(examples.task)
    lines.append(
        f"The scores come from {outcome.method}."
        + f" The baseline always predicts {constant}." * bool(constant)
    )
    names = ["", "estimate", "95% interval", "baseline"]
    table = pd.DataFrame([score.formatted() for score in outcome.scores], columns=names)
    return Section("How good it is", "\n\n".join(lines), table=table.iloc[:, : 3 + bool(constant)])


def _worst(
    examples: TrainingData, outcome: TrainingResult, order: np.ndarray, **first: Any
) -> pd.DataFrame:
    """Some of the held-out rows: where they are in the file, `first`, and their own values."""
    order = order[:_ROWS]
    rows, X = outcome.rows[order], examples.X
    is_table = isinstance(X, pd.DataFrame)
    index = X.index[rows] if is_table else pd.Index(rows + 1, name="data row")
    table = pd.DataFrame({name: values[order] for name, values in first.items()}, index)
    if not is_table:
        return table
    kinds = outcome.model.encoder.kinds  # a column may have been ignored because it is private
    shown = [name for name in X if kinds.get(name) != "unused"][:_COLUMNS]
    return pd.concat([table, X.iloc[rows][shown]], axis=1)


def _classification(
    examples: TrainingData, outcome: TrainingResult, y: np.ndarray
) -> Iterator[Section]:
    predicted, margins = outcome.predicted, outcome.margins
    classes = by_class(y, predicted)
    side = float(
        np.clip(2.6 + 0.35 * len(classes) + max(len(str(c)) for c in classes.index) / 14, 3.5, 8)
    )
    yield Section(
        "Confusion matrix",
        f"{_UNSEEN} Recall is the share of a class that is found, and precision the share of "
        "its predictions that are right.",
        _figure(partial(confusion_matrix, y, predicted), (side, side)),
        classes.round(3),
    )
    yield Section(
        "Margins",
        "How far each held-out row lies on its own class's side of the boundary with the "
        "strongest rival class. Rows between 0 and 1 are right, but only just.",
        _figure(partial(margin_histogram, margins)),
    )
    depths = np.nan_to_num(margins, nan=-np.inf)  # a label that no other fold has is likely a slip
    order = depths.argsort()
    order = order[(depths[order] < 0) & (predicted != y)[order]]
    table = _worst(examples, outcome, order, label=y, predicted=predicted, margin=margins.round(2))
    yield Section(
        "Rows most likely mislabelled",
        "These lie deepest on another class's side. Check their labels; some will be right, and "
        "only unusual."
        if len(order)
        else "No held-out row was predicted wrongly.",
        table=table if len(order) else None,
    )


def _regression(
    examples: TrainingData, outcome: TrainingResult, y: np.ndarray
) -> Iterator[Section]:
    yield Section(
        "Residuals",
        f"{_UNSEEN} A curve or a funnel shows a pattern that the model misses.",
        _figure(partial(residuals, y, outcome.predicted), (7, 4.4)),
    )
    yield Section(
        "Distribution of errors",
        figure=_figure(partial(signed_histogram, outcome.margins, ("too high", "too low"))),
    )
    order = (-np.abs(outcome.margins)).argsort()
    yield Section(
        "Rows most likely mislabelled",
        "These are furthest from their predictions. Check their values.",
        table=_worst(examples, outcome, order, value=y, predicted=outcome.predicted),
    )


def _outliers(examples: TrainingData, outcome: TrainingResult) -> Iterator[Section]:
    yield Section(
        "Scores",
        f"{_UNSEEN} Rows with a score below zero are outliers.",
        _figure(partial(signed_histogram, outcome.margins, ("outliers", "usual rows"))),
    )
    table = _worst(examples, outcome, outcome.margins.argsort(), score=outcome.margins)
    yield Section("The most unusual rows", table=table)


def _sections(examples: TrainingData, outcome: TrainingResult) -> Iterator[Section]:
    yield _summary(examples, outcome)
    if outcome.results is not None:
        yield Section(
            "The search",
            f"It tried {len(outcome.results['params']):,} settings, and chose "
            f"{describe_setting(outcome.setting)}. These scores made the choice, so the best of "
            "them flatters it. Settings given up early show their score on a sample of the rows.",
            _figure(partial(search_map, outcome.results), (7, 4.8)),
        )
    if len(outcome.rows) and examples.y is None:
        yield from _outliers(examples, outcome)
    elif len(outcome.rows) and examples.y is not None:
        sections = _regression if examples.task == REGRESSION else _classification
        yield from sections(examples, outcome, examples.y[outcome.rows])
    notes = [f"{note}." for note in examples.notes]
    if hasattr(outcome.model, "encoder_"):
        yield Section("The columns", "\n\n".join(notes), table=outcome.model.encoder_.describe())
    else:
        done = "They were scaled." if outcome.model.scale else "They were not scaled."
        yield Section("The features", f"There are {examples.X.shape[1]:,}. {done}")


def write_report(path: StrPath, data: str, examples: TrainingData, outcome: TrainingResult) -> None:
    target = getattr(outcome.model, "target", None) or "the label"
    aim = "Outliers" if examples.task == OUTLIERS else f"Predicting {target}"
    write_page(path, f"{aim} in {data}", _sections(examples, outcome))
