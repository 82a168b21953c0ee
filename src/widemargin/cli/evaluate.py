"""`widemargin evaluate`"""

import math
import warnings
from pathlib import Path
from typing import Any

from widemargin.cli import options
from widemargin.cli.common import load_model, progress, say, say_table

_MOST_CLASSES = 30


def _answers(model: Any, task: str, batch: Any, data: Path) -> Any:
    from widemargin.tables.preparing.targets import REGRESSION, match_classes
    from widemargin.tables.reading.table import naming

    if batch.answers is None:
        target = getattr(model, "target", None)
        lack = "no labels" if target is None else f"no column {target!r}"
        raise ValueError(f"{data} has {lack}; if a column holds the answers, name it with --target")
    if task != REGRESSION:
        return match_classes(batch.answers, model.classes_)
    with naming(data):
        column = batch.parser.convert(batch.answers.to_frame(), {batch.answers.name: "number"})
    return column.to_numpy()[:, 0]


def _check_classes(model: Any, y: Any, data: Path) -> None:
    from widemargin.tables.cells import listed

    known = model.classes_.tolist()
    new = sorted(set(y.tolist()).difference(known))
    if len(new) == len(set(y.tolist())):
        raise ValueError(f"{data} has the labels {listed(new)}, but the model {listed(known)}")
    if new:
        warnings.warn(f"the model never saw {listed(new)}; such rows count as wrong", stacklevel=1)


def evaluate(
    model: options.ModelPath,
    data: options.DataPath,
    target: options.Target = None,
    encoding: options.Encoding = None,
    separator: options.Separator = None,
    header: options.Header = None,
    sheet: options.Sheet = None,
    decimal_comma: options.DecimalComma = None,
    day_first: options.DayFirst = None,
    jobs: options.Jobs = None,
    device: options.Device = "cpu",
) -> None:
    """Score a model on labelled data, beside a constant prediction."""
    import numpy as np
    import pandas as pd

    from widemargin.tables.batches import read_batches
    from widemargin.tables.preparing.targets import CLASSIFICATION, OUTLIERS, task_of
    from widemargin.tables.training.scores import by_class, measure

    fitted = load_model(model, jobs, device)
    task, parts = task_of(fitted), []
    for batch in progress(read_batches(fitted, data, options.file_options(locals()), target)):
        predicted = fitted.predict(batch.X)
        parts.append(
            (predicted if task == OUTLIERS else _answers(fitted, task, batch, data), predicted)
        )
    y, predicted = map(np.concatenate, zip(*parts, strict=True))
    labelled = ~pd.isna(y)
    if not labelled.any():
        raise ValueError(f"{data}: no row has an answer to score against")
    y, predicted, lacking = y[labelled], predicted[labelled], int((~labelled).sum())
    if task == CLASSIFICATION:
        _check_classes(fitted, y, data)
    say(f"{len(y):,} rows" + f", and {lacking:,} more with no answer" * bool(lacking))
    for score in measure(task, y, predicted):
        say(str(score))
    if task == CLASSIFICATION and len(table := by_class(y, predicted)) <= _MOST_CLASSES:
        rows = [
            (label, f"{count:,}", *("-" if math.isnan(x) else f"{x:.1%}" for x in shares))
            for label, count, *shares in table.itertuples()
        ]
        say_table([("class", *table.columns), *rows])
