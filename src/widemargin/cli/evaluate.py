"""`widemargin evaluate`"""

import math
import warnings
from pathlib import Path
from typing import Any

from widemargin.cli import options
from widemargin.cli.common import load_model, progress, say, say_table
from widemargin.cli.findings import find_positive, say_threshold, set_threshold

_MOST_CLASSES = 30


def _answers(model: Any, task: str, batch: Any, data: Path) -> Any:
    from widemargin.tables.preparing.targets import REGRESSION, match_classes

    if batch.answers is None:
        target = getattr(model, "target", None)
        lack = "no labels" if target is None else f"no column {target!r}"
        raise ValueError(f"{data} has {lack}; if a column holds the answers, name it with --target")
    if task == REGRESSION:
        return batch.answers.to_numpy()
    return match_classes(batch.answers, model.classes_)


def _check_classes(model: Any, y: Any, data: Path) -> None:
    from widemargin.tables.cells import listed

    known = model.classes_.tolist()
    new = sorted(set(y.tolist()).difference(known))
    if len(new) == len(set(y.tolist())):
        raise ValueError(f"{data} has the labels {listed(new)}, but the model {listed(known)}")
    if new:
        warnings.warn(f"the model never saw {listed(new)}; such rows count as wrong", stacklevel=1)


def _ranks(model: Any, X: Any) -> Any:
    """Of two classes, values that rise towards the second; for any other model, zeros.

    Probabilities come first, since each cell of a local model has a scale of its own.
    """
    import numpy as np

    if len(getattr(model, "classes_", ())) != 2:
        return np.zeros(X.shape[0])
    if not hasattr(model, "predict_proba"):
        return model.decision_function(X).ravel()
    is_prepared = hasattr(model, "probabilities")
    return (model.probabilities(model.features(X)) if is_prepared else model.predict_proba(X))[:, 1]


def _two_class_scores(
    model: Any, positive: Any, y: Any, predicted: Any, ranks: Any, weights: Any
) -> list[Any]:
    from widemargin.tables.preparing.targets import positive_class
    from widemargin.tables.training.scores import measure_calls, measure_ranking
    from widemargin.tables.training.two_classes import positive_decisions

    if positive is None:
        positive = positive_class(y[(y == model.classes_[0]) | (y == model.classes_[1])])
    has_threshold = getattr(model, "threshold_", None) is not None
    calls = measure_calls(y, predicted, positive, weights=weights) if has_threshold else []
    ranks = positive_decisions(model, ranks, positive)
    return calls + measure_ranking(y, ranks, positive, weights=weights)


def evaluate(
    model: options.ModelPath,
    data: options.DataPath,
    target: options.Target = None,
    positive: options.Positive = None,
    threshold: options.Threshold = None,
    encoding: options.Encoding = None,
    separator: options.Separator = None,
    header: options.Header = None,
    header_row: options.HeaderRow = None,
    missing: options.Missing = None,
    sheet: options.Sheet = None,
    decimal_comma: options.DecimalComma = None,
    day_first: options.DayFirst = None,
    year_first: options.YearFirst = False,
    all_rows: options.AllRows = False,
    jobs: options.Jobs = None,
    device: options.Device = "cpu",
) -> None:
    """Score a model on labelled data, beside a constant prediction."""
    import numpy as np
    import pandas as pd

    from widemargin.tables.batches import read_batches
    from widemargin.tables.preparing.targets import CLASSIFICATION, OUTLIERS, REGRESSION, task_of
    from widemargin.tables.training.scores import by_class, measure
    from widemargin.tuning.wild_values import find_wild, is_fill

    fitted = load_model(model, jobs, device)
    set_threshold(fitted, threshold, positive)
    task, parts, classes = task_of(fitted), [], getattr(fitted, "classes_", ())
    if len(classes) == 2 or positive is not None:
        positive = find_positive(classes, positive, getattr(fitted, "positive_", None))
    reading = options.file_options(locals())
    for batch in progress(read_batches(fitted, data, reading, target, scored=True)):
        predicted = fitted.predict(batch.X)
        y = predicted if task == OUTLIERS else _answers(fitted, task, batch, data)
        weights = np.ones(len(y)) if batch.weights is None else batch.weights
        parts.append((y, predicted, _ranks(fitted, batch.X), weights))
    y, predicted, ranks, weights = map(np.concatenate, zip(*parts, strict=True))
    lacking = pd.isna(y) | (weights == 0)
    wild = np.zeros(len(y), bool)
    if task == REGRESSION and not all_rows:  # what training took for data is always scored
        low, high = getattr(fitted, "target_range_", (np.inf, -np.inf))
        wild = find_wild(y) & is_fill(y) & ((y < low) | (y > high))
    if not (scored := ~(lacking | wild)).any():
        raise ValueError(f"{data}: no row has an answer to score against")
    y, predicted, ranks, weights = (each[scored] for each in (y, predicted, ranks, weights))
    if task == CLASSIFICATION:
        _check_classes(fitted, y, data)
    others = (lacking, "with no answer"), (wild, "with a fill value, which --all-rows scores")
    more = "".join(f", and {rows.sum():,} more {which}" for rows, which in others if rows.any())
    say(f"{len(y):,} rows{more}")
    say_threshold(fitted)
    scores = measure(task, y, predicted, weights=weights)
    if len(classes) == 2:
        scores += _two_class_scores(fitted, positive, y, predicted, ranks, weights)
    for score in scores:
        say(str(score))
    if task == CLASSIFICATION and len(table := by_class(y, predicted)) <= _MOST_CLASSES:
        rows = [
            (label, f"{count:,}", *("-" if math.isnan(x) else f"{x:.1%}" for x in shares))
            for label, count, *shares in table.itertuples()
        ]
        say_table([("class", *table.columns), *rows])
