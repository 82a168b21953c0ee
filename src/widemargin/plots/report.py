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
from widemargin.tables.cells import listed
from widemargin.tables.preparing.encoder import SET_ASIDE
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


def _summary(data: TrainingData, result: TrainingResult) -> Iterator[Section]:
    estimator, shortcoming = result.model.estimator_, result.shortcoming()
    verdict = "did NOT converge" if estimator.fit_status_ else "is certified"
    certificate = (
        f" Its solution {verdict}: the KKT violation is {estimator.kkt_violation_:.2g}, against a "
        f"tolerance of {estimator.tol:g}."
    )
    if np.isnan(estimator.kkt_violation_):
        certificate = " No time was left to check its solution."
    elif shortcoming and not estimator.fit_status_:  # the certificate would read as praise
        certificate = ""
    lines = [
        f"{shortcoming}." * bool(shortcoming),
        f"The saved model is an {type(estimator).__name__} with the {estimator.kernel} kernel, "
        f"trained on all {data.X.shape[0]:,} rows, of which {len(estimator.support_):,} are "
        f"support vectors.{certificate}",
        "The search was interrupted." * result.interrupted,
    ]
    if not result.estimates:
        yield Section("The model", "\n\n".join([*lines, "Its score was not estimated."]))
    constant = {CLASSIFICATION: "the commonest class", REGRESSION: "the mean"}.get(data.task)
    baseline = f" The baseline always predicts {constant}." * bool(constant)
    names = ["", "estimate", "95% interval", "baseline"]
    openings = ("How good it is", "\n\n".join(lines)), ("How good it is on the latest rows", "")
    for (method, scores, _), (heading, text) in zip(result.estimates, openings, strict=False):
        table = pd.DataFrame([score.formatted() for score in scores], columns=names)
        text += f"\n\nThe scores come from {method}.{baseline}"
        yield Section(heading, text, table=table.iloc[:, : 3 + bool(constant)])


def _worst(
    data: TrainingData, result: TrainingResult, order: np.ndarray, **first: Any
) -> pd.DataFrame:
    """Some of the held-out rows: where they are in the file, `first`, and their own values."""
    order = order[:_ROWS]
    rows, X = result.rows[order], data.X
    is_table = isinstance(X, pd.DataFrame)
    index = X.index[rows] if is_table else pd.Index(rows + 1, name="data row")
    table = pd.DataFrame({name: values[order] for name, values in first.items()}, index)
    if not is_table:
        return table
    kinds = result.model.encoder.kinds  # a column may have been ignored because it is private
    shown = [name for name in X if kinds.get(name) not in SET_ASIDE][:_COLUMNS]
    return pd.concat([table, X.iloc[rows][shown]], axis=1)


def _classification(data: TrainingData, result: TrainingResult, y: np.ndarray) -> Iterator[Section]:
    predicted, margins = result.predicted, result.margins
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
    # A model that misses most of a class is at fault itself. But a class of one row may be a slip.
    missed = classes.index[(classes["recall"] < 0.5) & (classes["rows"] > 1)]
    if len(missed):
        advice = "Their rows are not suspect for that. If they matter, train with --balanced."
        yield Section("Classes that the model mostly misses", f"{listed(missed, 30)}. {advice}")
    if result.shortcoming():
        return
    depths = np.nan_to_num(margins, nan=-np.inf)
    order = depths.argsort()
    order = order[(depths[order] < 0) & ((predicted != y) & ~np.isin(y, missed))[order]]
    table = _worst(data, result, order, label=y, predicted=predicted, margin=margins.round(2))
    if len(order):
        yield Section(
            "Rows most likely mislabelled",
            "These lie deepest on another class's side. Check their labels; some will be right, "
            "and only unusual.",
            table=table,
        )


def _regression(data: TrainingData, result: TrainingResult, y: np.ndarray) -> Iterator[Section]:
    yield Section(
        "Residuals",
        f"{_UNSEEN} A curve or a funnel shows a pattern that the model misses.",
        _figure(partial(residuals, y, result.predicted), (7, 4.4)),
    )
    yield Section(
        "Distribution of errors",
        figure=_figure(partial(signed_histogram, result.margins, ("too high", "too low"))),
    )
    order = (-np.abs(result.margins)).argsort()
    yield Section(
        "The largest errors",
        "These rows are furthest from their predictions. Their values may be worth checking.",
        table=_worst(data, result, order, value=y, predicted=result.predicted),
    )


def _outliers(data: TrainingData, result: TrainingResult) -> Iterator[Section]:
    yield Section(
        "Scores",
        f"{_UNSEEN} Rows with a score below zero are outliers.",
        _figure(partial(signed_histogram, result.margins, ("outliers", "usual rows"))),
    )
    table = _worst(data, result, result.margins.argsort(), score=result.margins)
    yield Section("The most unusual rows", table=table)


def _sections(data: TrainingData, result: TrainingResult) -> Iterator[Section]:
    yield from _summary(data, result)
    if result.results is not None:
        yield Section(
            "The search",
            f"It tried {len(result.results['params']):,} settings, and chose "
            f"{describe_setting(result.setting)}. These scores made the choice, so the best of "
            "them flatters it. Settings given up early show their score on a sample of the rows.",
            _figure(partial(search_map, result.results), (7, 4.8)),
        )
    if len(result.rows) and data.y is None:
        yield from _outliers(data, result)
    elif len(result.rows) and data.y is not None:
        sections = _regression if data.task == REGRESSION else _classification
        yield from sections(data, result, data.y[result.rows])
    notes = [f"{note}." for note in (*data.notes, *data.group_notes)]
    if hasattr(result.model, "encoder_"):
        yield Section("The columns", "\n\n".join(notes), table=result.model.encoder_.describe())
    else:
        done = "They were scaled." if result.model.scales_features else "They were not scaled."
        yield Section("The features", f"There are {data.X.shape[1]:,}. {done}")


def write_report(path: StrPath, name: str, data: TrainingData, result: TrainingResult) -> None:
    target = getattr(result.model, "target", None) or "the label"
    aim = "Outliers" if data.task == OUTLIERS else f"Predicting {target}"
    write_page(path, f"{aim} in {name}", _sections(data, result))
