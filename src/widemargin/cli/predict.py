"""`widemargin predict`"""

import csv
import io
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from widemargin.cli.common import check_output, describe_accuracy


def _cell(label: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe, which keeps it text."""
    if isinstance(label, str) and label.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{label}"
    return int(label) if isinstance(label, float) and label.is_integer() else label


def _rows_for(model: Any, X: Any, data: Path) -> Any:
    """A model saved from Python has a fixed width, and counts features from index 1."""
    from widemargin.io.columns import from_indices, with_width
    from widemargin.io.file_model import FileModel

    width = model.n_features_in_
    if isinstance(model, FileModel):
        return from_indices(X, model.first_index, width)
    if getattr(model, "any_width_", False):
        raise ValueError("this is a LIBSVM model; use widemargin svm-predict")
    if X.nnz and X.indices.min() == 0:
        raise ValueError(f"{data} has index 0, but this model's features are numbered from 1")
    if X.shape[1] - 1 > width:
        raise ValueError(f"{data} has index {X.shape[1] - 1}, but the model has {width} features")
    X = with_width(from_indices(X, 1), width)
    return X if model.__sklearn_tags__().input_tags.sparse else X.toarray()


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
    if y is not None and hasattr(fitted, "classes_") and predictions.dtype.kind in "biuf":
        accuracy = describe_accuracy(int((predictions == y).sum()), len(y))
        print(accuracy, file=sys.stderr if output is None else sys.stdout)
