"""`widemargin predict`"""

import csv
import io
import re
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from widemargin.cli.common import check_output, describe_accuracy

_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def _cell(label: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe, which keeps it text."""
    if (
        isinstance(label, str)
        and label.startswith(tuple("=+-@\t\r"))
        and not _NUMBER.fullmatch(label)
    ):
        return f"'{label}"
    return int(label) if isinstance(label, float) and label.is_integer() else label


def _rows_for(model: Any, X: Any, data: Path) -> Any:
    """A model made in Python has a fixed width, and counts features from index 1."""
    from widemargin.io.columns import from_indices, with_width

    steps = [
        step
        for _, step in getattr(model, "steps", [("", model)])
        if hasattr(step, "n_features_in_")
    ]
    width, first = steps[0].n_features_in_, getattr(model, "first_index_", 1)
    if not X.nnz:
        raise ValueError(f"{data}: the lines have no index:value pairs")
    if X.indices.min() < first:
        raise ValueError(f"{data} has index 0, but this model's features are numbered from 1")
    X = from_indices(X, first)
    if X.shape[1] > width:
        beyond = (
            f"{data} has indices up to {X.shape[1] - 1 + first}, but the model's run from "
            f"{first} to {width - 1 + first}"
        )
        if not hasattr(model, "first_index_") or (
            first == 0 < X.indices.min() and X.shape[1] == width + 1
        ):
            raise ValueError(beyond)
        warnings.warn(beyond, stacklevel=1)
    X = with_width(X, max(width, X.shape[1]))
    return (
        X if len(steps) == 1 and getattr(steps[0], "kernel", "") != "precomputed" else X.toarray()
    )


def predict(
    model: Annotated[Path, Argument(help="A model file.")],
    data: Annotated[Path, Argument(help="LIBSVM text, with or without labels.")],
    output: Annotated[
        Path | None, Option("--output", "-o", help="The CSV to write; by default, standard output.")
    ] = None,
) -> None:
    """Predict each row of a file, and report the accuracy if it has labels."""
    if output is not None:
        check_output(output, model, data)

    from widemargin import load
    from widemargin.io.files import write_atomically
    from widemargin.io.libsvm_data import read_libsvm

    fitted = load(model)
    if not hasattr(fitted, "predict"):
        raise ValueError(f"{model} holds a {type(fitted).__name__}, which cannot predict")
    X, y = read_libsvm(data)
    predictions = fitted.predict(_rows_for(fitted, X, data))
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(["prediction"])
    writer.writerows([_cell(label)] for label in predictions.tolist())
    if output is None:
        sys.stdout.write(table.getvalue())
    else:
        write_atomically(output, table.getvalue().encode())
    classes = getattr(fitted, "classes_", None)
    if y is not None and classes is not None and all(_NUMBER.fullmatch(str(c)) for c in classes):
        accuracy = describe_accuracy(int((predictions.astype(float) == y).sum()), len(y))
        print(accuracy, file=sys.stderr if output is None else sys.stdout)
