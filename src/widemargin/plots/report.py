"""The page that `widemargin train --report` writes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from widemargin.io.files import StrPath
from widemargin.plots.columns import MOST_BARS, effects_figure, importance_bars
from widemargin.plots.curves import calibration_curve, precision_recall_curve, roc_curve
from widemargin.plots.errors import confusion_matrix, margin_histogram, residuals, signed_histogram
from widemargin.plots.page import Section, write_page
from widemargin.plots.search import search_map
from widemargin.tables.cells import listed, shown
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


def _threshold(model: Any) -> str:
    if model.threshold_ is None:
        return ""
    return f"It predicts {shown(model.positive_)} from a probability of {model.threshold_:.3g}."


def _make_up(model: Any) -> str:
    estimator, rows = model.estimator_, f"trained on {model.summary_['rows']:,} rows"
    if not hasattr(estimator, "support_"):
        return f"The saved model is a {type(estimator).__name__}, {rows}."
    kind = f"an {type(estimator).__name__}"
    if hasattr(estimator, "n_cells_"):
        kind = f"a {type(estimator).__name__} of {estimator.n_cells_:,} cells"
    return (
        f"The saved model is {kind} with the {estimator.kernel} kernel, {rows}, of which "
        f"{len(estimator.support_):,} are support vectors."
    )


def _certificate(estimator: Any, is_useful: bool) -> str:
    if np.isnan(estimator.duality_gap_):
        return " No time was left to check its solution."
    if hasattr(estimator, "relative_gap_"):
        name, value = "relative duality gap", estimator.relative_gap_
        failed = value > estimator.tol
    else:
        name, value, failed = "KKT violation", estimator.kkt_violation_, estimator.fit_status_
    if not (failed or is_useful):  # the certificate would read as praise
        return ""
    return (
        f" Its solution {'did NOT converge' if failed else 'is certified'}: the {name} is "
        f"{value:.2g}, against a tolerance of {estimator.tol:g}."
    )


def _summary(data: TrainingData, result: TrainingResult) -> Iterator[Section]:
    shortcoming = result.shortcoming()
    lines = [
        f"{shortcoming}." * bool(shortcoming),
        _make_up(result.model) + _certificate(result.model.estimator_, not shortcoming),
        _threshold(result.model),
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


def _reasons(data: TrainingData, model: Any) -> Iterator[Section]:
    summary = model.summary_
    if summary.get("leak"):
        yield Section("A possible leak", f"{summary['leak']}.")
    for name, sides in summary.get("words", {}).items():
        if sides:
            yield Section(
                f"The most telling words in {shown(name)}",
                "Of the common words, those that move the prediction furthest by themselves.",
                table=pd.DataFrame({"towards": [*sides], "words": map(", ".join, sides.values())}),
            )
    if not (ranking := summary.get("importance")):
        return
    height = 1 + 0.26 * min(MOST_BARS, len(ranking["falls"]))
    yield Section(
        "The columns that matter",
        "How far the score on held-out rows falls when one column's values are shuffled among "
        "them. Columns that can stand in for each other share their importance.",
        _figure(partial(importance_bars, ranking), (7, height)),
    )
    quantity = "mean prediction"
    if data.task == CLASSIFICATION:
        quantity = "mean probability" if hasattr(model, "predict_proba") else "share predicted"
    of = f" for {shown(data.positive)}" * (data.positive is not None)
    if summary["effects"]:
        yield Section(
            "Their effects",
            f"The {quantity}{of} when every row is given one value of a column, and keeps its "
            "others. This shows what the model does, not what causes what.",
            effects_figure(summary["effects"], quantity, data.task == CLASSIFICATION),
        )


def _curves(data: TrainingData, result: TrainingResult, scores: np.ndarray) -> Iterator[Section]:
    model, held = result.model, data.take(result.rows)
    actual, called = held.y == data.positive, result.predicted == data.positive
    if actual.all() or not actual.any():
        return
    weights = np.ones(len(actual)) if held.weights is None else held.weights
    figure = Figure((8, 4.1), layout="constrained")
    left, right = figure.subplots(1, 2)
    roc_curve(actual, scores, left, weights).set_title("ROC")
    precision_recall_curve(actual, scores, right, weights).set_title("Precision and recall")
    if called.any():
        recall, alarms = (np.average(called, weights=weights * side) for side in (actual, ~actual))
        left.plot(alarms, recall, "ko")
        right.plot(recall, np.average(actual, weights=weights * called), "ko")
    yield Section(
        f"Finding {shown(data.positive)}",
        "Each point of a curve is a threshold, on held-out rows. The dot is what the model does "
        "now, and --threshold moves it. The dashed line is chance.",
        figure,
    )
    if not hasattr(model, "predict_proba"):
        return
    class_weights = getattr(model, "class_weight_", None)
    if is_weighted := class_weights is not None and np.ptp(class_weights) > 0:
        weights = weights * class_weights[model.classes_.searchsorted(held.y)]
    if model.threshold_ is None:  # as `predict_proba` makes the prediction the likelier class
        scores = np.where((scores > 0.5) == called, scores, 0.5)
    yield Section(
        "Calibration",
        "On the dashed line, a probability is as often right as it says. The bars show what chance "
        "could explain."
        + " With --balanced, the probabilities and this figure treat the two classes as equally "
        "common, so a rare class is much rarer than its probability says." * bool(is_weighted),
        _figure(partial(calibration_curve, actual, scores, weights=weights), (4.2, 4)),
    )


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
    names = [name for name in X if kinds.get(name) not in SET_ASIDE][:_COLUMNS]
    return pd.concat([table, X.iloc[rows][names]], axis=1)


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


def _sections(
    data: TrainingData, result: TrainingResult, scores: np.ndarray | None
) -> Iterator[Section]:
    yield from _summary(data, result)
    yield from _reasons(data, result.model)
    if scores is not None:
        yield from _curves(data, result, scores)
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


def write_report(
    path: StrPath, name: str, data: TrainingData, result: TrainingResult, scores: np.ndarray | None
) -> None:
    """`scores` are as `review` returns them."""
    target = getattr(result.model, "target", None) or "the label"
    aim = "Outliers" if data.task == OUTLIERS else f"Predicting {target}"
    write_page(path, f"{aim} in {name}", _sections(data, result, scores))
