"""`widemargin predict`"""

import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from widemargin.cli import options
from widemargin.cli.common import (
    check_output,
    describe_accuracy,
    load_model,
    progress,
    say,
    write_csv,
)
from widemargin.cli.findings import set_threshold


def _rows(model: Any, batches: Iterator[Any], proba: bool, tally: Counter[str]) -> Iterator[Any]:
    from widemargin.tables.preparing.targets import CLASSIFICATION, OUTLIERS, match_classes, task_of

    task = task_of(model)
    for batch in progress(batches):
        predicted = model.predict(batch.X)
        columns = [*batch.kept, predicted.tolist()]
        if proba:
            columns += model.predict_proba(batch.X).T.tolist()
        if task == OUTLIERS:
            columns.append(model.decision_function(batch.X).tolist())
            tally.update(outliers=int((predicted < 0).sum()), judged=len(predicted))
        elif task == CLASSIFICATION and batch.answers is not None:
            y = match_classes(batch.answers, model.classes_).tolist()
            known = set(model.classes_.tolist())
            tally.update(
                right=sum(a == b for a, b in zip(predicted.tolist(), y, strict=True)),
                labelled=sum(label is not None for label in y),
                known=sum(label in known for label in y),
            )
        yield from zip(*columns, strict=True)


def predict(
    model: options.ModelPath,
    data: options.DataPath,
    output: Annotated[
        Path | None, Option("--output", "-o", help="The CSV to write; by default, standard output.")
    ] = None,
    proba: Annotated[bool, Option("--proba", help="Add each class's probability.")] = False,
    keep: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Copy this column to the output. Can be repeated."),
    ] = None,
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
    """Predict each row of a file, and report the accuracy if it has labels."""
    if output is not None:
        check_output(output, model, data)

    from widemargin.tables.batches import read_batches
    from widemargin.tables.preparing.targets import CLASSIFICATION, OUTLIERS, task_of

    fitted, names = load_model(model, jobs, device), [*(keep or []), "prediction"]
    if positive is not None and threshold is None:
        raise ValueError("--positive changes no prediction without --threshold")
    set_threshold(fitted, threshold, positive)
    if proba:
        if task_of(fitted) != CLASSIFICATION:
            raise ValueError(f"{model} does not predict classes, so it has no probabilities")
        if not hasattr(fitted, "predict_proba"):
            raise ValueError(f"{model} has no probabilities; train it again with --proba")
        names += [f"P({label})" for label in fitted.classes_.tolist()]
    if task_of(fitted) == OUTLIERS:
        names.append("score")
    batches = read_batches(fitted, data, options.file_options(locals()), target, keep or [])
    tally: Counter[str] = Counter()
    rows = _rows(fitted, batches, proba, tally)
    write_csv(output, names, rows)
    report = sys.stderr if output is None else sys.stdout
    if tally["known"]:
        say(describe_accuracy(tally["right"], tally["labelled"]), report)
    if tally["judged"]:
        say(f"Outliers: {tally['outliers']:,} of {tally['judged']:,} rows", report)
